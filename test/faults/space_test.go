package faults

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
	"runnel/internal/storage/vfs"
)

const droppedMessage = "dropped messages that had not been read"

func (r *rig) packedSegments() []string {
	return slices.DeleteFunc(r.files().paths(), func(name string) bool { return path.Ext(name) != ".segz" })
}

// wantDroppedUnread checks the stream's counter, and the log.
func (r *rig) wantDroppedUnread(queue string, want int) {
	r.t.Helper()
	r.node.tick()
	r.node.tick()
	logged := 0
	for _, line := range r.node.log.saying(droppedMessage) {
		if count, _ := strconv.Atoi(line["dropped"]); line["stream"] == queue {
			logged += count
		}
	}
	if counted := r.queue(queue).Info().DroppedUnread; counted != int64(want) || logged != want {
		r.t.Errorf("%s: %d unread messages are counted and %d logged, want %d", queue, counted, logged, want)
	}
}

func TestUnreadMessagesThatRetentionDropsAreCountedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, spec := range []queueSpec{{name: "s", segmentBytes: 2 << 10, maxLength: 10}, {name: "s", maxAge: time.Minute}} {
			r := runningRig(t, newMachine(config.SyncAlways), spec)
			sent := len(r.publish("s", 8, 400))
			r.acknowledge("s", "ahead", 8)
			r.acknowledge("s", "behind", 3)
			r.node.tick()
			r.crash(powerCut) // leaves a gap, which must not count
			r.boot()
			sent += len(r.publish("s", 40, 400))
			r.pass(2 * time.Minute)
			held, _ := r.node.count("s")
			r.read(resuming("s", "behind"))
			r.wantDroppedUnread("s", sent-held-3)

			r.publish("s", 1, 400)
			before := r.queue("s").Info().DroppedUnread
			r.must(r.node.purge("s"))
			r.wantDroppedUnread("s", int(before))
		}
	})
}

func TestDropsCountAsUnreadOnlyIfSomeoneReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s", maxAge: time.Minute})
		r.publish("s", 5, 100)
		r.pass(2 * time.Minute)
		r.wantDroppedUnread("s", 0)

		r.publish("s", 5, 100)
		untracked, err := r.node.subscribe(subscription{queue: "s"})
		r.must(err)
		defer untracked.drop()
		_, err = untracked.read(2)
		r.must(err)
		r.pass(2 * time.Minute)
		r.wantDroppedUnread("s", 3)
	})
}

func TestAnUplinkPinsItsStreamFromTheStartUntilItIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.config.Forward = []config.Forward{
			{Name: "centre", VHost: "/", Queue: "pinned", KeepUnsent: true},
			{Name: "lossy", VHost: "/", Queue: "free"},
		}
		r := runningRig(t, m)
		for _, name := range []string{"pinned", "free"} {
			r.must(r.node.declare(queueSpec{name: name, segmentBytes: 1 << 10, maxLength: 1, maxAge: time.Minute}))
		}
		ids := r.publish("pinned", 20, 400)
		r.publish("free", 20, 400)
		r.stop()
		r.clock.Advance(time.Hour)
		r.boot()
		r.node.tick()
		r.wantHeld("pinned", ids)
		r.wantHeld("free", nil)

		r.node.broker.SetUplinks(nil)
		r.node.tick()
		r.wantHeld("pinned", nil)
	})
}

func TestTheBookmarkThatRetentionWaitsForIsNeverEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.config.Streams.MaxBookmarks = 2
		r := runningRig(t, m, queueSpec{name: "s", retainFor: "archive"})
		for _, tag := range []string{"archive", "a", "b"} {
			r.read(subscription{queue: "s", tag: tag})
		}
		if all := r.queue("s").Bookmarks(); len(all) != 2 || all[0].Name != "archive" || all[0].Awaited {
			t.Errorf("the bookmarks are %+v", all)
		}
	})
}

func TestAFullDiskBlocksOrDropsTheOldest(t *testing.T) {
	pinned := queueSpec{name: "pinned", segmentBytes: 32 << 10, maxLength: 1, retainFor: "absent"}
	older, tiny := queueSpec{name: "older", segmentBytes: 32 << 10}, queueSpec{name: "tiny"}
	for setting, limit := range spaceLimits {
		start := func(t *testing.T, whenFull string) *rig {
			m := newMachine(config.SyncAlways)
			m.config.Storage.WhenFull, m.config.Storage.CompressAfter = whenFull, 0
			limit(m)
			return runningRig(t, m, pinned, older, tiny, durableQueue)
		}
		flood := func(r *rig, queue string) (ids []int) {
			for range 200 {
				r.clock.Advance(time.Millisecond)
				ids = append(ids, r.publish(queue, 4, 2<<10)...)
				if reason, _ := r.node.alarm(); reason != "" {
					r.t.Fatalf("publishers are blocked: %s", reason)
				}
			}
			if used, _ := vfs.TreeSize(r.disk, dataDir); used < smallDiskBytes*2/3 || used > smallDiskBytes {
				r.t.Errorf("%d of %d bytes are used", used, smallDiskBytes)
			}
			held, _ := r.node.count(queue)
			r.wantDroppedUnread(queue, len(ids)-held)
			return ids[len(ids)-held:]
		}
		runInBubble(t, setting+"/block", func(t *testing.T) {
			r := start(t, config.WhenFullBlock)
			ids := r.publishUntilBlocked(pinned.name)
			r.wantHeld(pinned.name, ids)
			r.acknowledge(pinned.name, "absent", len(ids)/2)
			r.node.tick()
			if reason, _ := r.node.alarm(); reason != "" {
				t.Errorf("publishers are still blocked: %s", reason)
			}
		})
		runInBubble(t, setting+"/what is past its limit goes first", func(t *testing.T) {
			r := start(t, config.WhenFullDropOldest)
			spared := r.publish(older.name, 50, 2<<10)
			newest := flood(r, pinned.name)
			r.crash(powerCut)
			r.boot()
			r.wantHeld(older.name, spared)
			r.wantHeld(pinned.name, newest)
		})
		runInBubble(t, setting+"/small streams and queues are spared", func(t *testing.T) {
			r := start(t, config.WhenFullDropOldest)
			small, queued := r.publish(tiny.name, 3, 100), r.publish(durableQueue.name, 50, 2<<10)
			r.wantHeld(older.name, flood(r, older.name))
			r.wantHeld(tiny.name, small)
			r.wantDrained(durableQueue.name, queued)
		})
	}
}

