package route

// fanoutTable matches every binding.
type fanoutTable[D comparable] struct {
	all bag[D]
}

func newFanout[D comparable]() Table[D] { return new(fanoutTable[D]) }

func (t *fanoutTable[D]) Check(Binding[D]) error { return nil }
func (t *fanoutTable[D]) Add(b Binding[D])       { t.all.add(b.Destination) }
func (t *fanoutTable[D]) Remove(b Binding[D])    { t.all.remove(b.Destination) }
func (t *fanoutTable[D]) Match(m *Match[D])      { m.Found = append(m.Found, t.all.items...) }
