package broker

// DeclareReserved makes a durable classic queue for the broker's own use, unless it is there. It needs no
// permission, so the name must be one that no client can declare. Exports leave such queues out.
func (s *Session) DeclareReserved(name string) error {
	_, err := s.createQueue(&definition{declared: declared{vhostName: s.vhost.name, name: name, durable: true}}, false)
	return err
}
