package faults

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

// injury is something that bad flash does to one file.
type injury struct {
	name string
	// readable is what can be read afterwards: nil if the file is missing.
	readable []byte
	// If badTo is not zero, the bytes stay, but reading these gives an error.
	badFrom, badTo int
}

// pageBytes is how much Linux refuses to read when one sector is bad.
const pageBytes = 4 << 10

// injuriesTo aims at the first used bytes of a file.
func injuriesTo(contents []byte, used int) []injury {
	zeroed := func(from, to int) []byte {
		changed := bytes.Clone(contents)
		clear(changed[from:min(to, len(changed))])
		return changed
	}
	sector := used / 2 / vfs.SectorBytes * vfs.SectorBytes
	all := []injury{
		{name: "missing"},
		{name: "zeroed", readable: zeroed(0, used)},
		{name: "unreadable", readable: zeroed(0, used), badTo: len(contents)},
	}
	if used > vfs.SectorBytes {
		all = append(all, injury{name: "a sector zeroed", readable: zeroed(sector, sector+vfs.SectorBytes)})
	}
	for page := 0; page < used && used > pageBytes; page += pageBytes {
		end := page + pageBytes
		all = append(all, injury{name: fmt.Sprint("unreadable from ", page), readable: zeroed(page, end), badFrom: page, badTo: end})
	}
	for _, size := range [...]int{0, 10, used / 2, used - 20, used - 1} {
		all = append(all, injury{name: fmt.Sprint("cut to ", size), readable: contents[:size]})
	}
	for _, at := range [...]int{0, 19, used / 3, used * 2 / 3, used - 15} {
		flipped := bytes.Clone(contents)
		flipped[at] ^= 1 << (at % 8)
		all = append(all, injury{name: fmt.Sprint("bit flipped at ", at), readable: flipped})
	}
	return all
}

func (r *rig) inflict(name string, hurt injury) {
	r.t.Helper()
	switch {
	case hurt.badTo > 0:
		r.must(r.disk.SetUnreadable(name, int64(hurt.badFrom), int64(hurt.badTo)))
	case hurt.readable == nil:
		r.must(r.disk.Remove(name))
	default:
		r.writeFile(name, hurt.readable)
	}
}

func TestDamageToAnyFileCostsOnlyWhatWasHit(t *testing.T) {
	for _, how := range endings {
		t.Run(how.name, func(t *testing.T) {
			t.Parallel()
			s, cases := sharedSample(t, how), 0
			for _, name := range s.files.paths() {
				if s.owner(name) == sampleQueues[1].name {
					continue // its files are of the same kinds as the first queue's
				}
				for _, hurt := range injuriesTo(s.files[name], s.usedBytes(name)) {
					cases++
					runInBubble(t, strings.TrimLeft(path.Base(name), "0")+" "+hurt.name, func(t *testing.T) {
						c := damageCase{rig: s.rig(t), sample: s, path: name, hurt: hurt, clean: how.name == cleanStop.name}
						c.run()
					})
				}
			}
			t.Logf("examined %d injuries", cases)
		})
	}
}

// damageCase is one injury to one file of a sample.
type damageCase struct {
	*rig
	sample *sample
	path   string
	hurt   injury
	clean  bool
}

func (c *damageCase) run() {
	c.inflict(c.path, c.hurt)
	changed := maps.Clone(c.sample.files)
	changed[c.path] = c.hurt.readable
	c.wantCheckToReport()

	c.boot()
	kept := map[string][]int{}
	for _, spec := range sampleQueues {
		kept[spec.name] = c.sample.spared(spec.name, changed)
		c.wantOnlyTheHitLost(spec.name, kept[spec.name])
	}
	c.wantLogToReport()
	c.wantBadBytesKept()
	for _, spec := range sampleQueues {
		kept[spec.name] = c.wantQueueToGoOn(spec.name, kept[spec.name])
	}
	if _, exists := c.node.count("deleted"); exists {
		c.t.Error("a deleted queue is back")
	}

	c.restart()
	for name, ids := range kept {
		c.wantHeld(name, ids)
	}
}

