package broker

import (
	"cmp"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

// routingTable finds the bindings of one exchange that match a message.
type routingTable interface {
	add(b *binding)
	remove(b *binding)
	// match passes each matching binding's destination to r.reach.
	match(r *router, routingKey []byte)
}

// router follows one message through the exchanges. It keeps its memory for the next.
type router struct {
	queues  []*Queue
	headers amqp.Table
	// matched says that a binding of the present exchange has matched.
	matched bool
	// waiting holds the exchanges reached and not yet followed, and seen all reached.
	waiting []*exchange
	seen    map[*exchange]struct{}
	// states and nextStates serve topic matching.
	states, nextStates []*topicNode
}

// Route appends to queues, once each, those that a message goes to.
func (s *Session) Route(queues []*Queue, message *Message) ([]*Queue, error) {
	queues, err := s.match(queues, message)
	if err != nil || !message.HasPath {
		return queues, err
	}
	return s.followPath(queues, message)
}

func (s *Session) match(queues []*Queue, message *Message) ([]*Queue, error) {
	if !s.guard.AllowsPublish(message.Exchange) {
		return queues, s.refuse(access.Write, "exchange", access.ExchangeName(string(message.Exchange)))
	}
	v := s.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	x := v.exchanges[string(message.Exchange)]
	if x == nil {
		return queues, v.notFound("exchange", string(message.Exchange))
	}
	if x.internal {
		return queues, amqp.Errorf(amqp.AccessRefused, "cannot publish to internal %s", v.describe("exchange", x.name))
	}
	if s.guard.LimitsTopics() {
		if err := s.permitRoutingKeys(x, message); err != nil {
			return queues, err
		}
	}
	return s.router.route(queues, v, x, message), nil
}

// route needs VHost.mu held for reading.
func (r *router) route(queues []*Queue, v *VHost, first *exchange, message *Message) []*Queue {
	r.queues, r.headers = queues, amqp.Properties(message.Header).Headers()
	for x := first; ; {
		r.matched = false
		r.follow(v, x, message.Key)
		if message.HasCopies {
			for key := range copyKeys(r.headers) {
				r.follow(v, x, key)
			}
		}
		if !r.matched && x.alternate.given {
			if alternate := v.exchanges[x.alternate.name]; alternate != nil {
				r.reach(destination{exchange: alternate})
			}
		}
		// The first exchange is not in seen, so that the usual case needs no map.
		if r.waiting = slices.DeleteFunc(r.waiting, func(other *exchange) bool { return other == first }); len(r.waiting) == 0 {
			break
		}
		x, r.waiting = r.waiting[len(r.waiting)-1], r.waiting[:len(r.waiting)-1]
	}
	queues, r.queues, r.headers = r.queues, nil, nil
	clear(r.seen)
	if len(queues) > 1 {
		slices.SortFunc(queues, func(a, b *Queue) int { return cmp.Compare(a.id, b.id) })
		queues = slices.Compact(queues)
	}
	return queues
}

func (r *router) follow(v *VHost, x *exchange, routingKey []byte) {
	if x.name != "" {
		x.table.match(r, routingKey)
	} else if q := v.queues[string(routingKey)]; q != nil {
		r.reach(destination{queue: q})
	}
}

func (r *router) reach(d destination) {
	r.matched = true
	if d.queue != nil {
		r.queues = append(r.queues, d.queue)
		return
	}
	if _, seen := r.seen[d.exchange]; !seen {
		if r.seen == nil {
			r.seen = make(map[*exchange]struct{})
		}
		r.seen[d.exchange] = struct{}{}
		r.waiting = append(r.waiting, d.exchange)
	}
}

// destinations may hold one several times, once for each binding.
type destinations []destination

func (list destinations) without(d destination) destinations {
	if i := slices.Index(list, d); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}

func (list destinations) reachAll(r *router) {
	for _, d := range list {
		r.reach(d)
	}
}

type directTable map[string]destinations

func (t directTable) add(b *binding) { t[b.routingKey] = append(t[b.routingKey], b.destination) }

func (t directTable) remove(b *binding) {
	if t[b.routingKey] = t[b.routingKey].without(b.destination); len(t[b.routingKey]) == 0 {
		delete(t, b.routingKey)
	}
}

func (t directTable) match(r *router, routingKey []byte) { t[string(routingKey)].reachAll(r) }

type fanoutTable struct {
	all destinations
}

func (t *fanoutTable) add(b *binding)            { t.all = append(t.all, b.destination) }
func (t *fanoutTable) remove(b *binding)         { t.all = t.all.without(b.destination) }
func (t *fanoutTable) match(r *router, _ []byte) { t.all.reachAll(r) }
