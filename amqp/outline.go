package amqp

// typeSet has a bit for each type octet. All known ones differ in their low six bits.
type typeSet uint64

func typeBit(tag byte) typeSet { return 1 << (tag % 64) }

const nestingTypes typeSet = 1<<('F'%64) | 1<<('A'%64)

// outline sums up a table's own entries, in a loop that calls nothing. For most messages
// that is all that must be known of their headers. plain is as in [Envelope].
func (t Table) outline() (types typeSet, plain, sound bool) {
	plain = true
	for at := 0; at < len(t); {
		valueAt := at + 1 + int(t[at])
		if valueAt >= len(t) {
			return 0, false, false
		}
		if first := t[at+1]; first == 'x' || first == 'C' || first == 'B' {
			plain = plain && isPlain(t[at+1:valueAt])
		}
		layout := &fieldTypes[t[valueAt]]
		types |= typeBit(t[valueAt])
		at = valueAt + 1 + int(layout.width)
		if layout.sized {
			at = longEnd(t, valueAt+1)
		}
		if at > len(t) || !layout.known {
			return 0, false, false
		}
	}
	return types, plain, true
}

func isPlain[S ~string | ~[]byte](name S) bool {
	return len(name) < 2 || string(name[:2]) != "x-" && string(name) != "CC" && string(name) != "BCC"
}
