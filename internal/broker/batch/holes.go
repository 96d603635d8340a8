package batch

import (
	"bytes"
	"encoding/binary"

	"runnel/amqp"
	"runnel/internal/broker/message"
)

const (
	maxHoles = 16
	// maxDigits of base 36 fit an int64.
	maxDigits = 12
	digits    = "0123456789abcdefghijklmnopqrstuvwxyz"

	// The flags of AMQP's properties.
	hasContentType, hasContentEncoding, hasHeaders = 1 << 15, 1 << 14, 1 << 13
	hasDeliveryMode, hasPriority, hasCorrelationID = 1 << 12, 1 << 11, 1 << 10
	hasTimestamp                                   = 1 << 6
)

// hole is the place of a number in a message's properties: so many digits of base 36, or
// with none, 8 bytes in network order.
type hole struct{ at, digits int32 }

func (h hole) width() int {
	if h.digits == 0 {
		return 8
	}
	return int(h.digits)
}

func (h hole) in(properties []byte) []byte { return properties[h.at:][:h.width()] }

// cut returns the number, and leaves zeros.
func (h hole) cut(properties []byte) (n int64) {
	place := h.in(properties)
	if h.digits == 0 {
		n = int64(binary.BigEndian.Uint64(place))
	}
	for _, digit := range place[:h.digits] {
		n = 36*n + int64(digitValue(digit))
	}
	clear(place)
	return n
}

func (h hole) fill(properties []byte, n int64) {
	place := h.in(properties)
	if h.digits == 0 {
		binary.BigEndian.PutUint64(place, uint64(n))
	}
	for i, rest := h.digits-1, uint64(n); i >= 0; i, rest = i-1, rest/36 {
		place[i] = digits[rest%36]
	}
}

// digitValue returns -1 for anything else.
func digitValue(c byte) int {
	switch {
	case '0' <= c && c <= '9':
		return int(c - '0')
	case 'a' <= c && c <= 'z':
		return int(c-'a') + 10
	}
	return -1
}

// appendHoles finds, in order, the numbers that tend to move by small steps: 64-bit
// headers, the offsets in the path, and the timestamp. Any bytes are safe to give it.
func appendHoles(holes []hole, p []byte) []hole {
	if len(p) < 2 {
		return holes
	}
	flags, at := binary.BigEndian.Uint16(p), 2
	skipText := func(flag uint16) {
		if flags&flag != 0 && at < len(p) {
			at += 1 + int(p[at])
		}
	}
	skipText(hasContentType)
	skipText(hasContentEncoding)
	if flags&hasHeaders != 0 {
		headers := amqp.Properties(p).Headers()
		holes = appendHeaderHoles(holes, headers, at+4)
		at += 4 + len(headers)
	}
	for _, flag := range [...]uint16{hasDeliveryMode, hasPriority} {
		if flags&flag != 0 {
			at++
		}
	}
	for flag := uint16(hasCorrelationID); flag > hasTimestamp; flag >>= 1 {
		skipText(flag)
	}
	if flags&hasTimestamp != 0 && at+8 <= len(p) {
		holes = append(holes, hole{at: int32(at)})
	}
	return holes[:min(len(holes), maxHoles)]
}

// appendHeaderHoles takes the position of the headers in the properties.
func appendHeaderHoles(holes []hole, headers amqp.Table, base int) []hole {
	at := 0
	for name, value := range headers.All() {
		if len(holes) >= maxHoles {
			break
		}
		tag := headers[at+1+len(name)]
		at += 1 + len(name) + 1
		switch tag {
		case 'S', 'x', 'A', 'F':
			size := int(binary.BigEndian.Uint32(headers[at:]))
			if at += 4; tag == 'S' && string(name) == message.PathHeader {
				holes = appendPathHoles(holes, headers[at:][:size], base+at)
			}
			at += size
		case 'l', 'L', 'T':
			holes = append(holes, hole{at: int32(base + at)})
			at += 8
		default:
			var space [9]byte
			at += len(amqp.Array(space[:0]).With(value)) - 1
		}
	}
	return holes
}

func appendPathHoles(holes []hole, path []byte, at int) []hole {
	const idAt = message.HopNameLength + 1
	for hop := range bytes.SplitSeq(path, []byte{' '}) {
		count := 0
		for idAt+count < len(hop) && count < maxDigits && digitValue(hop[idAt+count]) >= 0 {
			count++
		}
		if count > 0 && len(holes) < maxHoles {
			holes = append(holes, hole{int32(at + idAt), int32(count)})
		}
		at += len(hop) + 1
	}
	return holes
}
