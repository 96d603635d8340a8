package queue

import (
	"errors"
	"io"

	"runnel/internal/storage/seglog"
)

const (
	offsetBits = 54
	// MaxOffset is beyond any that a log reaches.
	MaxOffset = 1<<offsetBits - 1

	// maxPassedBytes is about how far a cursor reads on rather than seeks.
	maxPassedBytes = 32 << 10
	// passBytes is what passing a message costs besides its body.
	passBytes = 16
)

// IDOf returns a message's ID: its offset, below the level of the log that holds it.
// A queue with priorities has a log for each, the highest at level 0, so that the
// lowest ID is always the one to deliver. Other queues have one log.
func IDOf(level int, offset int64) int64 { return int64(level)<<offsetBits | offset }

// LevelOf and OffsetOf take an ID apart.
func LevelOf(id int64) int    { return int(id >> offsetBits) }
func OffsetOf(id int64) int64 { return id & MaxOffset }

// Cursor reads messages by ID, fastest when the IDs rise.
type Cursor struct {
	Logs   []*seglog.Log
	level  int
	reader *seglog.Reader
	// bodyBytes is the size of the last message, and so a guess at the next ones.
	bodyBytes int
}

// Fetch returns a message, borrowed until the next call. If it is gone, by
// retention or damage, Fetch returns the next ID that may not be.
func (c *Cursor) Fetch(id int64) (entry *seglog.Entry, resumeAt int64, err error) {
	level, offset := LevelOf(id), OffsetOf(id)
	if c.reader == nil || level != c.level || offset < c.reader.Offset() || offset-c.reader.Offset() > int64(maxPassedBytes/(c.bodyBytes+passBytes)) {
		c.Close()
		c.level, c.reader = level, c.Logs[level].NewReader(offset, nil)
	}
	for passed := false; ; passed = true {
		entry, err := c.reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, IDOf(level, max(c.reader.Offset(), offset+1)), nil
		case err != nil:
			return nil, id, err
		case entry == nil || entry.Offset < offset:
		case entry.Offset > offset:
			return nil, IDOf(level, entry.Offset), nil
		default:
			entry.Repeat, c.bodyBytes = entry.Repeat && !passed, entry.BodyBytes
			return entry, id + 1, nil
		}
	}
}

// Reader is the one that returned the last message.
func (c *Cursor) Reader() *seglog.Reader { return c.reader }

// Release gives back the memory behind the last message.
func (c *Cursor) Release() {
	if c.reader != nil {
		c.reader.Release()
	}
}

// Close leaves the cursor usable.
func (c *Cursor) Close() {
	if c.reader != nil {
		c.reader.Close()
		c.reader = nil
	}
}
