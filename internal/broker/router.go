package broker

import (
	"cmp"
	"slices"

	"runnel/internal/broker/message"
	"runnel/internal/broker/route"
)

// maxKeptRoutes bounds the scratch space that an idle publisher keeps.
const maxKeptRoutes = 128

// router follows one message through the exchanges. It keeps its memory for the next.
type router struct {
	match  route.Match[destination]
	queues []*Queue
	// distinct is how many queues there were when doubles were last removed.
	distinct int
	// waiting holds the exchanges reached and not yet followed, and seen all that
	// were reached but the first, so that the usual case needs no map.
	waiting []*exchange
	seen    map[*exchange]struct{}
	// refusal is a fault in the message that only its route has shown. The caller clears it.
	refusal error
}

// route returns, once each, the queues that a message goes to. They are borrowed
// until the next call. The caller holds VHost.mu for reading.
func (r *router) route(v *VHost, first *exchange, m *message.Message) []*Queue {
	r.queues, r.distinct, r.match.Properties = r.queues[:0], 0, m.Header
	for x := first; ; {
		delayed := x.Delays && r.followDelay(v, x, m)
		matched := delayed || r.follow(v, x, first, m.Key)
		if x.mqtt != nil {
			matched = r.followMQTT(x.mqtt, m) || matched
		}
		if m.HasCopies && !delayed {
			matched = r.followCopies(v, x, first) || matched
		}
		if !matched {
			r.followAlternate(v, x, first)
		}
		last := len(r.waiting) - 1
		if last < 0 {
			break
		}
		x, r.waiting = r.waiting[last], r.waiting[:last]
	}
	r.match.Key, r.match.Properties = nil, nil
	if len(r.seen) > 0 {
		clear(r.seen)
	}
	if len(r.queues) > 1 {
		r.removeDoubles()
	}
	return r.queues
}

// follow notes where one exchange sends one key, and reports whether that is anywhere.
func (r *router) follow(v *VHost, x, first *exchange, key []byte) bool {
	// Many keys, or many exchanges, may each lead to the same queues.
	if len(r.queues) > 2*r.distinct+maxKeptRoutes {
		r.removeDoubles()
	}
	r.match.Found = r.match.Found[:0]
	r.matchKey(v, x, key)
	for _, d := range r.match.Found {
		if d.queue != nil {
			r.queues = append(r.queues, d.queue)
		} else if d.exchange != first {
			r.reach(d.exchange)
		}
	}
	return len(r.match.Found) > 0
}

func (r *router) followAlternate(v *VHost, x, first *exchange) {
	if name := &x.settings.Load().Alternate; name.Given {
		if alternate := v.exchanges[name.Text]; alternate != nil && alternate != first {
			r.reach(alternate)
		}
	}
}

// followCopies is follow for the keys in CC and BCC.
func (r *router) followCopies(v *VHost, x, first *exchange) (matched bool) {
	for key := range message.CopyKeys(message.Headers(r.match.Properties)) {
		matched = r.follow(v, x, first, key) || matched
	}
	return matched
}

func (r *router) removeDoubles() {
	slices.SortFunc(r.queues, func(a, b *Queue) int { return cmp.Compare(a.def.ID, b.def.ID) })
	r.queues = slices.Compact(r.queues)
	r.distinct = len(r.queues)
}

func (r *router) matchKey(v *VHost, x *exchange, key []byte) {
	if x.Name != "" {
		r.match.Key, r.match.HashOn = key, &x.HashOn
		x.table.Match(&r.match)
	} else if q := v.queues[string(key)]; q != nil && !q.internal {
		r.match.Found = append(r.match.Found, destination{queue: q})
	}
}

func (r *router) reach(x *exchange) {
	if _, seen := r.seen[x]; seen {
		return
	}
	if r.seen == nil {
		r.seen = make(map[*exchange]struct{})
	}
	r.seen[x] = struct{}{}
	r.waiting = append(r.waiting, x)
}

// forget lets go of queues, which may be deleted before the next message.
func (r *router) forget() {
	if max(cap(r.queues), cap(r.match.Found), cap(r.waiting)) > maxKeptRoutes {
		*r = router{}
	}
	clear(r.queues)
	clear(r.match.Found)
}
