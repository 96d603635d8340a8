package faults

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
	"runnel/internal/storage/vfs"
)

const smallDiskBytes = 1 << 20

// spaceLimits are the two ways to be short of room, by the setting that the alarm names.
var spaceLimits = map[string]func(*machine){
	"storage.reserve": func(m *machine) { m.disk.SetCapacity(smallDiskBytes) },
	"storage.budget":  func(m *machine) { m.config.Storage.Budget = smallDiskBytes },
}

// publishUntilBlocked goes at full speed, with no tick between.
func (r *rig) publishUntilBlocked(queue string) (ids []int) {
	r.t.Helper()
	const bodyBytes = 2 << 10
	for reason, _ := r.node.alarm(); reason == ""; reason, _ = r.node.alarm() {
		if len(ids)*bodyBytes > smallDiskBytes {
			r.t.Fatal("publishers are never blocked")
		}
		ids = append(ids, r.publish(queue, 4, bodyBytes)...)
	}
	return ids
}

func TestAlarmBlocksPublishersUntilThereIsRoom(t *testing.T) {
	remedies := map[string]func(*rig){
		"purge":     func(r *rig) { r.must(r.node.purge("bulk")) },
		"delete":    func(r *rig) { r.must(r.node.delete("bulk")) },
		"retention": func(r *rig) { r.pass(31 * time.Second) },
	}
	for setting, limit := range spaceLimits {
		for remedyName, remedy := range remedies {
			runInBubble(t, setting+"/"+remedyName, func(t *testing.T) {
				m := newMachine(config.SyncAlways)
				limit(m)
				r := runningRig(t, m, queueSpec{name: "bulk", segmentBytes: 64 << 10, maxAge: 30 * time.Second}, queueSpec{name: "small"})
				small := r.publish("small", 5, 100)
				bulk := r.publishUntilBlocked("bulk")
				reason, cleared := r.node.alarm()
				if !strings.Contains(reason, setting) {
					t.Errorf("the alarm says %q", reason)
				}
				if used, _ := vfs.TreeSize(r.disk, dataDir); used < smallDiskBytes*3/4 || used > smallDiskBytes {
					t.Errorf("publishers are blocked at %d of %d bytes", used, smallDiskBytes)
				}

				r.wantHeld("bulk", bulk)
				r.acknowledge("small", "reader", 3)
				r.pass(time.Second)
				if reason, _ := r.node.alarm(); reason == "" {
					t.Fatal("the alarm ends with nothing freed")
				}

				remedy(r)
				select {
				case <-cleared:
				default:
					t.Fatal("publishers are still blocked")
				}
				small = append(small, r.publish("small", 1, 100)...)
				r.crash(powerCut)
				r.boot()
				r.wantDelivered(resuming("small", "reader"), small[3:])
			})
		}
	}
}

func TestAlarmFollowsWhatOthersDoToTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.disk.SetCapacity(smallDiskBytes)
		r := runningRig(t, m)
		r.writeFile("/foreign", make([]byte, smallDiskBytes*15/16))
		r.pass(time.Second)
		if reason, _ := r.node.alarm(); reason == "" {
			t.Error("publishers are not blocked")
		}
		r.must(r.disk.Remove("/foreign"))
		r.pass(time.Second)
		if reason, _ := r.node.alarm(); reason != "" {
			t.Errorf("publishers are still blocked: %s", reason)
		}
	})
}

func TestPublishersThatIgnoreTheAlarmAreNacked(t *testing.T) {
	for _, mode := range syncModes {
		runInBubble(t, mode, func(t *testing.T) {
			m := newMachine(mode)
			m.disk.SetCapacity(256 << 10)
			r := runningRig(t, m, queueSpec{name: "s", segmentBytes: 32 << 10})
			var confirmed []int
			for round := range 60 {
				confirmed = append(confirmed, r.offer(r.compose("s", 3, 500+round*97))...)
			}
			if len(confirmed) == 0 || len(confirmed) == r.lastID {
				t.Fatalf("%d of %d messages are confirmed", len(confirmed), r.lastID)
			}
			r.wantHeld("s", confirmed)
			r.crash(kill)
			r.boot()
			r.wantHeld("s", confirmed)
			r.must(r.node.purge("s"))
			r.wantHeld("s", r.publish("s", 3, 500))
		})
	}
}

func (r *rig) fillDisk() { r.disk.SetCapacity(r.disk.UsedBytes()) }

func TestBrokerWorksOnACompletelyFullDisk(t *testing.T) {
	remedies := map[string]func(*rig){
		"purge":     func(r *rig) { r.must(r.node.purge("bulk")) },
		"delete":    func(r *rig) { r.must(r.node.delete("bulk")) },
		"retention": func(r *rig) { r.pass(time.Hour + time.Second) },
	}
	for _, how := range endings {
		for remedyName, remedy := range remedies {
			runInBubble(t, how.name+"/"+remedyName, func(t *testing.T) {
				r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "bulk", segmentBytes: 32 << 10, maxAge: time.Hour}, queueSpec{name: "small"})
				bulk, small := r.publish("bulk", 100, 2<<10), r.publish("small", 5, 100)
				r.acknowledge("small", "reader", 1)
				r.node.tick()
				how.end(r)
				r.fillDisk()
				r.boot()
				r.fillDisk() // the commit log has gone
				r.node.tick()
				if reason, _ := r.node.alarm(); reason == "" {
					t.Error("publishers are not blocked")
				}
				r.wantHeld("bulk", bulk)
				r.acknowledge("small", "reader", 2)
				r.node.tick()

				r.crash(powerCut)
				r.fillDisk()
				r.boot()
				r.wantDelivered(resuming("small", "reader"), small[3:])
				remedy(r)
				if reason, _ := r.node.alarm(); reason != "" {
					t.Errorf("publishers are still blocked: %s", reason)
				}
				small = append(small, r.publish("small", 1, 100)...)

				r.crash(powerCut)
				r.wantSound()
				r.boot()
				r.wantHeld("small", small)
				if count, _ := r.node.count("bulk"); count > 0 {
					t.Errorf("%d dropped messages are back", count)
				}
			})
		}
	}
}

func TestFirstStartOnAFullDiskWaitsForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, newMachine(config.SyncAlways))
		r.must(vfs.EnsureDir(r.disk, dataDir))
		r.fillDisk()
		r.boot()
		if reason, _ := r.node.alarm(); reason == "" {
			t.Error("publishers are not blocked")
		}
		spec := queueSpec{name: "s"}
		if r.node.declare(spec) == nil {
			t.Error("a declare succeeds with nowhere to record it")
		}
		r.disk.SetCapacity(smallDiskBytes)
		r.pass(time.Second)
		if reason, _ := r.node.alarm(); reason != "" {
			t.Errorf("publishers are still blocked: %s", reason)
		}
		r.must(r.node.declare(spec))
		ids := r.publish("s", 3, 100)
		r.crash(powerCut)
		r.wantSound()
		r.boot()
		r.wantHeld("s", ids)
	})
}
