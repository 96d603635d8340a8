package broker

import (
	"errors"
	"io"

	"runnel/internal/storage/seglog"
)

const (
	// A message's ID is its offset, below the number of the log that holds it.
	// A queue with priorities has a log for each, highest first, so that the
	// lowest ID is always the one to deliver. Other queues have one log.
	offsetBits = 54
	offsetMask = 1<<offsetBits - 1

	// maxPassedBytes is about how far a cursor reads on rather than seeks.
	maxPassedBytes = 32 << 10
	// passBytes is what passing a message costs besides its body.
	passBytes = 16
)

func idOf(lane int, offset int64) int64 { return int64(lane)<<offsetBits | offset }

// cursor reads messages by ID, fastest when the IDs rise.
type cursor struct {
	lanes  []*seglog.Log
	lane   int
	reader *seglog.Reader
	// bodyBytes is the size of the last message, and so a guess at the next ones.
	bodyBytes int
}

// fetch returns a message, borrowed until the next call. If it is gone, by
// retention or damage, fetch returns the next ID that may not be.
func (c *cursor) fetch(id int64) (entry *seglog.Entry, resumeAt int64, err error) {
	lane, offset := int(id>>offsetBits), id&offsetMask
	if c.reader == nil || lane != c.lane || offset < c.reader.Offset() || offset-c.reader.Offset() > int64(maxPassedBytes/(c.bodyBytes+passBytes)) {
		c.close()
		c.lane, c.reader = lane, c.lanes[lane].NewReader(offset, nil)
	}
	for passed := false; ; passed = true {
		entry, err := c.reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, idOf(lane, max(c.reader.Offset(), offset+1)), nil
		case err != nil:
			return nil, id, err
		case entry == nil || entry.Offset < offset:
		case entry.Offset > offset:
			return nil, idOf(lane, entry.Offset), nil
		default:
			entry.Repeat, c.bodyBytes = entry.Repeat && !passed, entry.BodyBytes
			return entry, id + 1, nil
		}
	}
}

// release gives back the memory behind the last message.
func (c *cursor) release() {
	if c.reader != nil {
		c.reader.Release()
	}
}

// close leaves the cursor usable.
func (c *cursor) close() {
	if c.reader != nil {
		c.reader.Close()
		c.reader = nil
	}
}
