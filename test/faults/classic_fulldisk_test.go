package faults

import (
	"path"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"runnel/internal/config"
	"runnel/test/support/memfs"
)

func TestClassicQueuesWorkOnACompletelyFullDisk(t *testing.T) {
	const bulk, bulkCount = "bulk", 100
	remedies := map[string]func(*rig){
		"purge":  func(r *rig) { r.must(r.node.purge(bulk)) },
		"delete": func(r *rig) { r.must(r.node.delete(bulk)) },
		"acknowledge": func(r *rig) {
			r.settle(bulk, bulkCount, acked)
			r.node.tick()
		},
		"acknowledge behind a held message": func(r *rig) {
			held := r.take(bulk, 1)
			r.settle(bulk, bulkCount-1, acked)
			r.node.tick()
			held.settle(acked, held.got...)
		},
	}
	for _, how := range endings {
		for remedyName, remedy := range remedies {
			runInBubble(t, how.name+"/"+remedyName, func(t *testing.T) {
				m := newMachine(config.SyncAlways)
				m.config.Storage.SegmentSize = 32 << 10
				r := runningRig(t, m, queueSpec{name: bulk, kind: classicKind}, durableQueue)
				r.publish(bulk, bulkCount, 2<<10)
				small := r.publish(durableQueue.name, 5, 100)
				how.end(r)
				r.replayCommitLog() // or its removal would make room
				r.fillDisk()
				r.boot()
				if reason, _ := r.node.alarm(); reason == "" {
					t.Error("publishers are not blocked")
				}
				r.settle(durableQueue.name, 2, acked)
				remedy(r)
				if reason, _ := r.node.alarm(); reason != "" {
					t.Errorf("publishers are still blocked: %s", reason)
				}
				small = append(small, r.publish(durableQueue.name, 1, 100)...)
				r.idleFor(1, func() {})

				r.crash(powerCut)
				r.wantSound()
				r.boot()
				r.wantDrained(durableQueue.name, small[2:])
				if count, _ := r.node.count(bulk); count > 0 {
					t.Errorf("%d finished messages are back", count)
				}
			})
		}
	}
}

func TestDeadLettersWaitOnAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), deadQueue, priorityQueue)
		ids := r.publish(priorityQueue.name, 3, 100)
		r.fillDisk()
		r.settle(priorityQueue.name, len(ids), rejected)
		r.node.tick()
		r.node.tick()
		r.wantDrained(deadQueue.name, nil)
		r.disk.SetCapacity(smallDiskBytes)
		r.node.tick()
		r.node.tick()
		r.wantDrained(deadQueue.name, ids)
	})
}

func (r *rig) failSyncsOfAcks() {
	r.disk.SetHook(func(op memfs.Op) error {
		if matches, _ := path.Match(dataDir+"/queues/*/acks/*.seg", op.Path); (matches || isCommitLog(op.Path)) && op.Kind == memfs.OpSync {
			return syscall.EIO
		}
		return nil
	})
}

func TestAcknowledgementsAreWrittenAgainAfterTheirSyncFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), durableQueue)
		ids := r.publish(durableQueue.name, 3, 100)
		r.settle(durableQueue.name, 2, acked)
		r.failSyncsOfAcks()
		r.idleFor(3, synctest.Wait)
		r.disk.SetHook(nil)
		r.idleFor(1, synctest.Wait)
		r.afterSomeCuts(func(after *rig) { after.wantDrained(durableQueue.name, ids[2:]) })
	})
}

func TestAPurgeThatFailedCanBeRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), durableQueue)
		ids := r.publish(durableQueue.name, 3, 100)
		r.take(durableQueue.name, 1) // it keeps the segment
		r.failSyncsOfAcks()
		if r.node.purge(durableQueue.name) == nil {
			t.Fatal("a purge succeeds though no sync works")
		}
		r.disk.SetHook(nil)
		r.must(r.node.purge(durableQueue.name))
		r.afterSomeCuts(func(after *rig) { after.wantDrained(durableQueue.name, ids[:1]) })
	})
}

func TestADeliveryOnAFullDiskIsFlaggedOnceThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), durableQueue)
		ids := r.publish(durableQueue.name, 1, 100)
		r.fillDisk()
		r.take(durableQueue.name, 1)
		r.disk.SetCapacity(smallDiskBytes)
		r.node.tick()
		r.crash(kill)
		r.boot()
		if !r.wantDrained(durableQueue.name, ids)[0].redelivered {
			t.Error("the message is not flagged as redelivered")
		}
	})
}

func TestADeadLetterThatOneTargetCannotStoreReachesTheOtherOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := queueSpec{name: "source", kind: classicKind, deadExchange: "amq.fanout", deadKey: "any"}
		sound, failing := queueSpec{name: "sound", kind: classicKind}, queueSpec{name: "failing", kind: classicKind}
		r := runningRig(t, newMachine(config.SyncAlways), failing, sound, source)
		r.must(r.node.bind(link{source: "amq.fanout", destination: sound.name}))
		r.must(r.node.bind(link{source: "amq.fanout", destination: failing.name}))
		ids := r.publish(source.name, 3, 100)
		r.disk.SetHook(func(op memfs.Op) error {
			if strings.HasPrefix(op.Path, dataDir+"/queues/1") && op.Kind.Changes() {
				return syscall.EIO
			}
			return nil
		})
		r.settle(source.name, len(ids), rejected)
		for range 3 {
			r.node.tick()
		}
		r.wantDrained(failing.name, nil)
		r.disk.SetHook(nil)
		r.node.tick()
		r.wantDrained(sound.name, ids)
		r.wantDrained(failing.name, ids)
	})
}
