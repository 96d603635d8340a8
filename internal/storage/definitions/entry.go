package definitions

import "encoding/binary"

const (
	kindSnapshot = 'S'
	kindItem     = 'I'
	kindPut      = 'P'
	kindDelete   = 'D'
)

type entry struct {
	kind     byte
	sequence uint64
	count    uint64 // of a snapshot's items
	key      string
	value    []byte
}

func (e entry) encode() []byte {
	out := make([]byte, 0, 1+2*binary.MaxVarintLen64+len(e.key)+len(e.value))
	out = binary.AppendUvarint(append(out, e.kind), e.sequence)
	if e.kind == kindSnapshot {
		return binary.AppendUvarint(out, e.count)
	}
	out = binary.AppendUvarint(out, uint64(len(e.key)))
	return append(append(out, e.key...), e.value...)
}

// decodeEntry returns an entry whose value is part of data.
func decodeEntry(data []byte) (entry, bool) {
	if len(data) == 0 {
		return entry{}, false
	}
	sequence, sequenceBytes := binary.Uvarint(data[1:])
	if sequenceBytes <= 0 {
		return entry{}, false
	}
	number, numberBytes := binary.Uvarint(data[1+sequenceBytes:])
	if numberBytes <= 0 {
		return entry{}, false
	}
	e, rest := entry{kind: data[0], sequence: sequence}, data[1+sequenceBytes+numberBytes:]
	switch e.kind {
	case kindSnapshot:
		e.count = number
		return e, true
	case kindItem, kindPut, kindDelete:
		if number <= uint64(len(rest)) {
			e.key, e.value = string(rest[:number]), rest[number:]
			return e, true
		}
	}
	return entry{}, false
}
