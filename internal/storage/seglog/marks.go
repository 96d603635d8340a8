package seglog

import (
	"bytes"
	"cmp"

	"runnel/internal/order"
)

// mark is a producer's latest record.
type mark struct {
	sequence int64
	// next is the offset after that record. The mark with the lowest is forgotten first.
	next int64
	// commit is nil if the record was there when the log was opened.
	commit *Commit
	// version is that of its log's producers when it was raised, or 0 if it came from the manifest.
	version int64
}

type marks map[producerKey]mark

// raise notes a record, unless a later one of its producer is known.
func (m *marks) raise(key producerKey, latest mark) {
	if *m == nil {
		*m = make(marks)
	}
	if known, ok := (*m)[key]; !ok || known.next < latest.next {
		(*m)[key] = latest
	}
}

// trim forgets all but the newest.
func (m *marks) trim(limit int) {
	if surplus := len(*m) - limit; surplus > 0 {
		kept := make(marks, limit) // a map never shrinks
		for _, young := range m.byAge()[surplus:] {
			kept[young.key] = (*m)[young.key]
		}
		*m = kept
	}
}

// markAge is a producer's place in the order of forgetting.
type markAge struct {
	key  producerKey
	next int64
}

func (m *marks) byAge() []markAge {
	ages := make([]markAge, 0, len(*m))
	for key, latest := range *m {
		ages = append(ages, markAge{key, latest.next})
	}
	order.Sort(ages, func(a, b markAge) int {
		if a.next != b.next {
			return cmp.Compare(a.next, b.next)
		}
		return bytes.Compare(a.key[:], b.key[:])
	})
	return ages
}

func (m *marks) append(dst []byte) []byte {
	dst = appendUvarint(dst, int64(len(*m)))
	for _, age := range m.byAge() {
		dst = appendUvarint(appendUvarint(append(dst, age.key[:]...), (*m)[age.key].sequence), age.next)
	}
	return dst
}

func (d *decoder) marks() marks {
	var m marks
	for range min(d.uvarint(), maxProducers) {
		key, found := d.take(int64(len(producerKey{}))), mark{sequence: d.uvarint(), next: d.uvarint()}
		if d.failed {
			return nil
		}
		m.raise(producerKey(key), found)
	}
	return m
}
