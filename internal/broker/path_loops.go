package broker

import (
	"math/bits"
	"slices"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/config"
)

// loopGuard keeps uplinks from bringing a queue a message that it has had.
type loopGuard struct {
	// origin is nil until an uplink has read the queue. definitionsMu guards changes.
	origin   atomic.Pointer[originRecord]
	retries  throttle
	arrivals arrivals
}

// uplinkPeer is what a session knows of the uplink that it serves.
type uplinkPeer struct {
	sourceName string
	// forwards are this broker's own uplinks, which may not have read their queues yet.
	forwards []config.Forward
}

// NoteClient looks in a client's properties for the sign of an uplink.
func (s *Session) NoteClient(properties amqp.Table) {
	name, isUplink := lookup(properties, UplinkProperty).text()
	if !isUplink {
		return
	}
	b := s.vhost.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	s.uplink = &uplinkPeer{sourceName: name, forwards: b.uplinks}
}

// followPath takes out of a message's queues those that have had it.
func (s *Session) followPath(queues []*Queue, message *Message) ([]*Queue, error) {
	if s.uplink == nil {
		message.Republished = true
		return queues, nil
	}
	headers := amqp.Properties(message.Header).Headers()
	path := pathOf(headers)
	if _, _, count := endsOf(path); count > maxHops {
		return queues, refusal("the message has passed more than %d uplinks", maxHops)
	}
	if err := s.uplink.checkDeadEnd(queues, path); err != nil {
		return queues, err
	}
	return slices.DeleteFunc(queues, func(q *Queue) bool {
		looped, _ := q.findLoop(path)
		if !looped && s.uplink.mayLoopThrough(q) {
			looped = q.loops.arrivals.cameAnotherWay(q, headers)
		}
		if looped {
			message.Looped = true
			q.noteLoop(s.user, path)
		}
		return looped
	}), nil
}

// checkDeadEnd refuses a message if dropping it would make a mistake in the config
// look like a delivery. Its uplink then holds it.
func (p *uplinkPeer) checkDeadEnd(queues []*Queue, path []byte) error {
	var err error
	for _, q := range queues {
		switch looped, kept := q.findLoop(path); {
		case !looped:
			return nil
		case q.loops.origin.Load().Current == p.sourceName:
			err = refusal("it would go round for ever, as the uplink leads into its own queue; check url, exchange and routing_key")
		case kept:
			return nil
		default:
			err = refusal("it would go round for ever, as it has already left %s, and no stream in this loop of uplinks keeps it", q)
		}
	}
	return err
}

// findLoop reports whether a message has been in the queue, and if so whether a
// stream has had it there or since.
func (q *Queue) findLoop(path []byte) (looped, kept bool) {
	origin := q.loops.origin.Load()
	if origin == nil {
		return false, false
	}
	for h := range hopsOf(path) {
		looped = looped || origin.knows(h)
		kept = kept || looped && h.inStream
	}
	return looped, kept
}

// mayLoopThrough reports whether a queue is a stream that is sent on. One that is
// not, as at the centre of a fleet, is spared the memory of its arrivals.
func (p *uplinkPeer) mayLoopThrough(q *Queue) bool {
	if !q.IsStream() || q.fault != nil {
		return false
	}
	return q.loops.origin.Load() != nil ||
		slices.ContainsFunc(p.forwards, func(f config.Forward) bool { return f.Queue == q.name && f.VHost == q.vhostName })
}

// noteLoop logs ever more rarely, since a loop may be meant and last for years.
func (q *Queue) noteLoop(user string, path []byte) {
	q.broker.counters.traffic.uplinkLoops.Add(1)
	if count := q.traffic.uplinkLoops.Add(1); bits.OnesCount64(uint64(count)) == 1 {
		q.logger().Info("dropped a message that a loop of uplinks brought here again", "so_far", count, "user", user, "path", string(path))
	}
}
