package faults

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

func (r *rig) wantUnblocked() {
	r.t.Helper()
	if reason, _ := r.node.alarm(); reason != "" {
		r.t.Fatalf("publishers are blocked: %s", reason)
	}
}

func (r *rig) wantBlockedFor(cause string) {
	r.t.Helper()
	if reason, _ := r.node.alarm(); !strings.Contains(reason, cause) {
		r.t.Fatalf("the alarm says %q, want %q in it", reason, cause)
	}
}

// leaveAboveReserve shrinks the disk, as if another program had filled it. The reserve is a tenth.
func (r *rig) leaveAboveReserve(bytes int64) {
	r.disk.SetCapacity((r.disk.UsedBytes() + bytes) * 10 / 9)
}

func (r *rig) hasFile(name string) bool { return slices.Contains(r.files().paths(), name) }

func TestManyDrainedQueuesDoNotFillTheDisk(t *testing.T) {
	const diskBytes = 64 << 20
	for setting, limit := range map[string]func(*machine){
		"disk":   func(m *machine) { m.disk.SetCapacity(diskBytes) },
		"budget": func(m *machine) { m.config.Storage.Budget = diskBytes },
	} {
		for _, whenFull := range []string{config.WhenFullBlock, config.WhenFullDropOldest} {
			runInBubble(t, setting+"/"+whenFull, func(t *testing.T) {
				m := newMachine(config.SyncAlways)
				m.config.Storage.WhenFull = whenFull
				limit(m)
				r := runningRig(t, m, queueSpec{name: "unread"})
				r.publish("unread", 160, 100_000)
				for i := range 240 {
					spec := queueSpec{name: fmt.Sprint("q", i), kind: classicKind, transient: i%4 == 0}
					r.must(r.node.declare(spec))
					r.publish(spec.name, 2, 100_000)
					r.settle(spec.name, 2, acked)
					r.wantUnblocked()
					r.node.tick()
				}
				if count, _ := r.node.count("unread"); count != 160 {
					t.Errorf("%d of 160 unread messages are left", count)
				}
			})
		}
	}
}

func TestAcknowledgementLogsAreFreed(t *testing.T) {
	for name, test := range map[string]struct {
		left int
		fill func(*rig)
	}{
		"behind a waiting message":     {1, func(r *rig) { r.leaveAboveReserve(-400 << 10) }},
		"on a disk that is quite full": {0, func(r *rig) { r.fillDisk() }},
	} {
		runInBubble(t, name, func(t *testing.T) {
			const count = 3000
			m := newMachine(config.SyncAlways)
			m.config.Storage.SegmentSize = 64 << 10
			r := runningRig(t, m, durableQueue)
			r.writeFile("/foreign", make([]byte, 8<<20))
			ids := r.publish(durableQueue.name, count, 20)
			taken := r.take(durableQueue.name, count-test.left)
			for _, one := range taken.got {
				taken.settle(acked, one)
			}
			taken.drop()
			acksBytes := func() int64 {
				bytes, _ := vfs.TreeSize(r.disk, dataDir+"/queues/1/acks")
				return bytes
			}
			if acksBytes() < 64<<10 {
				t.Fatalf("the log has only %d bytes to begin with", acksBytes())
			}
			r.node.tick()
			test.fill(r)
			r.node.tick()
			if acksBytes() > 12<<10 {
				t.Errorf("the log still has %d bytes", acksBytes())
			}
			r.crash(powerCut)
			r.boot()
			r.wantDrained(durableQueue.name, ids[count-test.left:])
		})
	}
}

func TestZerosWrittenAheadAreFreedAndStayFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways))
		ids := make(map[string][]int)
		for i := range 10 {
			name := fmt.Sprint("s", i)
			r.must(r.node.declare(queueSpec{name: name}))
			ids[name] = append(r.publish(name, 1, 64<<10), r.publish(name, 1, 100)...)
		}
		r.leaveAboveReserve(-100 << 10)
		r.node.tick()
		r.wantUnblocked()
		before := r.disk.UsedBytes()
		for name := range ids {
			ids[name] = append(ids[name], r.publish(name, 1, 100)...)
		}
		if grown := r.disk.UsedBytes() - before; grown > 0 {
			t.Errorf("ten small messages took %d bytes", grown)
		}
		r.crash(powerCut)
		r.wantSound()
		r.boot()
		for name, want := range ids {
			r.wantHeld(name, want)
		}
	})
}

func TestExpiredSegmentsGoBeforeTheNextTickIfRoomIsLacking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.disk.SetCapacity(smallDiskBytes)
		r := runningRig(t, m, queueSpec{name: "old", maxAge: time.Minute}, queueSpec{name: "new"})
		r.publish("old", 250, 2<<10)
		r.clock.Advance(time.Hour)
		for range 250 {
			r.publish("new", 1, 2<<10)
			r.wantUnblocked()
		}
	})
}

func TestManyShortStreamsDoNotFillTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const streams = 48
		m := newMachine(config.SyncAlways)
		m.disk.SetCapacity(32 << 20)
		r := runningRig(t, m)
		for i := range streams {
			r.must(r.node.declare(queueSpec{name: fmt.Sprint("s", i), maxLength: 2}))
		}
		for i := range 40 * streams {
			r.publish(fmt.Sprint("s", i%streams), 1, 32<<10)
			r.wantUnblocked()
		}
	})
}

func TestWhatGoesFromTheDamagedFolders(t *testing.T) {
	const copied, movedAside = dataDir + "/queues/1/damaged/x.seg.0-1", dataDir + "/damaged/queue-7/x.seg"
	for _, test := range []struct {
		name, whenFull        string
		lackingKiB            int64
		blocked               bool
		copyStays, queueStays bool
	}{
		{"nothing while there is room", config.WhenFullDropOldest, -100, false, true, true},
		{"bad bytes before anyone is blocked", config.WhenFullBlock, 100, false, false, true},
		{"bad bytes before a queue", config.WhenFullDropOldest, 100, false, false, true},
		{"never a queue by default", config.WhenFullBlock, 300, true, true, true},
		{"a queue before a stream's messages", config.WhenFullDropOldest, 300, false, false, false},
	} {
		runInBubble(t, test.name, func(t *testing.T) {
			m := newMachine(config.SyncAlways)
			m.config.Storage.WhenFull = test.whenFull
			r := runningRig(t, m, queueSpec{name: "s"})
			ids := r.publish("s", 4, 100<<10)
			r.writeFile(copied, make([]byte, 200<<10))
			r.writeFile(movedAside, make([]byte, 200<<10))
			r.writeFile("/foreign", make([]byte, 4<<20))
			r.leaveAboveReserve(-test.lackingKiB << 10)
			r.node.tick()
			if test.blocked {
				r.wantBlockedFor("200 KiB of queues are kept in the folder damaged")
			} else {
				r.wantUnblocked()
			}
			if r.hasFile(copied) != test.copyStays || r.hasFile(movedAside) != test.queueStays {
				t.Errorf("these files are left: %q", r.files().paths())
			}
			r.wantHeld("s", ids)
		})
	}
}

func TestAQuotaIsAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite {
				return syscall.EDQUOT
			}
			return nil
		})
		r.offer(r.compose("s", 1, 100))
		r.node.tick()
		r.wantBlockedFor("quota")
		r.disk.SetHook(nil)
		r.node.tick()
		r.wantUnblocked()
		r.wantHeld("s", r.publish("s", 1, 100))
	})
}

func TestALargeWriteGetsRoomOrLeavesTheReserveAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const diskBytes = 16 << 20
		m := newMachine(config.SyncAlways)
		m.disk.SetCapacity(diskBytes)
		r := runningRig(t, m, durableQueue, queueSpec{name: "s"})
		r.publish(durableQueue.name, 80, 128<<10)
		r.settle(durableQueue.name, 80, acked)
		ids := r.publish("s", 80, 128<<10)

		if r.offer(r.compose("s", 44, 128<<10)) != nil {
			t.Error("a write was given most of the reserve")
		}
		r.wantUnblocked()
		r.wantHeld("s", append(ids, r.publish("s", 32, 128<<10)...))
	})
}

// The disk fills at each block in turn, so every kind of file gets to be the one with no room.
func TestAFullDiskAndARestartReportNoDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, how := range endings {
			for blocks := range int64(40) {
				r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s", segmentBytes: 6 << 10}, durableQueue)
				r.disk.SetCapacity(r.disk.UsedBytes() + blocks*4<<10)
				var ids []int
				for range 40 {
					ids = append(ids, r.offer(r.compose("s", 1, 2<<10))...)
					if r.offer(r.compose(durableQueue.name, 1, 100)) != nil {
						r.settle(durableQueue.name, 1, acked)
					}
				}
				if how.name == cleanStop.name {
					r.abandon() // the stop reports what it could not write
				} else {
					how.end(r)
				}
				r.wantSound()
				r.boot()
				r.wantHeld("s", ids)
				if found := r.node.log.damage(); len(found) > 0 {
					t.Fatalf("%s with %d blocks free: %v", how.name, blocks, found)
				}
				r.abandon()
			}
		}
	})
}

func TestADamagedClockFileIsKeptAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), durableQueue)
		r.stop()
		zeros := make([]byte, len(r.files()[clockPath]))
		r.writeFile(clockPath, zeros)
		r.boot()
		kept := r.files()[path.Join(dataDir, "damaged", fmt.Sprint("clock.0-", len(zeros)))]
		if !slices.Equal(kept, zeros) {
			t.Errorf("these files are left: %q", r.files().paths())
		}
	})
}
