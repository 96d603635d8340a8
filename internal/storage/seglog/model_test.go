package seglog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// model drives a log at random, and predicts its answers from plain slices.
type model struct {
	*rig
	rng     *rand.Rand
	offsets []int64 // all that were written
	times   map[int64]int64
	readers []*Reader
}

func TestLogAgreesWithModel(t *testing.T) {
	inBothModes(t, func(t *testing.T, options Options) {
		for seed := range seedCount(10) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				rng := seeded(seed)
				options.CacheBytes, options.MaxOpenFiles = pick[int64](rng, 0, 1, 100<<10), pick(rng, 0, 1, 3)
				m := &model{rng: rng, times: map[int64]int64{}, rig: openRig(t, options, LogOptions{
					SegmentBytes: pick[int64](rng, 0, 3000, 40<<10, 300<<10),
					Retention:    pick(rng, Retention{}, Retention{MaxRecords: 300}, Retention{MaxBytes: 200 << 10}),
				})}
				for range 150 {
					m.step()
				}
				m.wantAll()
				must(t, m.Verify(nil))
				m.wantNoDamage()
			})
		}
	})
}

func (m *model) step() {
	switch choice := m.rng.IntN(100); {
	case choice < 35:
		m.append()
	case choice < 70:
		m.readSome()
	case choice < 93:
		m.seek()
	case choice < 96:
		must(m.t, m.SkipTo(m.Stats().Next+m.rng.Int64N(50)))
	case choice < 97:
		held := len(m.kept(0))
		purged, err := m.Purge()
		must(m.t, err)
		wantEqual(m.t, "purged", purged, int64(held))
	default:
		before := m.Stats()
		m.reopen()
		m.readers = nil
		wantEqual(m.t, "stats after a restart", m.Stats(), before)
	}
}

// kept returns the offsets that the log should hold, from the given one on.
func (m *model) kept(from int64) []int64 {
	i, _ := slices.BinarySearch(m.offsets, max(from, m.Stats().Start))
	return m.offsets[i:]
}

func (m *model) append() {
	m.wall.Add(pick[int64](m.rng, 0, 1, 1, 500, 500, -700))
	m.stamp.Add(1)
	var records []Record
	for range 1 + m.rng.IntN(3) {
		run := m.records(1+m.rng.IntN(12), pick(m.rng, 0, 16, 16, 200, 200, 3000))
		if m.rng.IntN(25) == 0 {
			run = m.records(1, pick(m.rng, 60<<10, 70<<10, 270<<10))
		}
		field := func() []byte { return []byte(pick(m.rng, "", "a", "b", "a,b")) }
		exchange, key, header := field(), field(), field()
		for i := range run {
			run[i].Exchange, run[i].Key, run[i].Header = exchange, key, header
		}
		records = append(records, run...)
	}
	first := m.Stats().Next
	m.put(records...)
	for i := range int64(len(records)) {
		m.offsets, m.times[first+i] = append(m.offsets, first+i), m.wall.Load()
	}
	wantEqual(m.t, "next offset", m.Stats().Next, first+int64(len(records)))
}

func (m *model) readSome() {
	if len(m.readers) < 4 {
		m.readers = append(m.readers, m.NewReader(m.rng.Int64N(m.Stats().Next+1), nil))
	}
	reader := pick(m.rng, m.readers...)
	// A reader that holds a chunk goes on with it, though retention has passed.
	if reader.Offset() < m.Stats().Start || m.rng.IntN(2) == 0 {
		reader.Release()
	}
	want, limit := m.kept(reader.Offset()), 1+m.rng.IntN(40)
	wantOffsets(m.t, m.read(reader, limit), want[:min(limit, len(want))])
}

func (m *model) seek() {
	kept, stats := m.kept(0), m.Stats()
	n := m.rng.IntN(len(kept) + 3)
	got, err := m.Last(int64(n))
	must(m.t, err)
	wantEqual(m.t, fmt.Sprint("records from Last ", n), len(m.kept(got)), min(n, len(kept)))

	millis, want := m.wall.Load()+1, stats.Next
	if len(kept) > 0 {
		millis = m.times[pick(m.rng, kept...)] + m.rng.Int64N(3) - 1
	}
	if i := slices.IndexFunc(kept, func(offset int64) bool { return m.times[offset] >= millis }); i >= 0 {
		want = kept[i]
	}
	got, err = m.AtTime(millis)
	must(m.t, err)
	wantEqual(m.t, "AtTime", got, want)

	reader := m.NewReader(got, nil)
	defer reader.Close()
	entry, err := next(reader)
	must(m.t, err)
	if want < stats.Next {
		wantEqual(m.t, "time of the entry", entry.Time, m.times[want])
	}
}
