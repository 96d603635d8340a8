// Package topic checks and matches MQTT's topics and filters.
//
// A topic's routing key is the topic with "/" and "." swapped, which can always be undone.
// Messages are stored under their keys, so matching takes keys, and filters that are swapped likewise.
package topic

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf8"
)

// MaxBytes bounds a topic, as it does a routing key.
const MaxBytes = 255

const (
	separator = '.'
	anyLevel  = "+"
	allLevels = "#"
)

// Every message passes through the next two functions, so they take eight bytes at a time.
const (
	eachByte = 0x0101010101010101
	highBits = 0x80 * eachByte
)

// bytesThatAre sets the high bit of each byte of a word that is c.
func bytesThatAre(word uint64, c byte) uint64 {
	word ^= uint64(c) * eachByte
	return ^((word&^highBits + 0x7F*eachByte) | word) & highBits
}

// AppendSwapped appends a topic's routing key, or a routing key's topic.
func AppendSwapped(dst, name []byte) []byte {
	dst = append(dst, name...)
	// The two differ in their lowest bit.
	rest := dst[len(dst)-len(name):]
	for ; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		binary.LittleEndian.PutUint64(rest, word^bytesThatAre(word|eachByte, '/')>>7)
	}
	for i, c := range rest {
		if c|1 == '/' {
			rest[i] = c ^ 1
		}
	}
	return dst
}

// Swap is [AppendSwapped] for a string.
func Swap(name string) string { return string(AppendSwapped(nil, []byte(name))) }

// Valid reports whether a topic, or a routing key, can be published under. It does not look at [MaxBytes].
func Valid(name []byte) bool {
	var all uint64
	rest := name
	for ; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		// The two wildcards differ in one bit.
		if bytesThatAre(word, 0)|bytesThatAre(word|('+'^'#')*eachByte, '+') != 0 {
			return false
		}
		all |= word
	}
	for _, c := range rest {
		if c == 0 || c == '+' || c == '#' {
			return false
		}
		all |= uint64(c)
	}
	return len(name) > 0 && (all&highBits == 0 || utf8.Valid(name))
}

// ValidFilter reports whether each wildcard is a level of its own, and "#" the last.
func ValidFilter(filter string) bool {
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if HasWildcard(level) && len(level) > 1 || level == allLevels && more {
			return false
		}
	}
	return filter != ""
}

// HasWildcard reports whether a filter can match more than one topic.
func HasWildcard(filter string) bool { return strings.ContainsAny(filter, anyLevel+allLevels) }

// BindingKey returns the pattern with which AMQP would bind for a filter.
func BindingKey(filter string) string { return strings.ReplaceAll(Swap(filter), anyLevel, "*") }

// Pattern is a valid filter, swapped.
type Pattern string

// PatternOf returns that of a valid filter.
func PatternOf(filter string) Pattern { return Pattern(Swap(filter)) }

// isReserved reports whether a wildcard in the first level must miss the key.
func isReserved(key []byte) bool { return len(key) > 0 && key[0] == '$' }

// Matches reports whether the filter takes the topic with that routing key.
func (p Pattern) Matches(key []byte) bool {
	if isReserved(key) && (p[0] == '+' || p[0] == '#') {
		return false
	}
	at := 0
	for i := range len(p) {
		switch c := p[i]; {
		case c == '#':
			return true
		case c == '+':
			at += levelBytes(key[at:])
		case at == len(key):
			return p[i:] == "."+allLevels // which takes its parent too
		case c != key[at]:
			return false
		default:
			at++
		}
	}
	return at == len(key)
}

// MayMatch reports whether the filter could take a key that has only levels for which has is true.
func (p Pattern) MayMatch(has func(level []byte) bool) bool {
	for level := range bytes.SplitSeq([]byte(p), []byte{separator}) {
		if string(level) != anyLevel && string(level) != allLevels && !has(level) {
			return false
		}
	}
	return true
}

func levelBytes(key []byte) int {
	if end := bytes.IndexByte(key, separator); end >= 0 {
		return end
	}
	return len(key)
}

// Levels counts the pattern's.
func (p Pattern) Levels() int { return strings.Count(string(p), string(separator)) + 1 }
