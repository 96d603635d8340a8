package faults

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/internal/clock/clocktest"
	"runnel/internal/config"
	"runnel/internal/vfs"
)

// Once format 1 is released the fixture must never be written again.
var update = flag.Bool("update", false, "write "+fixtureDir+" anew")

const (
	fixtureDir = "testdata/format-1"
	// gapEnd is where "events" goes on after its power cut.
	gapEnd = 1<<20 + 25
)

var fixtureQueues = []queueSpec{
	{name: "events", segmentBytes: 2 << 10},
	{name: "newest five", segmentBytes: 1 << 10, maxLength: 5},
	{name: "newest 2 KiB", segmentBytes: 1 << 10, maxBytes: 2 << 10},
	{name: "last hour", maxAge: time.Hour},
	{name: "purged/ö"},
	{name: "unused"},
}

// writeFixture runs in memory, since only there can it cut the power.
func writeFixture(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncInterval), fixtureQueues...)
	for range 10 {
		r.publish("events", 3, 200)
	}
	r.crash(kill)
	r.config.Storage.Sync = config.SyncAlways
	r.boot()
	r.publish("events", 5, 200)
	r.publish("events", 1, 70<<10)
	r.publish("events", 2, 200)
	r.acknowledge("events", "before the gap", 12)
	r.acknowledge("events", "after the gap", 33)
	for _, name := range [...]string{"newest five", "newest 2 KiB"} {
		r.publish(name, 12, 300)
	}
	r.publish("last hour", 3, 50)
	r.publish("purged/ö", 4, 50)
	r.must(r.node.purge("purged/ö"))
	r.must(r.node.declare(queueSpec{name: "deleted"}))
	r.publish("deleted", 2, 50)
	r.must(r.node.delete("deleted"))
	r.pass(10 * time.Minute)
	writeClassicFixture(r)
	r.stop()

	r.must(os.RemoveAll(fixtureDir))
	for name, contents := range r.files() {
		target := filepath.Join(fixtureDir, strings.TrimPrefix(name, dataDir))
		r.must(os.MkdirAll(filepath.Dir(target), 0o755))
		r.must(os.WriteFile(target, contents, 0o644))
	}
}

func TestFormat1FolderStillOpens(t *testing.T) {
	if *update {
		writeFixture(t)
	}
	r := newRig(t, &machine{clock: clocktest.New(), config: config.Default()})
	r.config.DataDir, r.config.Storage.Reserve, r.lastID = t.TempDir(), 0, 100
	r.must(os.CopyFS(r.config.DataDir, os.DirFS(fixtureDir)))
	// The fixture's broker ran for ten minutes, and its box was then off for twenty.
	r.clock.Reboot(30 * time.Minute)

	found, err := checkFolder(vfs.OS{}, r.clock, r.config.DataDir)
	if r.must(err); len(found.problems)+len(found.notes) > 0 {
		t.Errorf("the check finds %+v", found)
	}
	r.node, err = startNode(vfs.OS{}, r.clock, r.config)
	r.must(err)
	defer r.abandon()

	for _, spec := range fixtureQueues {
		if _, exists := r.node.count(spec.name); !exists {
			t.Fatalf("%s is missing", spec.name)
		}
		r.must(r.node.declare(spec)) // refused if an argument differs
	}
	if _, exists := r.node.count("deleted"); exists {
		t.Error("a deleted queue is back")
	}
	wantClassicFixture(r)
	wantFixtureEvents(r)
	wantFixtureRetention(r)
	if damage := r.node.log.damage(); len(damage) > 0 {
		t.Errorf("the log reports damage: %v", damage)
	}
}

// wantRun checks that deliveries have the offsets from first on, with no gap.
func wantRun(t testing.TB, deliveries []delivery, first int64) {
	t.Helper()
	for i, d := range deliveries {
		if want := first + int64(i); d.offset != want {
			t.Errorf("message %d has offset %d, want %d", d.id, d.offset, want)
		}
	}
}

func wantFixtureEvents(r *rig) {
	all := idRange(1, 38)
	got := r.wantHeld("events", all)
	wantRun(r.t, got[:30], 1)
	wantRun(r.t, got[30:], gapEnd)
	for i, value := range filterValues {
		if value != "" {
			matching := slices.DeleteFunc(slices.Clone(all), func(id int) bool { return id%len(filterValues) != i })
			r.wantDelivered(subscription{queue: "events", filter: value}, matching)
		}
	}
	r.wantDelivered(resuming("events", "before the gap"), all[12:])
	r.wantDelivered(resuming("events", "after the gap"), all[33:])
	r.wantDelivered(subscription{queue: "events", start: "last"}, all[36:])
	r.wantDelivered(subscription{queue: "events", start: "31m"}, all)
	r.wantDelivered(subscription{queue: "events", start: "29m"}, nil)
	wantRun(r.t, r.wantHeld("events", append(all, r.publish("events", 1, 50)...))[30:], gapEnd)
}

func wantFixtureRetention(r *rig) {
	wantRun(r.t, r.wantHeld("newest five", idRange(45, 50)), 7)
	wantRun(r.t, r.wantHeld("newest 2 KiB", idRange(57, 62)), 7)
	r.wantHeld("newest five", r.publish("newest five", 12, 300)[6:])
	wantRun(r.t, r.wantHeld("purged/ö", r.publish("purged/ö", 1, 50)), 5)
	wantRun(r.t, r.wantHeld("unused", r.publish("unused", 1, 50)), 1)
	r.pass(29 * time.Minute)
	wantRun(r.t, r.wantHeld("last hour", idRange(63, 65)), 1)
	r.pass(2 * time.Minute)
	r.wantHeld("last hour", nil)
}
