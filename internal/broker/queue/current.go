package queue

import (
	"errors"
	"slices"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
)

// KeyMatcher selects messages by their routing keys.
type KeyMatcher interface {
	Match(key []byte) bool
}

// NoCurrentValues is the error for a queue that does not keep the last message of each key.
func (e *Env) NoCurrentValues() error {
	return errs.Invalid.Errorf("%s has no current values; it needs to be a stream with %s set to true", e, settings.ArgKeepLast)
}

func (q *Queue) keys() (*keylog.Store, error) {
	if err := q.CheckOpen(); err != nil {
		return nil, err
	}
	if q.Parts.Keeper != nil {
		if keys := q.Parts.Keeper.Keys(); keys != nil {
			return keys, nil
		}
	}
	return nil, q.Env.NoCurrentValues()
}

// Current returns the newest message with a routing key, or nil. It needs [settings.ArgKeepLast].
func (q *Queue) Current(key []byte) (found *StoredMessage, err error) {
	keys, err := q.keys()
	if err != nil {
		return nil, err
	}
	err = keys.Get(key, func(source *seglog.Reader, entry *seglog.Entry) (err error) {
		found, err = q.load(source, entry)
		return err
	})
	if err != nil {
		return nil, q.readError(err)
	}
	return found, nil
}

// EachCurrent passes visit the newest message of each key that matches, in the order of their offsets,
// until it returns false. A nil matcher matches all. If thousands of keys change meanwhile, some of
// those may be left out. It needs [settings.ArgKeepLast].
func (q *Queue) EachCurrent(matcher KeyMatcher, visit func(*StoredMessage) bool) error {
	return q.EachCurrentFrom(1, matcher, visit)
}

// EachCurrentFrom is EachCurrent for the messages from an offset on.
func (q *Queue) EachCurrentFrom(offset int64, matcher KeyMatcher, visit func(*StoredMessage) bool) error {
	keys, err := q.keys()
	if err != nil {
		return err
	}
	reader, err := keys.NewSnapshot(offset, keylog.Selection{Keys: matcher})
	if err != nil {
		return q.readError(err)
	}
	defer reader.Close()
	for {
		entry, err := reader.NextBefore(reader.SnapshotEnd())
		var m *StoredMessage
		if entry != nil {
			m, err = q.load(reader.Source(), entry)
		}
		switch {
		case errors.Is(err, seglog.ErrRecordGone):
		case err != nil:
			return q.readError(err)
		case m == nil || !visit(m):
			return nil
		}
	}
}

// load copies the entry that a reader has just returned.
func (q *Queue) load(reader *seglog.Reader, entry *seglog.Entry) (*StoredMessage, error) {
	if limit := q.Env.Config.Limits.LoadedBodyBytes(); int64(entry.BodyBytes) > limit {
		return nil, errs.Invalid.Errorf("a message has %d bytes, and the broker's memory allows it to load %d (limits.memory)", entry.BodyBytes, limit)
	}
	m := storedMessage(entry, entry.Offset)
	var err error
	if m.Body, err = ReadBody(reader, entry, entry.BodyBytes); err != nil {
		return nil, err
	}
	return &m, nil
}

// storedMessage leaves out the body.
func storedMessage(entry *seglog.Entry, id int64) StoredMessage {
	return StoredMessage{
		Offset: id, Time: time.UnixMilli(entry.Time), Stamp: entry.Stamp, Exchange: string(entry.Exchange), RoutingKey: string(entry.Key),
		Properties: slices.Clone(entry.Header), BodyBytes: entry.BodyBytes,
	}
}

// AppendSomeTo is [Batch.AppendTo] for at most count records.
func (b *Batch) AppendSomeTo(log *seglog.Log, count int) (seglog.Receipt, error) {
	if count == len(b.Waiting()) {
		return b.AppendTo(log)
	}
	next := &b.senders[b.nextSender]
	count = min(count, next.count)
	if next.producer == nil {
		return log.Append(b.Waiting()[:count])
	}
	from := seglog.Producer{ID: next.producer.id, Sequences: b.sequences[b.nextRecord:][:count], After: next.producer.after(b.queue)}
	return log.AppendFrom(from, b.Waiting()[:count])
}

// Refused says that a limit keeps the next record out, and reports whether a nack will tell of it.
// If a producer has numbered it, all the rest go with it, or its resend would look like a repeat.
func (b *Batch) Refused(why error) (told bool) {
	told = true
	for rest := b.senders[b.nextSender].producer != nil; ; {
		s := b.take(1)
		if s.confirms != nil {
			s.confirms.noteRefusal(why)
			b.nack(&s)
		}
		told = told && s.confirms != nil
		if !rest || len(b.Waiting()) == 0 {
			return told
		}
	}
}
