package schema

import (
	"strings"

	"runnel/internal/broker/access"
)

// Set is what a store of definitions holds, apart from users, policies and settings.
type Set struct {
	VHosts map[string]VHost
	// Queues has those of the delayed exchanges too.
	Queues    []*Queue
	Exchanges []StoredExchange
	Bindings  []*StoredBinding
}

// Add decodes a definition.
func (s *Set) Add(key string, value []byte) error {
	switch {
	case strings.HasPrefix(key, vhostPrefix) && access.IsErased(value):
		delete(s.VHosts, key[len(vhostPrefix):])
	case strings.HasPrefix(key, vhostPrefix):
		info, err := decodeVHost(value)
		if err != nil {
			return err
		}
		s.VHosts[info.Name] = info
	case strings.HasPrefix(key, exchangePrefix):
		x, err := decodeExchange(value)
		if err != nil {
			return err
		}
		s.Exchanges = append(s.Exchanges, x)
		if x.Delays {
			s.Queues = append(s.Queues, x.DelayedQueue())
		}
	case strings.HasPrefix(key, bindingPrefix):
		stored, err := decodeBinding(key, value)
		if err != nil {
			return err
		}
		s.Bindings = append(s.Bindings, stored)
	default:
		d, err := decodeQueue(value)
		if err != nil {
			return err
		}
		d.Deleted = strings.HasPrefix(key, deletedQueuePrefix)
		s.Queues = append(s.Queues, d)
	}
	return nil
}
