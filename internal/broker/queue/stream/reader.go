package stream

import (
	"runnel/internal/broker/queue"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
)

// reader is a position in a stream. It has keyed if the stream keeps the last message of
// each key, and else plain; an interface would cost every stream a dynamic call for each message.
type reader struct {
	plain *seglog.Reader
	keyed *keylog.Reader
}

func labelsFor(from *queue.Selection) *seglog.Selection {
	values, unfiltered, ok := from.Filter.Needs()
	if !ok {
		return nil
	}
	return &seglog.Selection{Labels: values, Unlabelled: unfiltered}
}

// newReader may pass over messages that the selection does not want. Its Start does not count.
func (s *store) newReader(offset int64, from *queue.Selection) reader {
	if keys := s.Keys(); keys != nil {
		return reader{keyed: keys.NewReader(offset, keylog.Selection{Labels: labelsFor(from), Keys: from.Keys})}
	}
	return reader{plain: s.log.NewReader(offset, labelsFor(from))}
}

// openReader is newReader for one that may begin with the current values.
func (s *store) openReader(offset int64, from *queue.Selection, current bool) (reader, error) {
	if !current {
		return s.newReader(offset, from), nil
	}
	keys := s.Keys()
	if keys == nil {
		return reader{}, s.env.NoCurrentValues()
	}
	keyed, err := keys.NewSnapshot(offset, keylog.Selection{Labels: labelsFor(from), Keys: from.Keys})
	if err != nil {
		return reader{}, s.readError("read the current values", err)
	}
	return reader{keyed: keyed}, nil
}

func (r reader) Next() (*seglog.Entry, error) {
	if r.keyed != nil {
		return r.keyed.Next()
	}
	return r.plain.Next()
}

// Source is the reader that has the body of the last entry.
func (r reader) Source() *seglog.Reader {
	if r.keyed != nil {
		return r.keyed.Source()
	}
	return r.plain
}

// position is what both kinds of reader do once for each run of messages.
type position interface {
	Offset() int64
	Skipped() int64
	Notify(seglog.Waker)
	Release()
	Close()
}

func (r reader) either() position {
	if r.keyed != nil {
		return r.keyed
	}
	return r.plain
}

func (r reader) Offset() int64         { return r.either().Offset() }
func (r reader) Skipped() int64        { return r.either().Skipped() }
func (r reader) Notify(w seglog.Waker) { r.either().Notify(w) }
func (r reader) Release()              { r.either().Release() }
func (r reader) Close()                { r.either().Close() }

// rereader fetches single messages, fastest when their offsets rise.
type rereader struct {
	cursor queue.Cursor
	// kept is set if the last message was one that the log has dropped.
	kept *keylog.Reader
}

// fetch is [queue.Cursor.Fetch], and also returns the reader that has the body.
func (r *rereader) fetch(s *store, offset int64) (entry *seglog.Entry, source *seglog.Reader, resumeAt int64, err error) {
	entry, resumeAt, err = r.cursor.Fetch(offset)
	keys := s.Keys()
	if entry != nil || err != nil || keys == nil {
		entry = withRepeat(entry, r.kept == nil)
		r.closeKept()
		return entry, r.cursor.Reader(), resumeAt, err
	}
	if r.kept == nil || r.kept.Offset() != offset {
		r.closeKept()
		r.kept = keys.NewReader(offset, keylog.Selection{})
	}
	entry, err = r.kept.NextBefore(resumeAt)
	switch {
	case entry == nil:
		return nil, nil, resumeAt, err
	case entry.Offset > offset:
		return nil, nil, entry.Offset, nil
	}
	return withRepeat(entry, false), r.kept.Source(), offset + 1, nil
}

// withRepeat takes an entry that may be nil.
func withRepeat(entry *seglog.Entry, allowed bool) *seglog.Entry {
	if entry != nil && !allowed {
		entry.Repeat = false
	}
	return entry
}

func (r *rereader) closeKept() {
	if r.kept != nil {
		r.kept.Close()
		r.kept = nil
	}
}

func (r *rereader) Release() {
	r.cursor.Release()
	if r.kept != nil {
		r.kept.Release()
	}
}

func (r *rereader) Close() {
	r.cursor.Close()
	r.closeKept()
}
