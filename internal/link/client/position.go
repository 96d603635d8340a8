package client

import (
	"errors"
	"strconv"
	"time"

	"runnel/internal/units"
)

// A Position is a place in a stream. It has either Text or Time.
type Position struct {
	Text string // "first", "last", "next", "current", a whole number, or an age such as "15m"
	Time time.Time
}

var errPosition = errors.New(`want first, last, next, current, an offset, -N for N messages before the end, ` +
	`an age such as 90s, 15m, 2h or 7D, or a time such as 08:30, 2026-03-01 or 2026-03-01T08:30:00Z`)

// ParsePosition reads a position. A time without a zone is in now's, and one without a date is on now's day.
func ParsePosition(text string, now time.Time) (Position, error) {
	_, notNumber := strconv.ParseInt(text, 10, 64)
	_, notAge := units.ParseAge(text)
	if notNumber == nil || notAge == nil || text == "first" || text == "last" || text == "next" || text == "current" {
		return Position{Text: text}, nil
	}
	for _, candidate := range []string{text, now.Format(time.DateOnly) + " " + text} {
		for _, layout := range []string{
			time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04",
			"2006-01-02 15:04:05Z07:00", time.DateTime, "2006-01-02 15:04", time.DateOnly,
		} {
			if at, err := time.ParseInLocation(layout, candidate, now.Location()); err == nil {
				// An AMQP timestamp has no sign, and nothing arrived before 1970.
				return Position{Time: time.Unix(max(at.Unix(), 0), 0).In(at.Location())}, nil
			}
		}
	}
	return Position{}, errPosition
}

// MayFollow is false if it is plain, without the stream, that p does not lie after another position.
func (p Position) MayFollow(other Position) bool {
	if p.Text == "" && other.Text == "" {
		return p.Time.After(other.Time)
	}
	offset, isNumber := p.argument().(int64)
	earlier, isNumberToo := other.argument().(int64)
	return !isNumber || !isNumberToo || offset < 0 != (earlier < 0) || offset > earlier
}

// argument is the value of x-stream-offset.
func (p Position) argument() any {
	if p.Text == "" {
		return p.Time
	}
	if offset, err := strconv.ParseInt(p.Text, 10, 64); err == nil {
		return offset
	}
	return p.Text
}

// PositionHelp tells a user what ParsePosition takes.
const PositionHelp = `A POSITION is first, last (the newest segment), next, an offset, -N for N
messages before the end, an age (90s, 15m, 2h, 7D), or a time (08:30,
2026-03-01, 2026-03-01T08:30:00Z). Reading a stream that has --keep-last may
also start at current: the newest message of each routing key.`
