package broker

import (
	"cmp"
	"slices"

	"runnel/internal/broker/message"
	"runnel/internal/broker/route"
)

// router follows one message through the exchanges. It keeps its memory for the next.
type router struct {
	match  route.Match[destination]
	queues []*Queue
	// waiting holds the exchanges reached and not yet followed, and seen all that
	// were reached but the first, so that the usual case needs no map.
	waiting []*exchange
	seen    map[*exchange]struct{}
}

// route returns, once each, the queues that a message goes to. They are borrowed
// until the next call. The caller holds VHost.mu for reading.
func (r *router) route(v *VHost, first *exchange, m *message.Message) []*Queue {
	r.queues, r.match.Headers = r.queues[:0], message.Headers(m.Header)
	for x := first; ; {
		for _, d := range r.matchIn(v, x, m) {
			if d.queue != nil {
				r.queues = append(r.queues, d.queue)
			} else if d.exchange != first {
				r.reach(d.exchange)
			}
		}
		last := len(r.waiting) - 1
		if last < 0 {
			break
		}
		x, r.waiting = r.waiting[last], r.waiting[:last]
	}
	r.match.Key, r.match.Headers = nil, nil
	clear(r.seen)
	if len(r.queues) > 1 {
		slices.SortFunc(r.queues, func(a, b *Queue) int { return cmp.Compare(a.id, b.id) })
		r.queues = slices.Compact(r.queues)
	}
	return r.queues
}

// matchIn returns where one exchange sends a message.
func (r *router) matchIn(v *VHost, x *exchange, m *message.Message) []destination {
	r.match.Found = r.match.Found[:0]
	r.matchKey(v, x, m.Key)
	if m.HasCopies {
		for key := range message.CopyKeys(r.match.Headers) {
			r.matchKey(v, x, key)
		}
	}
	if len(r.match.Found) == 0 && x.alternate.Given {
		if alternate := v.exchanges[x.alternate.Text]; alternate != nil {
			r.match.Found = append(r.match.Found, destination{exchange: alternate})
		}
	}
	return r.match.Found
}

func (r *router) matchKey(v *VHost, x *exchange, key []byte) {
	if x.name != "" {
		r.match.Key = key
		x.table.Match(&r.match)
	} else if q := v.queues[string(key)]; q != nil {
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
	clear(r.queues)
	clear(r.match.Found)
}
