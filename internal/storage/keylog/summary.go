package keylog

import (
	"bytes"
	"hash/maphash"
	"slices"
	"sort"
	"sync"
)

const (
	// A summary is of summaryKeys keys, at 16 bits each.
	summaryKeys, summaryBits = 128, 2048
	// Fewer records than minSummarized are read faster than they are summarized.
	minSummarized = 1024
)

// WordMatcher is a Selection's Keys that can rule out many keys at once.
type WordMatcher interface {
	// MayMatch reports whether a key could match that has only words, between its dots, for which has is true.
	MayMatch(has func(word []byte) bool) bool
}

// summary is a Bloom filter of the words in the keys whose newest records lay in a range.
// Such records only become fewer, so it never needs a change. It begins where the one before ends.
type summary struct {
	to   int64
	bits [summaryBits / 8]byte
}

func bitsOf(word []byte) [3]uint64 {
	h := maphash.Bytes(tagSeed, word)
	return [3]uint64{h % summaryBits, h >> 16 % summaryBits, h >> 32 % summaryBits}
}

func (s *summary) add(key []byte) {
	for word := range bytes.SplitSeq(key, []byte(".")) {
		for _, bit := range bitsOf(word) {
			s.bits[bit/8] |= 1 << (bit % 8)
		}
	}
}

func (s *summary) has(word []byte) bool {
	for _, bit := range bitsOf(word) {
		if s.bits[bit/8]&(1<<(bit%8)) == 0 {
			return false
		}
	}
	return true
}

// summaries let snapshots with a pattern pass over most keys. The first such snapshot makes
// them, so a store that has none pays nothing. They take up to about 4 bytes for each key.
type summaries struct {
	mu sync.Mutex
	// all is only appended to or replaced, since readers keep it.
	all []*summary
}

// summarize returns summaries that reach near the end of the index.
func (s *Store) summarize() ([]*summary, error) {
	t := &s.summaries
	t.mu.Lock()
	defer t.mu.Unlock()
	// Most of them are of keys that have moved on since.
	if int64(len(t.all)) > 2*s.Stats().Keys/summaryKeys+16 {
		t.all = nil
	}
	from := int64(1)
	if len(t.all) > 0 {
		from = t.all[len(t.all)-1].to
	}
	r := s.beginSnapshot(from, Selection{})
	defer r.Close()
	if r.snapshotEnd-from < minSummarized {
		return t.all, nil
	}
	for r.Offset() < r.snapshotEnd {
		next := &summary{to: r.snapshotEnd}
		for range summaryKeys {
			e, err := r.NextBefore(r.snapshotEnd)
			if err != nil {
				return nil, err
			}
			if e == nil {
				next.to = r.snapshotEnd
				break
			}
			next.to = e.Offset + 1
			next.add(e.Key)
		}
		t.all = append(t.all, next)
		if next.to == r.snapshotEnd {
			break
		}
	}
	return slices.Clip(t.all), nil
}

// passUnwanted moves past one summary's range if no key in it can match, and reports whether it did.
func (r *Reader) passUnwanted() bool {
	ahead := r.summaries
	r.summaries = ahead[sort.Search(len(ahead), func(i int) bool { return ahead[i].to > r.offset }):]
	if len(r.summaries) == 0 {
		return false
	}
	next := r.summaries[0]
	if r.words.MayMatch(next.has) {
		r.wantedTo = next.to
		return false
	}
	r.closeSources()
	r.offset = next.to
	return true
}
