package backlog

import (
	"encoding/binary"
	"errors"
	"io"

	"runnel/internal/broker/queue"
	"runnel/internal/storage/seglog"
)

// maxPassedRecords is how far a cursor reads on rather than seeks.
const maxPassedRecords = 512

// Cursor reads the log of messages by ID. Unlike [queue.Cursor], it tells what is not synced yet from what is gone.
type Cursor struct {
	Log    *seglog.Log
	Reader *seglog.Reader
}

// Fetch returns a message, borrowed until the next call, or else the next ID that may not be
// gone. The error is [io.EOF] if the message cannot be read yet.
func (c *Cursor) Fetch(id int64) (entry *seglog.Entry, next int64, err error) {
	offset := queue.OffsetOf(id)
	if c.Reader == nil || offset < c.Reader.Offset() || offset > c.Reader.Offset()+maxPassedRecords {
		c.Close()
		c.Reader = c.Log.NewReader(offset, nil)
	}
	for {
		entry, err := c.Reader.Next()
		switch {
		case entry != nil && entry.Offset == offset:
			return entry, id + 1, nil
		case entry != nil && entry.Offset > offset:
			return nil, id + entry.Offset - offset, nil
		case errors.Is(err, io.EOF) && c.Reader.Offset() > offset:
			return nil, id + c.Reader.Offset() - offset, nil
		case err != nil:
			return nil, id, err
		}
	}
}

func (c *Cursor) Release() {
	if c.Reader != nil {
		c.Reader.Release()
	}
}

func (c *Cursor) Close() {
	if c.Reader != nil {
		c.Reader.Close()
		c.Reader = nil
	}
}

// The Exchange of a stored message is its sender's serial. That of a carried copy is
// the original's stamp, and the serials of those whom it is for.

// SerialBytes is the size of each.
const SerialBytes = 8

func IsCarried(e *seglog.Entry) bool { return len(e.Exchange) > SerialBytes }

func StampOf(e *seglog.Entry) int64 {
	if IsCarried(e) {
		return int64(binary.LittleEndian.Uint64(e.Exchange))
	}
	return e.Stamp
}

func IsSentBy(e *seglog.Entry, serial uint64) bool {
	return len(e.Exchange) == SerialBytes && binary.LittleEndian.Uint64(e.Exchange) == serial
}

// MayBeFor reports whether the entry at an ID is of that ID's level and, if it is a copy, made for the serial.
func MayBeFor(e *seglog.Entry, id int64, serial uint64) bool {
	if queue.LevelOf(id) == LevelOriginal {
		return !IsCarried(e)
	}
	for at := SerialBytes; at+SerialBytes <= len(e.Exchange); at += SerialBytes {
		if binary.LittleEndian.Uint64(e.Exchange[at:]) == serial {
			return true
		}
	}
	return false
}
