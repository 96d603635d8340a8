package seglog

import "hash/crc32"

// labelBits is a Bloom filter of a block's labels. With three bits a label, a
// block of 100 different labels is read in vain once in 60 times.
type labelBits [128]byte

// labelProbe names the three bits of one label.
type labelProbe [3]uint16

func probeFor(label []byte) labelProbe {
	const mask = 8*uint64(len(labelBits{})) - 1
	hash := (uint64(crc32.Checksum(label, castagnoli)) + 1) * 0x9E3779B97F4A7C15
	return labelProbe{uint16(hash >> 54), uint16(hash >> 44 & mask), uint16(hash >> 34 & mask)}
}

func (b *labelBits) set(probe labelProbe) {
	for _, bit := range probe {
		b[bit/8] |= 1 << (bit % 8)
	}
}

func (b *labelBits) has(probe labelProbe) bool {
	for _, bit := range probe {
		if b[bit/8]&(1<<(bit%8)) == 0 {
			return false
		}
	}
	return true
}

// labelSet sums up the labels of a batch.
type labelSet struct {
	bits labelBits
	// labelled and unlabelled say whether any record has a label, and whether any has none.
	labelled, unlabelled bool
}

// labeler gathers the labels of one batch after another without allocating.
type labeler struct {
	labels func(header []byte, yield func(label []byte))
	yield  func(label []byte)
	found  bool
	set    labelSet
}

func newLabeler(labels func([]byte, func([]byte))) *labeler {
	l := &labeler{labels: labels}
	l.yield = func(label []byte) {
		l.found = true
		l.set.bits.set(probeFor(label))
	}
	return l
}

func (l *labeler) add(header []byte) {
	l.found = false
	if l.labels != nil {
		l.labels(header, l.yield)
	}
	if l.found {
		l.set.labelled = true
	} else {
		l.set.unlabelled = true
	}
}

// take returns the labels added since the last take.
func (l *labeler) take() labelSet {
	set := l.set
	l.set = labelSet{}
	return set
}

// Selection names the records that a reader wants, so that it can pass over
// blocks that have none. The reader still returns the other records of the
// blocks that it does read.
type Selection struct {
	// Labels asks for records with any of these labels.
	Labels [][]byte
	// Unlabelled asks for records with no label.
	Unlabelled bool
}

// selector is a Selection made ready for testing blocks.
type selector struct {
	probes     []labelProbe
	unlabelled bool
}

func newSelector(selection *Selection) *selector {
	if selection == nil {
		return nil
	}
	s := &selector{unlabelled: selection.Unlabelled}
	for _, label := range selection.Labels {
		s.probes = append(s.probes, probeFor(label))
	}
	return s
}

// mayWant reports whether the block has to be read. A nil selector wants all.
func (s *selector) mayWant(b *block) bool {
	if s == nil || s.unlabelled && b.unlabelled {
		return true
	}
	if b.labels == nil {
		return false
	}
	for _, probe := range s.probes {
		if b.labels.has(probe) {
			return true
		}
	}
	return false
}
