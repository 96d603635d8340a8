package broker

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/internal/config"
	"runnel/internal/storage/seglog"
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

// limitsWith returns the stream's limits: its own, or else the config's. The
// caller holds definitionsMu, or is alone.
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
	l.RetainFor = slices.Clone(own.retainFor)
	if own.retainFor == nil {
		l.RetainFor = slices.Clone(defaults.RetainFor)
	}
	for _, uplink := range s.broker.uplinks {
		if uplink.KeepUnsent && uplink.VHost == s.vhostName && uplink.Queue == s.name {
			l.RetainFor = append(l.RetainFor, UplinkTagPrefix+uplink.Name)
		}
	}
	slices.Sort(l.RetainFor)
	l.RetainFor = slices.Compact(l.RetainFor)
	return l, nil
}

// SetUplinks replaces the uplinks of the config, for which streams keep what is unsent.
func (b *Broker) SetUplinks(uplinks []config.Forward) {
	b.definitionsMu.Lock()
	b.uplinks = uplinks
	var changed []*stream
	for _, s := range b.allStreams() {
		old := s.limits.Load()
		if l, err := s.limitsWith(old.changes); err == nil && !slices.Equal(l.RetainFor, old.RetainFor) {
			s.limits.Store(l)
			changed = append(changed, s)
		}
	}
	b.definitionsMu.Unlock()
	for _, s := range changed {
		s.applyLimits()
	}
}

// applyLimits puts s.limits into effect.
func (s *stream) applyLimits() {
	s.limitsMu.Lock()
	defer s.limitsMu.Unlock()
	l := s.limits.Load()
	if l.MaxAge > 0 || len(l.RetainFor) > 0 {
		s.broker.watch(s.Queue, s.expire)
	} else {
		s.broker.unwatch(s.Queue)
	}
	s.updateKeep(l)
	s.trim(l)
}

// expire applies the age limit, and lets go of what the readers have passed since the last call.
func (s *stream) expire() {
	s.limitsMu.Lock()
	defer s.limitsMu.Unlock()
	l := s.limits.Load()
	if s.updateKeep(l) {
		s.trim(l)
	}
	if l.MaxAge > 0 {
		s.reportFailure("drop expired messages", s.log.Expire(s.broker.clock.Cutoff(l.MaxAge)))
		s.accountForDrops()
	}
}

// trim applies the size limits. The caller holds limitsMu.
func (s *stream) trim(l *limits) {
	retention := seglog.Retention{MaxRecords: l.MaxLength, MaxBytes: l.MaxLengthBytes}
	if l.MaxAge > 0 {
		// A message outlives its limit by at most the span and a tick.
		retention.SegmentSpan = max(l.MaxAge/10, 5*time.Second) - 2*tickInterval
	}
	s.reportFailure("apply retention", s.log.SetRetention(retention))
	s.accountForDrops()
}

// updateKeep tells the log what to spare, and reports whether that has changed.
// A bookmark that does not exist has read nothing. The caller holds limitsMu.
func (s *stream) updateKeep(l *limits) bool {
	var from int64
	for i, name := range l.RetainFor {
		bookmark, _ := s.tracker.file.Get(name)
		if offset := max(bookmark.Offset, 1); i == 0 || offset < from {
			from = offset
		}
	}
	changed := from != s.keptFrom
	s.keptFrom = from
	s.log.Keep(from)
	return changed
}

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
	s.applyLimits()
	l := s.limits.Load()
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
