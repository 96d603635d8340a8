package client

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"runnel/internal/units"
)

// MaxBodyBytes bounds what is read for one message. It is the most that brokers take by default.
const MaxBodyBytes = 128 * units.MiB

// A Source gives one body at a time, which the caller may keep, and then io.EOF.
type Source func() ([]byte, error)

// Lines gives each line of r without its "\n" or "\r\n", as soon as it is complete.
// Empty lines count, so that message N is line N. A line cut short by a read error is not given.
func Lines(r io.Reader, maxBytes int) Source {
	reader, number, ended := bufio.NewReaderSize(r, 64*units.KiB), int64(0), false
	return func() (line []byte, err error) {
		if ended { // a terminal would wait for a second Ctrl-D
			return nil, io.EOF
		}
		number++
		err = bufio.ErrBufferFull
		for errors.Is(err, bufio.ErrBufferFull) && len(line) <= maxBytes+len("\r") {
			var part []byte
			part, err = reader.ReadSlice('\n')
			line = append(line, part...)
		}
		ended = errors.Is(err, io.EOF)
		if err == nil {
			line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
		}
		switch {
		case len(line) > maxBytes:
			return nil, fmt.Errorf("line %d is longer than %s", number, units.FormatBytes(int64(maxBytes)))
		case ended && len(line) == 0:
			return nil, io.EOF
		case err != nil && !ended:
			return nil, fmt.Errorf("cannot read line %d: %w", number, err)
		}
		return line, nil
	}
}

// Whole gives all of r as one body.
func Whole(r io.Reader, maxBytes int) Source {
	given := false
	return func() ([]byte, error) {
		if given {
			return nil, io.EOF
		}
		given = true
		body, err := io.ReadAll(io.LimitReader(r, int64(maxBytes)+1))
		switch {
		case err != nil:
			return nil, fmt.Errorf("cannot read the input: %w", err)
		case len(body) > maxBytes:
			return nil, fmt.Errorf("the input is longer than %s", units.FormatBytes(int64(maxBytes)))
		}
		return body, nil
	}
}
