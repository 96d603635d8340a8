package broker

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/segstore"
)

// retentionArguments are those of a stream that an operator can change.
var retentionArguments = [...]string{argMaxAge, argMaxLength, argMaxLengthBytes, argRetainFor}

// Retention is how much a stream keeps. Zero is no limit.
type Retention struct {
	MaxAge                    time.Duration
	MaxLength, MaxLengthBytes int64
	// RetainFor names the bookmarks whose unread messages are kept past the limits.
	// It must not be modified.
	RetainFor []string
}

// limits is a stream's retention and where it comes from. It is replaced, never changed.
type limits struct {
	Retention
	// arguments are those declared with changes applied, in which void removes one.
	arguments, changes amqp.Table
}

// limitsWith returns the stream's limits: its own, or else the config's.
func (s *stream) limitsWith(changes amqp.Table) (*limits, error) {
	l := &limits{arguments: s.arguments, changes: changes}
	own := s.settings
	if len(changes) > 0 {
		for name, value := range changes.All() {
			if l.arguments = without(l.arguments, string(name)); value.Kind() != amqp.KindVoid {
				l.arguments = l.arguments.With(string(name), value)
			}
		}
		var err error
		if own, err = parseSettings(l.arguments); err != nil {
			return nil, err
		}
	}
	defaults := s.broker.config.Streams.DefaultsFor(s.name)
	limit := func(own, byDefault int64) int64 {
		if own == unset {
			return byDefault
		}
		return max(own, 1) // 0 would mean no limit
	}
	l.MaxAge = cmp.Or(own.maxAge, defaults.MaxAge)
	l.MaxLength = limit(own.maxLength, defaults.MaxLength)
	l.MaxLengthBytes = limit(own.maxLengthBytes, defaults.MaxLengthBytes)
	l.RetainFor = own.retainFor
	return l, nil
}

// applyLimits puts s.limits into effect. The caller holds limitsMu.
func (s *stream) applyLimits() {
	l := s.limits.Load()
	retention := segstore.Retention{MaxRecords: l.MaxLength, MaxBytes: l.MaxLengthBytes}
	if l.MaxAge > 0 {
		// A message outlives its limit by at most the span and a tick.
		retention.SegmentSpan = max(l.MaxAge/10, 5*time.Second) - 2*tickInterval
		s.broker.watch(s.Queue, s.expire)
	} else {
		s.broker.unwatch(s.Queue)
	}
	s.reportFailure("apply retention", s.log.SetRetention(retention))
}

func (s *stream) expire() {
	s.limitsMu.Lock()
	defer s.limitsMu.Unlock()
	if maxAge := s.limits.Load().MaxAge; maxAge > 0 {
		s.reportFailure("drop expired messages", s.log.Expire(s.broker.clock.Cutoff(maxAge)))
	}
}

func (s *stream) updateKeep() {}

// ChangeRetention durably changes a stream's x-max-age, x-max-length,
// x-max-length-bytes or x-stream-retain-for. A void value removes the argument,
// and one that is left out stays as it is.
func (q *Queue) ChangeRetention(changes amqp.Table) error {
	s, err := q.asStream("retention to change")
	if err != nil {
		return err
	}
	if err := s.storeChanges(changes); err != nil {
		return err
	}
	s.limitsMu.Lock()
	s.applyLimits()
	l := s.limits.Load()
	s.limitsMu.Unlock()
	s.logger().Info("retention was changed", "max_age", l.MaxAge, "max_length", l.MaxLength, "max_length_bytes", l.MaxLengthBytes, "retain_for", l.RetainFor)
	s.expire()
	s.broker.disk.check()
	return nil
}

func (s *stream) storeChanges(changes amqp.Table) error {
	b := s.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if s.vhost.queues[s.name] != s.Queue {
		return s.gone()
	}
	before := s.retentionChanges
	merged := slices.Clone(before)
	for name, value := range changes.All() {
		if !slices.Contains(retentionArguments[:], string(name)) {
			return refusal("%s cannot be changed; only %s can", quoted(string(name)), strings.Join(retentionArguments[:], ", "))
		}
		merged = without(merged, string(name)).With(string(name), value)
	}
	changed, err := s.limitsWith(merged)
	if err != nil {
		return err
	}
	s.retentionChanges = merged
	if err := b.definitions.Put(s.keyWith(queuePrefix), s.encode()); err != nil {
		s.retentionChanges = before
		return b.storageError("change a stream's retention", err)
	}
	s.limits.Store(changed)
	return nil
}

// Arguments returns those declared, with any change of retention. They must not be modified.
func (q *Queue) Arguments() amqp.Table {
	if s, ok := q.contents.(*stream); ok {
		return s.limits.Load().arguments
	}
	return q.arguments
}

// difference returns the first argument in which a declare differs from the
// queue, or "". What an operator has changed is no longer the clients' to say.
func (q *Queue) difference(declared *settings) string {
	var changes amqp.Table
	if s, ok := q.contents.(*stream); ok {
		changes = s.limits.Load().changes
	}
	return q.settings.difference(declared, changes)
}
