package keylog

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"sync"
	"sync/atomic"
)

// Budget is what the stores of one process share. The zero value is ready for use.
type Budget struct {
	keys atomic.Int64
	// loading is held while a body that is too large for a reader is in memory.
	loading sync.Mutex
}

// Keys returns how many all the stores have.
func (b *Budget) Keys() int64 { return b.keys.Load() }

// shardCount keeps the growth of the index from needing its memory twice.
const shardCount = 64

// hash stands for a key. With its 70 bits, and seeds that no client knows, two of a
// million keys share one in less than one start in two billion.
type hash struct {
	tag   uint64
	shard uint8
}

var tagSeed, shardSeed = maphash.MakeSeed(), maphash.MakeSeed()

func hashOf(key []byte) hash {
	return hash{maphash.Bytes(tagSeed, key), uint8(maphash.Bytes(shardSeed, key) % shardCount)}
}

// place is a record's offset, above its size as a small floating-point number. Zero is no record.
type place uint64

const (
	sizeBits, mantissaBits = 10, 5
	// admitted is the place of a key whose first record is not visible yet.
	admitted place = 1 << mantissaBits
)

// placeOf rounds the size up, by at most an eighth.
func placeOf(offset, size int64) place {
	exponent := max(bits.Len64(uint64(size))-(mantissaBits-1), 0)
	mantissa := (size + 1<<exponent - 1) >> exponent
	return place(offset)<<sizeBits | place(exponent)<<mantissaBits | place(mantissa)
}

func (p place) offset() int64 { return int64(p >> sizeBits) }

func (p place) size() int64 {
	return int64(p%(1<<mantissaBits)) << (p % (1 << sizeBits) >> mantissaBits)
}

type slot struct {
	tag   uint64
	place place
}

// shard is a hash table with linear probing. Go's map would take up to twice the
// memory, and never gives any back.
type shard struct {
	slots []slot
	count int
}

func (s *shard) home(tag uint64) int {
	at, _ := bits.Mul64(tag, uint64(len(s.slots)))
	return int(at)
}

func (s *shard) after(at int) int {
	if at+1 == len(s.slots) {
		return 0
	}
	return at + 1
}

// find returns the slot of a tag, or the empty one where it belongs.
func (s *shard) find(tag uint64) int {
	at := s.home(tag)
	for s.slots[at].place != 0 && s.slots[at].tag != tag {
		at = s.after(at)
	}
	return at
}

// resize leaves a little over a fifth of the slots empty.
func (s *shard) resize() {
	old := s.slots
	s.slots = make([]slot, s.count*9/7+4)
	for _, moved := range old {
		if moved.place != 0 {
			s.slots[s.find(moved.tag)] = moved
		}
	}
}

func (s *shard) remove(hole int) {
	for at := s.after(hole); s.slots[at].place != 0; at = s.after(at) {
		home, size := s.home(s.slots[at].tag), len(s.slots)
		if (at-home+size)%size >= (at-hole+size)%size {
			s.slots[hole], hole = s.slots[at], at
		}
	}
	s.slots[hole] = slot{}
	s.count--
	if len(s.slots) > s.count*2+8 {
		s.resize()
	}
}

// index has the place of each key's newest record.
type index struct {
	shards [shardCount]shard
	budget *Budget
	// keys includes those that are only admitted. bytes is the sum of the records' sizes.
	keys, admitted, bytes int64
}

func (x *index) get(h hash) place {
	s := &x.shards[h.shard]
	if s.count == 0 {
		return 0
	}
	return s.slots[s.find(h.tag)].place
}

// set changes a key's place from old, which get has returned. Zero removes the key.
func (x *index) set(h hash, old, p place) {
	s := &x.shards[h.shard]
	x.bytes += p.size() - old.size()
	if old == admitted {
		x.admitted--
	}
	if p == admitted {
		x.admitted++
	}
	switch {
	case p == 0:
		s.remove(s.find(h.tag))
		x.count(-1)
		return
	case old == 0:
		s.count++
		if s.count*8 > len(s.slots)*7 {
			s.resize()
		}
		x.count(1)
	}
	s.slots[s.find(h.tag)] = slot{h.tag, p}
}

func (x *index) count(change int64) {
	x.keys += change
	x.budget.keys.Add(change)
}

// all yields in no order. The index must not change meanwhile.
func (x *index) all() iter.Seq2[hash, place] {
	return func(yield func(hash, place) bool) {
		for i := range x.shards {
			for _, s := range x.shards[i].slots {
				if s.place != 0 && !yield(hash{s.tag, uint8(i)}, s.place) {
					return
				}
			}
		}
	}
}

func (x *index) clear() {
	x.count(-x.keys)
	*x = index{budget: x.budget}
}