// mayPassAsTorn reports whether the injury may look like what a crash leaves: it
// can be in the last write to a file that is appended to.
func (c *damageCase) mayPassAsTorn() bool {
	switch path.Base(c.path) {
	case "definitions.a", "definitions.b", "clock":
		return true
	case "manifest":
		return !c.clean
	}
	return !c.clean && c.path == c.sample.newestSegment(path.Dir(c.path))
}

// mayGoUnnoticed is true of the files whose torn end is no news, if their start
// is whole, and of those that a sound folder can be without.
func (c *damageCase) mayGoUnnoticed() bool {
	const headerAndSnapshotBytes = 40
	original := c.sample.files[c.path]
	switch base := path.Base(c.path); {
	case path.Ext(base) == ".idx": // a full disk leaves it missing or empty
		return len(c.hurt.readable) == 0
	case c.hurt.readable == nil:
		return base == "clock" || base == "bookmarks"
	case c.sample.owner(c.path) == "" && c.mayPassAsTorn():
		return bytes.HasPrefix(c.hurt.readable, original[:headerAndSnapshotBytes])
	}
	return false
}

func (c *damageCase) wantCheckToReport() {
	c.disk.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() {
			c.t.Errorf("the check does a %s of %s", op.Kind, op.Path)
		}
		return nil
	})
	found, err := c.check()
	c.must(err)
	c.disk.SetHook(nil)
	lines := found.problems
	if c.mayPassAsTorn() {
		lines = append(lines, found.notes...)
	}
	if !c.mayGoUnnoticed() && !strings.Contains(strings.Join(lines, "\n"), c.path) {
		c.t.Errorf("the check does not report the file: %+v", found)
	}
}

// reports returns the log's lines about the injured file.
func (c *damageCase) reports() []logLine {
	lines := c.node.log.damage()
	if c.mayPassAsTorn() {
		lines = append(lines, c.node.log.tornWrites()...)
	}
	return slices.DeleteFunc(lines, func(line logLine) bool { return !strings.Contains(line["detail"], c.path) })
}

func (c *damageCase) wantLogToReport() {
	if !c.mayGoUnnoticed() && len(c.reports()) == 0 {
		c.t.Errorf("the log does not report the file: %v", c.node.log.damage())
	}
	for _, line := range c.node.log.damage() {
		if line["stream"]+line["queue"] != c.sample.owner(c.path) {
			c.t.Errorf("the log blames the wrong queue: %v", line)
		}
	}
}

func (c *damageCase) wantOnlyTheHitLost(queue string, spared []int) {
	got := c.wantHeld(queue, spared)
	for _, before := range c.sample.held[queue] {
		switch {
		case slices.Contains(got, before):
		case slices.Contains(spared, before.id):
			c.t.Errorf("message %d has left offset %d", before.id, before.offset)
		case !slices.ContainsFunc(c.reports(), func(line logLine) bool { return line.admitsLoss(before.offset) }):
			c.t.Errorf("the log does not say that offset %d is lost: %v", before.offset, c.reports())
		}
	}
}

// admitsLoss counts a torn write too, whose offsets recovery cannot know to have been used.
func (line logLine) admitsLoss(offset int64) bool {
	first, err := strconv.ParseInt(line["first_lost_offset"], 10, 64)
	if err != nil {
		return line["msg"] == tornMessage
	}
	last, err := strconv.ParseInt(line["last_lost_offset"], 10, 64)
	return first <= offset && (err != nil || offset <= last)
}

