package seglog

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"runnel/internal/storage/vfs"
)

// harm is one way to spoil a file. It returns the range of bytes that it hit.
type harm struct {
	name  string
	apply func(r *rig, path string) (from, to int)
}

func harmsFor(size int, positions []int) []harm {
	edit := func(name string, from, to int, change func(data []byte) []byte) harm {
		return harm{fmt.Sprintf("%s %d to %d", name, from, to), func(r *rig, path string) (int, int) {
			r.overwrite(path, change(r.contents(path)))
			return from, to
		}}
	}
	zero := func(from, to int) harm {
		return edit("zeroed", from, to, func(data []byte) []byte { clear(data[from:to]); return data })
	}
	harms := []harm{zero(0, size), {"missing", func(r *rig, path string) (int, int) {
		must(r.t, r.disk.Remove(path))
		return 0, size
	}}}
	for _, at := range positions {
		harms = append(harms,
			zero(at, min(at+700, size)),
			edit("cut", at, size, func(data []byte) []byte { return data[:at] }),
			edit("flipped", at, at+1, func(data []byte) []byte { data[at] ^= 1 << (at % 8); return data }))
	}
	for from := 0; from < size; from += pageBytes {
		harms = append(harms, harm{fmt.Sprint("unreadable from ", from), func(r *rig, path string) (int, int) {
			must(r.t, r.disk.SetUnreadable(path, int64(from), int64(from+pageBytes)))
			return from, min(from+pageBytes, size)
		}})
	}
	return harms
}

// placed is where a batch was written.
type placed struct {
	path        string
	from, to    int
	first, next int64
}

// sample is a log of three segments, after one that retention has dropped.
type sample struct {
	*rig
	batches []placed
}

func newSample(t *testing.T) *sample {
	s := &sample{rig: openRig(t, Options{}, LogOptions{SegmentBytes: 10_000})}
	s.fill(1, 2, 10)
	_, err := s.Purge()
	must(t, err)
	clear(s.written)
	for range 17 {
		receipt, err := s.tryAppend(s.records(3, 500))
		must(t, err)
		must(t, receipt.Commit.Wait())
		b := placed{s.active.path(), segmentHeaderBytes, int(s.active.size), receipt.First, receipt.First + int64(receipt.Count)}
		if n := len(s.batches); n > 0 && s.batches[n-1].path == b.path {
			b.from = s.batches[n-1].to
		}
		s.batches = append(s.batches, b)
	}
	wantEqual(t, "segments", s.Stats().Segments, 3)
	return s
}

// positions returns places worth harming in a file: edges, and some at random.
func (s *sample) positions(file string, data []byte) []int {
	used := len(bytes.TrimRight(data, "\x00"))
	if path.Base(file) == manifestName {
		used-- // the seal belongs to the spare room, where damage looks torn
	}
	positions := []int{0, 9, used - 1}
	for _, b := range s.batches {
		if b.path == file && (b.from == segmentHeaderBytes || b.to+frameBytes >= used) {
			positions = append(positions, b.from, b.from+frameBytes, b.to-1)
		}
	}
	rng := seeded(len(data))
	for range seedCount(2) {
		positions = append(positions, rng.IntN(used))
	}
	return positions
}

// injury is a harm done to one file of the sample.
type injury struct {
	*rig
	file string
	// spoiled is the file afterwards, and lost the offsets whose batches were hit.
	spoiled []byte
	lost    []int64
	// highest is the last offset that was in use.
	highest int64
}

func (s *sample) injure(r *rig, file string, h harm) *injury {
	before := r.contents(file)
	from, to := h.apply(r, file)
	i := &injury{rig: r, file: file, highest: s.batches[len(s.batches)-1].next - 1}
	i.spoiled, _ = vfs.ReadFile(r.disk, file, 1<<20)
	for _, b := range s.batches {
		intact := len(i.spoiled) >= b.to && len(before) >= b.to && bytes.Equal(i.spoiled[b.from:b.to], before[b.from:b.to])
		if b.path == file && b.from < to && b.to > from && !intact {
			for offset := b.first; offset < b.next; offset++ {
				i.lost = append(i.lost, offset)
				delete(r.written, offset)
			}
		}
	}
	return i
}

