package broker

import "runnel/internal/broker/schema"

// DeclareReserved makes a durable classic queue for the broker's own use, unless it is there. It needs no
// permission, so the name must be one that no client can declare. Exports leave such queues out.
func (s *Session) DeclareReserved(name string) error {
	_, err := s.createQueue(&schema.Queue{Declared: schema.Declared{VHost: s.vhost.name, Name: name, Durable: true}}, false)
	return err
}