func TestDropOldestSparesStreamsThatCouldNotMakeEnoughRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.config.Storage.WhenFull = config.WhenFullDropOldest
		m.disk.SetCapacity(smallDiskBytes)
		r := runningRig(t, m, queueSpec{name: "s", segmentBytes: 2 << 10})
		ids := r.publish("s", 10, 500)
		r.writeFile("/foreign", make([]byte, smallDiskBytes*15/16))
		r.pass(time.Second)
		if reason, _ := r.node.alarm(); reason == "" {
			t.Error("publishers are not blocked")
		}
		r.wantHeld("s", ids)
	})
}

func TestColdSegmentsAreCompressedAndThenNothingIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.config.Storage.SegmentSize = 128 << 10
		r := runningRig(t, m, queueSpec{name: "s"}, durableQueue)
		inStream, queued := r.publish("s", 100, 2<<10), r.publish(durableQueue.name, 100, 2<<10)
		before := r.node.broker.Disk().UsedBytes
		r.pass(59 * time.Minute)
		if packed := r.packedSegments(); len(packed) > 0 {
			t.Fatalf("%q are compressed early", packed)
		}
		r.pass(2 * time.Minute)
		if packed, counted := r.packedSegments(), r.node.broker.Totals().CompressedSegments; len(packed) != 4 || counted != 4 {
			t.Fatalf("%q are compressed, and %d counted", packed, counted)
		}
		if after := r.node.broker.Disk().UsedBytes; after > before*4/5 {
			t.Errorf("%d bytes became %d", before, after)
		}
		r.idleFor(2, func() {})
		r.wantNoWritesFor(130, func() {})
		r.restart()
		r.wantNoWritesFor(130, func() {})
		r.wantHeld("s", inStream)
		r.wantDrained(durableQueue.name, queued)
	})
}

func TestALowDiskIsCompressedSooner(t *testing.T) {
	for setting, limit := range spaceLimits {
		runInBubble(t, setting, func(t *testing.T) {
			m := newMachine(config.SyncAlways)
			limit(m)
			r := runningRig(t, m, queueSpec{name: "s", segmentBytes: 32 << 10})
			ids := r.publishUntilBlocked("s")
			r.pass(11 * time.Second)
			r.node.tick() // the first may have looked at the disk before it compressed
			if reason, _ := r.node.alarm(); reason != "" {
				t.Errorf("publishers are still blocked: %s", reason)
			}
			r.wantHeld("s", ids)
		})
	}
}

// The stream is compressed, de-duplicates, and is far past its limit for a reader's sake.
func TestDamageToACompressedStreamCostsAtMostOneSegment(t *testing.T) {
	const perSegment, read = 11, 2
	var r *rig
	var sent []message
	var ids []int
	synctest.Test(t, func(t *testing.T) {
		r = runningRig(t, newMachine(config.SyncAlways), queueSpec{name: onceStream.name, segmentBytes: 24 << 10, maxLength: 1, retainFor: sampleTag})
		sent = r.compose(onceStream.name, 3*perSegment+1, 2<<10)
		ids = r.offer(sent)
		r.acknowledge(onceStream.name, sampleTag, read)
		r.pass(2 * time.Hour)
		r.stop()
	})
	r.t = t
	if packed := r.packedSegments(); len(packed) != 3 {
		t.Fatalf("%q are compressed", packed)
	}
	for name, contents := range r.files() {
		if !strings.Contains(name, "/queues/") {
			continue
		}
		for _, hurt := range injuriesTo(contents, len(strings.TrimRight(string(contents), "\x00"))) {
			runInBubble(t, strings.TrimLeft(path.Base(name), "0")+" "+hurt.name, func(t *testing.T) {
				c := newRig(t, r.copy())
				c.inflict(name, hurt)
				c.boot()
				c.pass(time.Second)
				got := idsOf(c.read(subscription{queue: onceStream.name}))
				lost := slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return slices.Contains(got, id) })
				if len(lost) > 0 && (!strings.Contains(name, ".seg") || lost[len(lost)-1]-lost[0] >= perSegment || len(c.node.log.damage()) == 0) {
					t.Fatalf("messages %v are lost, and the log says %v", lost, c.node.log.damage())
				}
				held := slices.DeleteFunc(slices.Clone(sent), func(m message) bool { return !slices.Contains(got, m.id) })
				c.lastID = r.lastID
				c.offer(held)
				c.wantHeld(onceStream.name, append(got, c.publish(onceStream.name, 1, 50)...))
			})
		}
	}
}
