package broker

import (
	"cmp"
	"reflect"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
)

// resolve gathers all that has a say in a queue's settings. The caller holds catalog.mu, or is alone.
func (b *Broker) resolve(d *schema.Queue, changes amqp.Table) (*settings.Queue, error) {
	return b.resolveUnder(b.Policies(), d, changes)
}

func (b *Broker) resolveUnder(policies *policy.Set, d *schema.Queue, changes amqp.Table) (*settings.Queue, error) {
	if d.Delays {
		return settings.ForDelays(d.DelayedExchangeName()), nil
	}
	if mqttstore.IsName(d.Name) || d.Temporary {
		return settings.ResolveQueue(settings.Sources{Declared: d.Arguments})
	}
	queueType, _ := args.Lookup(d.Arguments, settings.ArgQueueType).Text()
	sources := settings.Sources{Declared: d.Arguments, Changed: changes, Policies: policies.ForQueue(d.VHost, d.Name, cmp.Or(queueType, settings.TypeClassic))}
	if queueType != settings.TypeStream {
		return settings.ResolveQueue(sources)
	}
	sources.Defaults = b.catalog.streams.DefaultsFor(d.Name)
	for _, forward := range b.catalog.uplinks {
		if forward.KeepUnsent && forward.VHost == d.VHost && forward.Queue == d.Name {
			sources.Awaited = append(sources.Awaited, queue.UplinkTagPrefix+forward.Name)
		}
	}
	return settings.ResolveQueue(sources)
}

// resolveAgain gives new settings to those of the chosen queues whose sources have changed, and
// returns them. The caller holds catalog.mu, and calls applySettings without it.
func (b *Broker) resolveAgain(chosen func(*Queue) bool) (changed []*Queue) {
	for _, q := range b.allQueues() {
		if !chosen(q) {
			continue
		}
		if resolved, err := b.resolve(q.def, q.def.Changes); err == nil && !reflect.DeepEqual(resolved.Sources(), q.Settings().Sources()) {
			q.SetSettings(resolved)
			changed = append(changed, q)
		}
	}
	return changed
}

// applySettings puts new settings into effect, in the queues whose start is not yet to. The caller holds no lock.
func (b *Broker) applySettings(queues []*Queue) {
	for _, q := range queues {
		if !q.Running() {
			continue
		}
		b.chores.watch(q)
		if q.Parts.Retainer != nil {
			q.Parts.Retainer.ApplyRetention()
		}
		if q.Parts.Backlog != nil {
			q.Parts.Backlog.Reconfigure()
		}
	}
}

// SetUplinks replaces the uplinks of the config, for which streams keep what is unsent.
func (b *Broker) SetUplinks(uplinks []config.Forward) {
	b.changeConfig(func() { b.catalog.uplinks = uplinks })
}

// SetStreamDefaults replaces the [[streams.defaults]] of the config.
func (b *Broker) SetStreamDefaults(defaults []config.StreamDefaults) {
	b.changeConfig(func() { b.catalog.streams.Defaults = defaults })
}

func (b *Broker) changeConfig(change func()) {
	b.catalog.mu.Lock()
	change()
	changed := b.resolveAgain((*Queue).IsStream)
	b.catalog.mu.Unlock()
	b.applySettings(changed)
}

// ChangeRetention durably changes a stream's x-max-age, x-max-length,
// x-max-length-bytes, x-stream-retain-for or x-stream-keep-last. A void value
// removes the argument, and one that is left out stays as it is.
func (q *Queue) ChangeRetention(changes amqp.Table) error {
	if err := q.checkStream("retention to change"); err != nil {
		return err
	}
	err := q.prepareFor(changes)
	if err == nil {
		err = q.storeChanges(changes)
	}
	q.vhost.broker.applySettings([]*Queue{q})
	if err != nil {
		return err
	}
	kept := q.Settings().Retention
	q.Env.Logger().Info("retention was changed", "max_age", kept.MaxAge, "max_length", kept.MaxLength, "max_length_bytes", kept.MaxLengthBytes, "retain_for", kept.RetainFor, "keep_last", kept.KeepLast)
	q.Parts.Retainer.Expire()
	q.Env.Disk.Check()
	return nil
}

// prepareFor does the slow part of a change, which may refuse it, without the catalogue's lock.
func (q *Queue) prepareFor(changes amqp.Table) error {
	changed, err := settings.ResolveQueue(settings.Sources{Declared: q.Settings().Arguments, Changed: changes})
	if err != nil || !changed.KeepLast {
		return nil //nolint:nilerr // storeChanges names the fault
	}
	return q.Parts.Keeper.BeginKeeping()
}

func (q *Queue) storeChanges(changes amqp.Table) error {
	b := q.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if !q.Exists() {
		return q.Env.Gone()
	}
	before := q.def.Changes
	merged, err := settings.MergeChanges(before, changes)
	if err != nil {
		return err
	}
	resolved, err := b.resolve(q.def, merged)
	if err != nil {
		return err
	}
	for name := range changes.All() {
		if source := resolved.PolicyOver(string(name)); source != "" {
			return errs.Invalid.Errorf("%s of %s is set by %s, which outranks it; change that instead", name, q, source)
		}
	}
	q.def.Changes = merged
	if err := q.storeDefinition(); err != nil {
		q.def.Changes = before
		return b.shared.StorageError("change a stream's retention", err)
	}
	q.SetSettings(resolved)
	return nil
}

// storeDefinition needs catalog.mu.
func (q *Queue) storeDefinition() error {
	return q.vhost.broker.catalog.store.Put(q.def.Key(), q.def.Encode())
}

// checkStream refuses a queue that is none, naming what only streams have.
func (q *Queue) checkStream(feature string) error {
	if err := q.CheckOpen(); err != nil || q.IsStream() {
		return err
	}
	return errs.Invalid.Errorf("%s is not a stream, so it has no %s", q, feature)
}