// wantReported checks that reports name the file, and each lost offset once.
func (i *injury) wantReported(reports []Damage, mayLookTorn bool) {
	i.t.Helper()
	var offsets []int64
	for _, d := range reports {
		if d.Path != i.file || d.Torn && !mayLookTorn {
			i.t.Fatalf("reported %v", reports)
		}
		next := d.NextOffset
		if d.FirstOffset > 0 && next == 0 {
			next = i.highest + 1
		}
		for offset := d.FirstOffset; offset < next; offset++ {
			offsets = append(offsets, offset)
		}
	}
	slices.Sort(offsets)
	wantOffsets(i.t, offsets, i.lost)
}

func (i *injury) wantKeptAside(reports []Damage) {
	i.t.Helper()
	for _, d := range reports {
		to := min(d.To, int64(len(i.spoiled)))
		if to > d.From && (d.Copy == "" || !bytes.Equal(i.contents(d.Copy), i.spoiled[d.From:to])) {
			i.t.Fatalf("the bad bytes were not kept: %v", d)
		}
	}
}

// wantToCarryOn checks that a repaired log takes records, and has nothing more to report.
func (i *injury) wantToCarryOn() {
	i.t.Helper()
	i.wantAll()
	if first := i.put(i.records(1, 8)...).First; first <= i.highest {
		i.t.Fatalf("offset %d is used again", first)
	}
	must(i.t, i.Verify(nil))
	i.reopen()
	must(i.t, i.Verify(nil))
	wantOffsets(i.t, i.readFrom(1), i.offsetsFrom(1))
	i.wantNoDamage()
}

// eachHarm runs check for every harm to every file but the middle segment's.
func (s *sample) eachHarm(t *testing.T, check func(r *rig, file string, h harm)) {
	for _, file := range s.files("") {
		if strings.HasPrefix(file, strings.TrimSuffix(s.batches[9].path, segmentSuffix)) {
			continue
		}
		data := s.contents(file)
		for _, h := range harmsFor(len(data), s.positions(file, data)) {
			t.Run(strings.TrimLeft(path.Base(file), "0")+" "+h.name, func(t *testing.T) {
				r := s.killed()
				r.t = t
				defer r.stop()
				check(r, file, h)
			})
		}
	}
}

func TestDamageToAStoppedLog(t *testing.T) {
	for name, clean := range map[string]bool{"after a clean stop": true, "after a kill": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSample(t)
			if clean {
				must(t, s.tryClose())
			}
			s.eachHarm(t, func(r *rig, file string, h harm) {
				before := r.contents(file)
				i := s.injure(r, file, h)
				// Losing only the zeros after the end mark is no damage.
				harmless := !clean && len(i.lost) == 0 && file == s.batches[16].path && !strings.HasPrefix(h.name, "flipped")
				harmless = harmless || bytes.Equal(before, i.spoiled)
				// A full disk leaves the same.
				harmless = harmless || strings.HasSuffix(file, indexSuffix) && len(i.spoiled) == 0

				check := r.readOnly()
				r.wantNoChange(func() {
					defer check.open().stop()
					must(r.t, check.Verify(nil))
					check.wantAll()
				})
				reports := check.takeDamage()
				if len(reports) == 0 && !harmless {
					r.t.Fatal("nothing was reported")
				}
				i.wantReported(reports, !clean)

				must(r.t, r.open().Verify(nil))
				repaired := r.takeDamage()
				wantEqual(r.t, "reports of the repair", len(repaired), len(reports))
				i.wantReported(repaired, !clean)
				i.wantKeptAside(repaired)
				i.wantToCarryOn()
			})
		})
	}
}

func TestDamageWhileOpen(t *testing.T) {
	t.Parallel()
	s := newSample(t)
	must(t, s.tryClose())
	s.eachHarm(t, func(r *rig, file string, h harm) {
		r.open()
		i := s.injure(r, file, h)
		wantOffsets(r.t, r.readFrom(1), r.offsetsFrom(1))
		// A reader does not need the manifest, nor the newest segment's header.
		r.reopen()
		must(r.t, r.Verify(nil))
		reports := r.takeDamage()
		i.wantReported(reports, false)
		i.wantKeptAside(reports)
		i.wantToCarryOn()
	})
}

