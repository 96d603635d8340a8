package broker

import (
	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/settings"
)

// Policy adds or replaces a policy.
func (im *Import) Policy(p *policy.Policy) (Effect, error) {
	if im.listed[p.Key()] {
		return listedAgain(im.policies.Policy(p.Operator, p.VHost, p.Name).Equal(p))
	}
	effect, err := im.putPolicy(im.policies, p)
	im.listed[p.Key()] = err == nil
	return effect, err
}

// Parameter adds or replaces a runtime parameter.
func (im *Import) Parameter(p policy.Parameter) (Effect, error) {
	if earlier, exists := im.policies.Parameter(p.VHost, p.Component, p.Name); exists && im.listed[p.Key()] {
		return listedAgain(earlier.Equal(p))
	}
	effect, err := im.putParameter(im.policies, p)
	im.listed[p.Key()] = err == nil
	return effect, err
}

// RemovePolicy removes one of the broker's policies in the same write as the rest. One
// at a time, a policy that is about to go could apply for a moment, and drop messages.
func (im *Import) RemovePolicy(p *policy.Policy) { im.policies.Delete(p) }

// AlignQueue gives a queue that exists the arguments of a spec, as far as they can change in
// place, and describes each change. It comes before Queue, which finds any other fault or difference.
func (im *Import) AlignQueue(vhost string, spec *QueueSpec) (described []string) {
	v, exists := im.broker.VHost(vhost)
	if !exists {
		return nil
	}
	q := v.findQueue(spec.Name)
	if q == nil || q.owner != nil || im.alignedQueues[q] != nil {
		return nil
	}
	_, wanted, err := spec.withType(im.defaultQueueType(v), q).parse(vhost)
	if err != nil || wanted.Type != q.Settings().Type {
		return nil
	}
	changes, described := q.Settings().ChangesFor(wanted)
	aligned, err := settings.ResolveQueue(settings.Sources{Declared: q.arguments, Changed: changes})
	if err != nil || len(described) == 0 {
		return nil
	}
	im.alignedQueues[q] = aligned
	return described
}

// AlignExchange is like AlignQueue.
func (im *Import) AlignExchange(vhost string, spec *ExchangeSpec) (described []string) {
	v, exists := im.broker.VHost(vhost)
	wanted, err := spec.parse(vhost)
	if !exists || err != nil {
		return nil
	}
	x := v.exchanges[spec.Name]
	if x == nil || x.id == 0 || im.alignedExchanges[x] != nil || x.settings.Load().OwnAlternate == wanted.settings.Load().OwnAlternate {
		return nil
	}
	has, wants := x.settings.Load().OwnAlternate.Value(), wanted.settings.Load().OwnAlternate.Value()
	aligned, err := settings.ResolveExchange(x.arguments, amqp.Table(nil).With(settings.ArgAlternate, wants), settings.Policies{})
	if err != nil {
		return nil
	}
	im.alignedExchanges[x] = aligned
	return []string{args.DescribeChange(settings.ArgAlternate, has, wants)}
}

func (im *Import) defaultQueueType(v *VHost) string {
	if info, listed := im.vhosts[v.name]; listed {
		return info.DefaultQueueType
	}
	return v.Info().DefaultQueueType
}

// storeAligned adds the changes of AlignQueue and AlignExchange to a batch.
func (im *Import) storeAligned(pending *batch) error {
	for q, aligned := range im.alignedQueues {
		if aligned.KeepLast && q.Fault() == nil {
			if err := q.Parts.Keeper.BeginKeeping(); err != nil {
				return err
			}
		}
		if d := *q.definition; d.stored() {
			d.retentionChanges = aligned.Sources().Changed
			_ = pending.Put(d.keyWith(queuePrefix), d.encode())
		}
	}
	for x, aligned := range im.alignedExchanges {
		if x.stored() {
			_ = pending.Put(x.keyWith(exchangePrefix), x.encodeWith(aligned.Changes))
		}
	}
	return nil
}

// activateChanges gives what exists its new arguments and its new policies at once, and
// returns the queues that have yet to apply them.
func (im *Import) activateChanges() []*Queue {
	b := im.broker
	for q, aligned := range im.alignedQueues {
		q.retentionChanges = aligned.Sources().Changed
	}
	changed := b.adoptPolicies(im.policies)
	for x, aligned := range im.alignedExchanges {
		x.resolve(b.Policies(), aligned.Changes)
	}
	return append(changed, b.resolveAgain(func(q *Queue) bool { return im.alignedQueues[q] != nil })...)
}