// wantBadBytesKept looks for what is left of each batch that was hit, and for
// any other file that has a bit flipped.
func (c *damageCase) wantBadBytesKept() {
	aside := path.Join(path.Dir(c.path), vfs.DamagedDir)
	copies, _ := readFiles(c.disk, aside) // there is no folder until something is kept
	wantKept := func(bad []byte) {
		bad = bytes.Trim(bad, "\x00")
		if len(bad) > 0 && !slices.ContainsFunc(copies.paths(), func(name string) bool { return bytes.Contains(copies[name], bad) }) {
			c.t.Errorf("%d bad bytes are not in %s: %q", len(bad), aside, copies.paths())
		}
	}
	left := c.hurt.readable
	for _, place := range c.sample.batches {
		if place.path == c.path && len(left) > place.from {
			if now := left[place.from:min(place.to, len(left))]; !bytes.Equal(now, c.sample.files[c.path][place.from:place.to]) {
				wantKept(now)
			}
		}
	}
	// The clock holds nothing that a person could rescue.
	if strings.HasPrefix(c.hurt.name, "bit") && path.Ext(c.path) != ".seg" && c.path != clockPath &&
		slices.ContainsFunc(c.reports(), func(line logLine) bool { return line["msg"] == damageMessage }) {
		wantKept(left)
	}
}

// wantQueueToGoOn publishes a message, and returns what the queue then holds.
func (c *damageCase) wantQueueToGoOn(queue string, held []int) []int {
	before := c.sample.held[queue]
	held = append(held, c.publish(queue, 1, 50)...)
	now := c.wantHeld(queue, held)
	if offset, seen := now[len(now)-1].offset, before[len(before)-1].offset; offset <= seen {
		c.t.Errorf("a new message has offset %d, though a consumer has seen %d", offset, seen)
	}
	firstOwed, _ := slices.BinarySearch(held, before[sampleAcknowledged].id)
	owed := held[firstOwed:]
	if c.sample.owner(c.path) != queue || path.Base(c.path) != "bookmarks" {
		c.wantDelivered(resuming(queue, sampleTag), owed)
	} else if got := idsOf(c.read(subscription{queue: queue, tag: sampleTag})); len(got) < len(owed) || !slices.Equal(got, held[len(held)-len(got):]) {
		c.t.Errorf("with its bookmark hit, the tag got %v, and is owed %v", got, owed)
	}
	return held
}

func TestQueuesWithoutDefinitionsAreMovedAside(t *testing.T) {
	s := sharedSample(t, cleanStop)
	for _, hurt := range []injury{{name: "missing"}, {name: "zeroed", readable: make([]byte, 4096)}, {name: "emptied", readable: []byte{}}} {
		runInBubble(t, hurt.name, func(t *testing.T) {
			r := s.rig(t)
			r.inflict(dataDir+"/definitions.a", hurt)
			r.inflict(dataDir+"/definitions.b", hurt)
			found, err := r.check()
			r.must(err)
			if orphans := strings.Count(strings.Join(found.problems, "\n"), "no definition names"); orphans != len(sampleQueues) {
				t.Errorf("the check finds %d folders without a definition: %q", orphans, found.problems)
			}
			r.boot()
			if len(r.node.log.damage()) < len(sampleQueues) {
				t.Errorf("the log says only %v", r.node.log.damage())
			}
			for _, spec := range sampleQueues {
				r.must(r.node.declare(spec))
				r.wantHeld(spec.name, r.publish(spec.name, 2, 50))
			}
			r.crash(powerCut)
			r.boot()
			now := r.files()
			for name, contents := range s.files {
				aside := strings.Replace(name, "/queues/", "/damaged/queue-", 1)
				// The power cut may bring back the spare room at a segment's end.
				if aside != name && !bytes.HasPrefix(now[aside], contents) {
					t.Errorf("%s is not kept as %s", name, aside)
				}
			}
		})
	}
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r := newSample(t, how).rig(t)
			r.writeFile(dataDir+"/FORMAT", []byte(strings.Repeat("runnel data format 3\n", 2)))
			r.disk.SetHook(func(op memfs.Op) error {
				// Syncing the parent folder alters nothing in this one.
				if op.Kind.Changes() && strings.HasPrefix(op.Path, dataDir) {
					t.Errorf("%s of %s", op.Kind, op.Path)
				}
				return nil
			})
			if _, err := r.start(); !errors.Is(err, errNewerFormat) {
				t.Errorf("the start gives %v", err)
			}
			if _, err := r.check(); !errors.Is(err, errNewerFormat) {
				t.Errorf("the check gives %v", err)
			}
		})
	}
}
