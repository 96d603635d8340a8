package uplink

// Withholds reports whether a message was read that has to wait, so that an empty
// Read does not mean an empty queue.
func (s *Source) Withholds() bool { return s.withheld != nil }
