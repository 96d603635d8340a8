package amqp

import (
	"fmt"
	"strconv"
)

// maxValueTextBytes leaves most of a 255-byte reply text for the explanation.
const maxValueTextBytes = 80

// String describes v for an error text or a log: strings are quoted, and a long
// description is cut to about 80 bytes and ends in "...".
func (v Value) String() string {
	text := appendText(nil, v)
	if len(text) > maxValueTextBytes {
		return string(cutAtRune(text, maxValueTextBytes)) + "..."
	}
	return string(text)
}

// appendText stops descending once dst is over the limit, which bounds the
// recursion even for bytes that were never validated.
func appendText(dst []byte, v Value) []byte {
	switch v.Kind() {
	case KindBool:
		return strconv.AppendBool(dst, v.bits != 0)
	case KindInt:
		n, _ := v.Int()
		return strconv.AppendInt(dst, n, 10)
	case KindFloat, KindDecimal:
		f, _ := v.Float()
		if v.tag == 'f' {
			return strconv.AppendFloat(dst, f, 'g', -1, 32)
		}
		return strconv.AppendFloat(dst, f, 'g', -1, 64)
	case KindString, KindBytes:
		return appendQuoted(dst, v.data)
	case KindTimestamp:
		return fmt.Appendf(dst, "timestamp %d", int64(v.bits))
	case KindTable:
		return appendTableText(dst, v.data)
	case KindArray:
		return appendArrayText(dst, v.data)
	default:
		return append(dst, "null"...)
	}
}

func appendQuoted(dst, s []byte) []byte {
	return strconv.AppendQuote(dst, string(cutAtRune(s, 2*maxValueTextBytes)))
}

func appendTableText(dst []byte, t Table) []byte {
	dst = append(dst, '{')
	separator := ""
	for name, v := range t.All() {
		if len(dst) > maxValueTextBytes {
			break
		}
		dst = appendQuoted(append(dst, separator...), name)
		dst = appendText(append(dst, ": "...), v)
		separator = ", "
	}
	return append(dst, '}')
}

func appendArrayText(dst []byte, a Array) []byte {
	dst = append(dst, '[')
	separator := ""
	for v := range a.All() {
		if len(dst) > maxValueTextBytes {
			break
		}
		dst = appendText(append(dst, separator...), v)
		separator = ", "
	}
	return append(dst, ']')
}
