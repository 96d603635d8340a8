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
// lowest ID is always the one to deliver. For the one exception, see [HighLevel].
func IDOf(level int, offset int64) int64 { return int64(level)<<offsetBits | offset }

// LevelOf and OffsetOf take an ID apart.
func LevelOf(id int64) int    { return int(id >> offsetBits) }
func OffsetOf(id int64) int64 { return id & MaxOffset }

// Cursor reads messages by ID, fastest when the IDs rise.
type Cursor struct {
	// Levels, unless it is nil, takes the place of Logs.
	Logs   []*seglog.Log
	Levels Levels
	place
	// parked is where it was in the level before, since a quorum queue alternates between two.
	parked place
	// bodyBytes is the size of the last message, and so a guess at the next ones.
	bodyBytes int
}

// place is a reader of a level's log.
type place struct {
	level  int
	log    *seglog.Log
	reader *seglog.Reader
}

func (p *place) close() {
	if p.reader != nil {
		p.reader.Close()
	}
	*p = place{}
}

// isNear reports whether it should read on to an offset, rather than seek.
func (c *Cursor) isNear(level int, offset int64) bool {
	return c.reader != nil && level == c.level && offset >= c.reader.Offset() && offset-c.reader.Offset() <= int64(maxPassedBytes/(c.bodyBytes+passBytes))
}

// seek reports false if the level is closed.
func (c *Cursor) seek(level int, offset int64) bool {
	if c.reader != nil && level != c.level {
		c.reader.Release()
		c.place, c.parked = c.parked, c.place
		if c.isNear(level, offset) {
			return true
		}
	}
	c.close()
	if c.Levels == nil {
		c.log = c.Logs[level]
	} else {
		c.log = c.Levels.Log(level)
	}
	if c.log != nil {
		c.level, c.reader = level, c.log.NewReader(offset, nil)
	}
	return c.log != nil
}

// Fetch returns a message, borrowed until the next call. If it is gone, by
// retention or damage, Fetch returns the next ID that may not be.
func (c *Cursor) Fetch(id int64) (entry *seglog.Entry, resumeAt int64, err error) {
	level, offset := LevelOf(id), OffsetOf(id)
	if !c.isNear(level, offset) && !c.seek(level, offset) {
		return nil, id + 1, nil
	}
	for passed := false; ; passed = true {
		entry, err := c.reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, IDOf(level, max(c.reader.Offset(), offset+1)), nil
		case err != nil && c.Levels != nil && c.Levels.Log(level) != c.log:
			c.Close() // the level has been closed, and perhaps opened again
			return c.Fetch(id)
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
	c.close()
	c.parked.close()
}
