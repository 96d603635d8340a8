package broker

import (
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
)

// resolve gathers all that has a say in a queue's settings. The caller holds catalog.mu, or is alone.
func (b *Broker) resolve(d *definition, changes amqp.Table) (*queue.Settings, error) {
	sources := queue.Sources{Declared: d.arguments, Changed: changes, Defaults: b.shared.Config.Streams.DefaultsFor(d.name)}
	if mqttstore.IsName(d.name) {
		return queue.Resolve(queue.Sources{Declared: d.arguments})
	}
	for _, forward := range b.catalog.uplinks {
		if forward.KeepUnsent && forward.VHost == d.vhostName && forward.Queue == d.name {
			sources.Awaited = append(sources.Awaited, queue.UplinkTagPrefix+forward.Name)
		}
	}
	return queue.Resolve(sources)
}

// applySettings puts a stream's new settings into effect, unless its start is yet to. The caller holds no lock.
func (q *Queue) applySettings() {
	if q.Running() {
		q.vhost.broker.chores.watch(q)
		q.Parts.Retainer.ApplyRetention()
	}
}

// SetUplinks replaces the uplinks of the config, for which streams keep what is unsent.
func (b *Broker) SetUplinks(uplinks []config.Forward) {
	var changed []*Queue
	b.catalog.mu.Lock()
	b.catalog.uplinks = uplinks
	for _, q := range b.allQueues() {
		if q.Parts.Retainer == nil {
			continue
		}
		settings, err := b.resolve(q.definition, q.retentionChanges)
		if err == nil && !slices.Equal(settings.Retention.RetainFor, q.Settings().Retention.RetainFor) {
			q.SetSettings(settings)
			changed = append(changed, q)
		}
	}
	b.catalog.mu.Unlock()
	for _, q := range changed {
		q.applySettings()
	}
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
	q.applySettings()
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
	changed, err := queue.Resolve(queue.Sources{Declared: q.Settings().Arguments, Changed: changes})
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
	before := q.retentionChanges
	merged, err := queue.MergeChanges(before, changes)
	if err != nil {
		return err
	}
	settings, err := b.resolve(q.definition, merged)
	if err != nil {
		return err
	}
	q.retentionChanges = merged
	if err := q.storeDefinition(); err != nil {
		q.retentionChanges = before
		return b.shared.StorageError("change a stream's retention", err)
	}
	q.SetSettings(settings)
	return nil
}

// storeDefinition needs catalog.mu.
func (q *Queue) storeDefinition() error {
	return q.vhost.broker.catalog.store.Put(q.keyWith(queuePrefix), q.encode())
}

// checkStream refuses a queue that is none, naming what only streams have.
func (q *Queue) checkStream(feature string) error {
	if err := q.CheckOpen(); err != nil || q.IsStream() {
		return err
	}
	return errs.Invalid.Errorf("%s is not a stream, so it has no %s", q, feature)
}
