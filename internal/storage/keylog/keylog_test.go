package keylog

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"unsafe"
)

func TestTheIndexActsAsAMapAndItsMemoryFollowsTheKeys(t *testing.T) {
	x, model, rng := index{budget: new(Budget)}, map[hash]place{}, rand.New(rand.NewPCG(1, 0))
	for _, phase := range []struct{ endsInTen, mostBytesEach int }{{0, 21}, {5, 34}, {9, 36}} {
		for range 200_000 {
			h, p := hashOf(strconv.AppendInt(nil, rng.Int64N(50_000), 10)), placeOf(1+rng.Int64N(1<<53), rng.Int64N(1<<30))
			old := x.get(h)
			if old != model[h] {
				t.Fatalf("got %x, want %x", old, model[h])
			}
			if rng.IntN(10) >= phase.endsInTen {
				x.set(h, old, p)
				model[h] = p
			} else if old != 0 {
				x.set(h, old, 0)
				delete(model, h)
			}
		}
		var slots int
		for _, s := range x.shards {
			slots += len(s.slots)
		}
		if bytes := slots * int(unsafe.Sizeof(slot{})); x.budget.Keys() != int64(len(model)) || bytes > phase.mostBytesEach*len(model) {
			t.Errorf("%d keys count as %d, and take %d bytes", len(model), x.budget.Keys(), bytes)
		}
	}
}

func TestAPlaceRoundsItsSizeUpALittle(t *testing.T) {
	for size := int64(overheadBytes); size < 1<<31; size += 1 + size/100 {
		if p := placeOf(1<<54-1, size); p.offset() != 1<<54-1 || p.size() < size || p.size() > size+size/8 {
			t.Fatalf("%d bytes are kept as %d, at %d", size, p.size(), p.offset())
		}
	}
}

func TestLaterSpansOverrideEarlierOnes(t *testing.T) {
	const offsets = 60
	var table spans
	var model [offsets + 10]int64
	rng := rand.New(rand.NewPCG(1, 0))
	for position := int64(1); position < 5000; position++ {
		from := 1 + rng.Int64N(offsets)
		to, owner := from+1+rng.Int64N(8), position
		if rng.IntN(4) == 0 {
			table.uncover(from, to)
			owner = 0
		} else {
			table.cover(span{from: from, to: to, first: position, next: position + 1, bytes: spanBytes / 3})
		}
		for offset := from; offset < to; offset++ {
			model[offset] = owner
		}
		for offset, want := range model {
			at := table.after(int64(offset))
			covered := at < len(table) && table[at].from <= int64(offset)
			if covered != (want > 0) || covered && (want < table[at].first || want >= table[at].next) || (table.firstUncovered(int64(offset)) > int64(offset)) != covered {
				t.Fatalf("offset %d has its copy at %d, and the spans are %v", offset, want, table)
			}
		}
	}
}

func FuzzPrefix(f *testing.F) {
	f.Add(append((&prefix{kindCopy, 5, 9, -3, 1 << 40}).append(nil), "amq.topic"...))
	f.Fuzz(func(t *testing.T, field []byte) {
		p, _, ok := parsePrefix(field)
		if !ok {
			return
		}
		if again, rest, _ := parsePrefix(p.append(nil)); again != p || len(rest) > 0 || p.from < 1 || p.to <= p.from {
			t.Errorf("%+v comes back as %+v", p, again)
		}
	})
}