func TestCrashWhileRepairingReusesNoOffset(t *testing.T) {
	s := newSample(t)
	last := s.batches[16]
	r := s.killed()
	r.overwrite(last.path, r.contents(last.path)[:last.from+5])
	crashes := crashesDuring(r, seeded(1), func() { r.open() })
	r.stop()
	for _, c := range crashes {
		after := r.on(c.disk)
		after.options.BootID = c.bootID
		if next := after.open().Stats().Next; next < last.next {
			t.Errorf("%s offset %d is used again", c.where, next)
		}
		after.stop()
	}
}

func TestDamageBesideOlderDamageReportsOnlyWhatIsNew(t *testing.T) {
	s := newSample(t)
	for _, b := range []placed{s.batches[2], s.batches[3], s.batches[1]} {
		data := s.contents(b.path)
		data[b.to-1] ^= 1
		s.overwrite(b.path, data)
		must(t, s.Verify(nil))
		reports := s.takeDamage()
		wantEqual(t, "reports", len(reports), 1)
		wantEqual(t, "lost offsets", [2]int64{reports[0].FirstOffset, reports[0].NextOffset}, [2]int64{b.first, b.next})
	}
}

func TestDamagedLargeBodyIsNeverReturned(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.put(slices.Concat(r.records(1, 10), r.records(1, 1<<20), r.records(1, 10))...)
	data := r.contents(r.active.path())
	data[900<<10] ^= 1
	r.overwrite(r.active.path(), data)
	wantOffsets(t, r.readFrom(1), []int64{1, 3})
	wantEqual(t, "reports", len(r.takeDamage()), 1)
}

func TestBodyThatHoldsBatchesCannotPassForThem(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(3, 1, 10)
	file := r.active.path()
	from := r.active.size
	r.put(Record{Body: r.contents(file)})
	r.fill(1, 1, 10)
	must(t, r.tryClose())
	data := r.contents(file)
	data[from] ^= 1
	r.overwrite(file, data)
	wantOffsets(t, r.open().readFrom(1), []int64{1, 2, 3, 5})
}

func TestEmptiedLogKeepsItsOffsetsWithoutTheManifest(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	must(t, r.SkipTo(10*reservedOffsets))
	r.fill(1, 3, 10)
	_, err := r.Purge()
	must(t, err)
	must(t, r.tryClose())
	must(t, r.disk.Remove(path.Join(logDir, manifestName)))
	if first, used := r.open().Stats().Next, slices.Max(slices.Collect(maps.Keys(r.written))); first <= used {
		t.Errorf("offset %d is used again", first)
	}
}

func TestHeaderAndManifestTogetherCostOneSegment(t *testing.T) {
	s := newSample(t)
	must(t, s.tryClose())
	file := s.batches[0].path
	data := s.contents(file)
	data[20] ^= 1
	s.overwrite(file, data)
	must(t, s.disk.Remove(path.Join(logDir, manifestName)))
	survivor := slices.IndexFunc(s.batches, func(b placed) bool { return b.path != file })
	wantOffsets(t, s.open().readFrom(1), s.offsetsFrom(s.batches[survivor].first))
	reports := s.takeDamage()
	wantEqual(t, "reports", len(reports), 2)
	wantEqual(t, "copy", string(s.contents(reports[0].Copy)), string(data))
}

func TestDamageDescribesItself(t *testing.T) {
	for want, damage := range map[string]Damage{
		"f: bytes 5 to 8: bad; offsets 3 to 6 are lost": {From: 5, To: 9, FirstOffset: 3, NextOffset: 7},
		"f: bad; offsets from 3 may be lost":            {FirstOffset: 3},
		"f: bad; no message is lost":                    {},
		"f: bad":                                        {FirstOffset: 3, Torn: true},
	} {
		damage.Path, damage.Cause = "f", "bad"
		wantEqual(t, "text", damage.String(), want)
	}
}
