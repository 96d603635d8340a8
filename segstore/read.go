package segstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	engine "runnel/internal/storage/seglog"
)

// Entry is a record as a [Reader] returns it.
type Entry struct {
	Record
	Offset int64
	// Time is when the record was appended, to the millisecond.
	Time time.Time
}

// OffsetAt returns the offset of the first record appended at or after a time,
// or the next offset if there is none. Times need not rise with offsets, since
// clocks step.
func (l *Log) OffsetAt(t time.Time) (int64, error) {
	return l.log.AtTime(t.UnixMilli())
}

// Reader is a position in a log. It is for one goroutine at a time.
type Reader struct {
	log    *engine.Log
	reader *engine.Reader
	woken  wakeUp
}

type wakeUp chan struct{}

func (w wakeUp) Wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// NewReader returns a reader at the first record with at least the given offset.
func (l *Log) NewReader(offset int64) *Reader {
	return &Reader{log: l.log, reader: l.log.NewReader(offset, nil), woken: make(wakeUp, 1)}
}

// Next returns the next record, or [io.EOF] if there is none yet. Its bytes are
// borrowed until the reader's next call: copy them to keep or change them.
// Dropped and damaged records are passed over. After any error but [ErrClosed]
// the call can be tried again.
func (r *Reader) Next() (Entry, error) {
	for {
		found, err := r.reader.Next()
		if err != nil {
			return Entry{}, err
		}
		if found == nil {
			continue
		}
		record := Record{Topic: found.Exchange, Key: found.Key, Header: found.Header, Body: found.Body}
		entry := Entry{Record: record, Offset: found.Offset, Time: time.UnixMilli(found.Time)}
		if len(entry.Body) < found.BodyBytes {
			entry.Body, err = r.readBody()
			if errors.Is(err, engine.ErrRecordGone) {
				continue
			}
			if err != nil {
				return Entry{}, err
			}
		}
		return entry, nil
	}
}

// readBody fetches a body that is too large for the engine to hold.
func (r *Reader) readBody() ([]byte, error) {
	body, err := r.reader.OpenBody()
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := body.Load(int(body.Size))
	if err != nil {
		// The next call must find this record again.
		offset := r.reader.Offset() - 1
		r.reader.Close()
		r.reader = r.log.NewReader(offset, nil)
		return nil, fmt.Errorf("segstore: %w", err)
	}
	return data, nil
}

// Wait returns once [Reader.Next] may have something new to return, or with the
// context's error.
func (r *Reader) Wait(ctx context.Context) error {
	r.reader.Release()
	r.reader.Notify(r.woken)
	select {
	case <-r.woken:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close gives back the reader's memory.
func (r *Reader) Close() { r.reader.Close() }
