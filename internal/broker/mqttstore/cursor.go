package mqttstore

import (
	"encoding/binary"
	"errors"
	"io"

	"runnel/internal/broker/queue"
	"runnel/internal/storage/seglog"
)

// maxPassedRecords is how far a cursor reads on rather than seeks.
const maxPassedRecords = 512

// cursor reads the log of messages by ID. Unlike [queue.Cursor], it tells what is not synced yet from what is gone.
type cursor struct {
	log    *seglog.Log
	reader *seglog.Reader
}

// fetch returns a message, borrowed until the next call, or else the next ID that may not be
// gone. The error is [io.EOF] if the message cannot be read yet.
func (c *cursor) fetch(id int64) (entry *seglog.Entry, next int64, err error) {
	offset := queue.OffsetOf(id)
	if c.reader == nil || offset < c.reader.Offset() || offset > c.reader.Offset()+maxPassedRecords {
		c.close()
		c.reader = c.log.NewReader(offset, nil)
	}
	for {
		entry, err := c.reader.Next()
		switch {
		case entry != nil && entry.Offset == offset:
			return entry, id + 1, nil
		case entry != nil && entry.Offset > offset:
			return nil, id + entry.Offset - offset, nil
		case errors.Is(err, io.EOF) && c.reader.Offset() > offset:
			return nil, id + c.reader.Offset() - offset, nil
		case err != nil:
			return nil, id, err
		}
	}
}

func (c *cursor) release() {
	if c.reader != nil {
		c.reader.Release()
	}
}

func (c *cursor) close() {
	if c.reader != nil {
		c.reader.Close()
		c.reader = nil
	}
}

// The Exchange of a stored message is its sender's serial. That of a carried copy is
// the original's stamp, and the serials of those whom it is for.

func isCarried(e *seglog.Entry) bool { return len(e.Exchange) > serialBytes }

func stampOf(e *seglog.Entry) int64 {
	if isCarried(e) {
		return int64(binary.LittleEndian.Uint64(e.Exchange))
	}
	return e.Stamp
}

func isSentBy(e *seglog.Entry, serial uint64) bool {
	return len(e.Exchange) == serialBytes && binary.LittleEndian.Uint64(e.Exchange) == serial
}

// mayBeFor reports whether the entry at an ID is of that ID's level and, if it is a copy, made for the serial.
func mayBeFor(e *seglog.Entry, id int64, serial uint64) bool {
	if queue.LevelOf(id) == levelOriginal {
		return !isCarried(e)
	}
	for at := serialBytes; at+serialBytes <= len(e.Exchange); at += serialBytes {
		if binary.LittleEndian.Uint64(e.Exchange[at:]) == serial {
			return true
		}
	}
	return false
}

// claims sets g, and reports whether the entry at an ID of the session's backlog is its own.
func (s *session) claims(g *grant, e *seglog.Entry, id int64) bool {
	if !mayBeFor(e, id, s.backlog.serial) {
		return false
	}
	s.plain.match(g, e.Key, e.Offset, isSentBy(e, s.backlog.serial))
	return g.stored || g.matched && isCarried(e)
}

func (g *group) claims(e *seglog.Entry, id int64) bool {
	return mayBeFor(e, id, g.backlog.serial) && g.pattern.Matches(e.Key)
}
