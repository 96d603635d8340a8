package route

// directTable matches the bindings whose key is the routing key.
type directTable[D comparable] map[string][]D

func newDirect[D comparable]() Table[D] { return make(directTable[D]) }

func (t directTable[D]) Check(Binding[D]) error { return nil }

func (t directTable[D]) Add(b Binding[D]) { t[b.Key] = append(t[b.Key], b.Destination) }

func (t directTable[D]) Remove(b Binding[D]) {
	t[b.Key] = removeOne(t[b.Key], b.Destination)
	if len(t[b.Key]) == 0 {
		delete(t, b.Key)
	}
}

func (t directTable[D]) Match(m *Match[D]) { m.Found = append(m.Found, t[string(m.Key)]...) }
