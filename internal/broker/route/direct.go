package route

// directTable matches the bindings whose key is the routing key.
type directTable[D comparable] bags[string, D]

func newDirect[D comparable]() Table[D] { return make(directTable[D]) }

func (t directTable[D]) Check(Binding[D]) error { return nil }
func (t directTable[D]) Add(b Binding[D])       { bags[string, D](t).add(b.Key, b.Destination) }
func (t directTable[D]) Remove(b Binding[D])    { bags[string, D](t).remove(b.Key, b.Destination) }
func (t directTable[D]) Match(m *Match[D])      { m.Found = append(m.Found, t[string(m.Key)].items...) }
