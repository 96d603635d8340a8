package broker

import (
	"fmt"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
)

func (b *Broker) beginUplinks() {
	c := &b.catalog
	b.sources = uplink.Begin(uplink.Definitions{Locker: &c.mu, Store: c.store, Put: c.put}, appendUplinkSides(nil, b.allQueues()))
}

func appendUplinkSides(sides []*uplink.Queue, queues []*Queue) []*uplink.Queue {
	for _, q := range queues {
		sides = append(sides, &q.uplinks)
	}
	return sides
}

// Site returns what this box is called in the messages that it sends on.
func (b *Broker) Site() string { return b.shared.Config.SiteName() }

// OpenSource starts to read the queue of an uplink. The waker is told when Read
// may have more, or the source has ended. The caller must close it.
func (b *Broker) OpenSource(forward config.Forward, waker queue.Waker) (*uplink.Source, error) {
	vhost, ok := b.VHost(forward.VHost)
	if !ok {
		return nil, fmt.Errorf("there is no vhost %s yet", errs.Quote(forward.VHost))
	}
	switch q := vhost.findQueue(forward.Queue); {
	case q == nil:
		return nil, fmt.Errorf("there is no %s yet", vhost.describe("queue", forward.Queue))
	case q.Fault() != nil:
		return nil, fmt.Errorf("%s could not be opened: %w", q, q.Fault())
	case q.owner != nil:
		return nil, fmt.Errorf("%s is exclusive to one connection", q)
	case forward.Filter != nil && !q.IsStream():
		return nil, fmt.Errorf("%s is not a stream, so it cannot be filtered; remove filter and keys, or declare a stream", q)
	case forward.LiveFirst && !q.IsStream():
		return nil, fmt.Errorf("%s is not a stream, so it can only be sent in order; remove live_first, or declare a stream", q)
	default:
		return b.sources.Open(&q.uplinks, forward, waker)
	}
}

// ServeUplink says that the session's client is an uplink, with that [uplink.Source.Name].
func (s *Session) ServeUplink(sourceName string) {
	c := &s.vhost.broker.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	s.uplink = &uplink.Peer{Name: sourceName, User: s.user, Forwards: c.uplinks}
}

// DeliverAs names, for later publishers, who brings the messages of a session that has no login.
func (s *Session) DeliverAs(name string) { s.deliversAs = name }
