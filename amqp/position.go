package amqp

import "encoding/binary"

// These read fields by position, for what is decoded once for each message: that takes
// a third of the instructions of a reader. A position past the end stands for input that
// is cut short. It gives zeros, and another position past the end.

const longLengthBytes = 4

func octetAt(buf []byte, at int) uint8 {
	if uint(at) < uint(len(buf)) {
		return buf[at]
	}
	return 0
}

// shortEnd returns where the short string at a position ends.
func shortEnd(buf []byte, at int) int { return at + 1 + int(octetAt(buf, at)) }

func shortAt(buf []byte, at int) (text []byte, end int) {
	end = shortEnd(buf, at)
	return within(buf, at+1, end), end
}

// longEnd returns where the long string, table or array at a position ends.
func longEnd(buf []byte, at int) int {
	from := at + longLengthBytes
	if from > len(buf) {
		return from
	}
	// The clamp keeps a huge length from turning negative in a 32-bit int.
	return from + int(min(uint(binary.BigEndian.Uint32(buf[at:from])), uint(len(buf))))
}

// within returns buf[from:to], or nil if that is past the end.
func within(buf []byte, from, to int) []byte {
	if to > len(buf) {
		return nil
	}
	return buf[from:to:to]
}

// endsAt reports whether a payload holds the method id, whose fields end at that position.
func endsAt(payload []byte, end int, id MethodID) bool {
	return end == len(payload) && MethodID(binary.BigEndian.Uint32(payload)) == id
}
