package plan

import (
	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
)

// Policy adds or replaces a policy.
func (d *Draft) Policy(p *policy.Policy) (Effect, error) {
	if d.listed[p.Key()] {
		return listedAgain(d.Policies.Policy(p.Operator, p.VHost, p.Name).Equal(p))
	}
	effect, err := d.PutPolicy(d.Policies, p)
	d.listed[p.Key()] = err == nil
	return effect, err
}

// Parameter adds or replaces a runtime parameter.
func (d *Draft) Parameter(p policy.Parameter) (Effect, error) {
	if earlier, exists := d.Policies.Parameter(p.VHost, p.Component, p.Name); exists && d.listed[p.Key()] {
		return listedAgain(earlier.Equal(p))
	}
	effect, err := d.PutParameter(d.Policies, p)
	d.listed[p.Key()] = err == nil
	return effect, err
}

// RemovePolicy removes one of the broker's policies in the same write as the rest. One
// at a time, a policy that is about to go could apply for a moment, and drop messages.
func (d *Draft) RemovePolicy(p *policy.Policy) { d.Policies.Delete(p) }

// AlignQueue gives a queue that exists the arguments of a spec, as far as they can change in
// place, and describes each change. It comes before Queue, which finds any other fault or difference.
func (d *Draft) AlignQueue(vhost string, spec *schema.QueueSpec) (described []string) {
	q := d.catalog.Queue(vhost, spec.Name)
	if q.Queue == nil || q.Exclusive || d.AlignedQueues[q.Queue] != nil {
		return nil
	}
	_, wanted, err := spec.WithType(d.defaultQueueType(vhost), q.Settings).Parse(vhost)
	if err != nil || wanted.Type != q.Settings.Type {
		return nil
	}
	changes, described := q.Settings.ChangesFor(wanted)
	aligned, err := settings.ResolveQueue(settings.Sources{Declared: q.Arguments, Changed: changes})
	if err != nil || len(described) == 0 {
		return nil
	}
	d.AlignedQueues[q.Queue] = aligned
	return described
}

// AlignExchange is like AlignQueue.
func (d *Draft) AlignExchange(vhost string, spec *schema.ExchangeSpec) (described []string) {
	x := d.catalog.Exchange(vhost, spec.Name)
	wanted, err := spec.Parse(vhost)
	if err != nil || x.Exchange == nil || x.ID == 0 || d.AlignedExchanges[x.Exchange] != nil {
		return nil
	}
	has, wants := x.Settings.OwnAlternate, wanted.OwnSettings().OwnAlternate
	aligned, err := settings.ResolveExchange(x.Arguments, amqp.Table(nil).With(settings.ArgAlternate, wants.Value()), settings.Policies{})
	if has == wants || err != nil {
		return nil
	}
	d.AlignedExchanges[x.Exchange] = aligned
	return []string{args.DescribeChange(settings.ArgAlternate, has.Value(), wants.Value())}
}

func (d *Draft) defaultQueueType(vhost string) string {
	info, listed := d.VHosts[vhost]
	if !listed {
		info, _ = d.catalog.VHost(vhost)
	}
	return info.DefaultQueueType
}
