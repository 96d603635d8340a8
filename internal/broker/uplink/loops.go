package uplink

import (
	"math/bits"
	"slices"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
)

// maxHops bounds a message's path.
const maxHops = 64

// ClientProperty is the client property by which an uplink makes itself known. Its value is [Source.Name].
const ClientProperty = "runnel_uplink"

// Peer is an uplink that publishes to this broker.
type Peer struct {
	// Name is its [Source.Name].
	Name, User string
	// Forwards are this broker's own uplinks, which may not have read their queues yet.
	Forwards []config.Forward
}

// DropLoops takes out of a message's queues those that have had it, and then sets its Looped.
func (p *Peer) DropLoops(queues []*Queue, m *message.Message) ([]*Queue, error) {
	headers := message.Headers(m.Header)
	path := message.Path(headers)
	if _, _, count := message.Ends(path); count > maxHops {
		return queues, errs.Invalid.Errorf("the message has passed more than %d uplinks", maxHops)
	}
	if err := p.checkDeadEnd(queues, path); err != nil {
		return queues, err
	}
	return slices.DeleteFunc(queues, func(q *Queue) bool {
		looped, _ := q.findLoop(path)
		if !looped && p.mayLoopThrough(q) {
			looped = q.arrivals.cameAnotherWay(q, headers)
		}
		if looped {
			m.Looped = true
			q.noteLoop(p.User, path)
		}
		return looped
	}), nil
}

// checkDeadEnd refuses a message if dropping it would make a mistake in the config
// look like a delivery. Its uplink then holds it.
func (p *Peer) checkDeadEnd(queues []*Queue, path []byte) error {
	var err error
	for _, q := range queues {
		switch looped, kept := q.findLoop(path); {
		case !looped:
			return nil
		case q.origin.Load().Current == p.Name:
			err = errs.Invalid.Errorf("it would go round for ever, as the uplink leads into its own queue; check url, exchange and routing_key")
		case kept:
			return nil
		default:
			err = errs.Invalid.Errorf("it would go round for ever, as it has already left %s, and no stream in this loop of uplinks keeps it", q)
		}
	}
	return err
}

// findLoop reports whether a message has been in the queue, and if so whether a
// stream has had it there or since.
func (q *Queue) findLoop(path []byte) (looped, kept bool) {
	origin := q.origin.Load()
	if origin == nil {
		return false, false
	}
	for h := range message.Hops(path) {
		looped = looped || origin.knows(h)
		kept = kept || looped && h.InStream
	}
	return looped, kept
}

// mayLoopThrough reports whether a queue is a stream that is sent on. One that is
// not, as at the centre of a fleet, is spared the memory of its arrivals.
func (p *Peer) mayLoopThrough(q *Queue) bool {
	if !q.IsStream() || q.Fault() != nil {
		return false
	}
	return q.origin.Load() != nil ||
		slices.ContainsFunc(p.Forwards, func(f config.Forward) bool { return f.Queue == q.Name() && f.VHost == q.Env.VHost })
}

// noteLoop logs ever more rarely, since a loop may be meant and last for years.
func (q *Queue) noteLoop(user string, path []byte) {
	q.Env.AddTraffic(&queue.Traffic{UplinkLoops: 1})
	if count := q.Env.Traffic().UplinkLoops; bits.OnesCount64(uint64(count)) == 1 {
		q.Env.Logger().Info("dropped a message that a loop of uplinks brought here again", "so_far", count, "user", user, "path", string(path))
	}
}
