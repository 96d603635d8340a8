package broker

import (
	"fmt"

	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/storage/diskguard"
	"runnel/internal/storage/vfs"
)

func (b *Broker) newDiskGuard(fsys vfs.FS) *diskguard.Guard {
	shared, storage, progress := b.shared, &b.shared.Config.Storage, b.liveness.expiring.Progress
	options := diskguard.Options{
		ReserveBytes: storage.Reserve, BudgetBytes: storage.Budget, SegmentBytes: storage.SegmentSize,
		DropOldest: storage.WhenFull == config.WhenFullDropOldest, Logger: shared.Log,
	}
	return diskguard.New(fsys, shared.Config.DataDir, options, diskguard.Queues{
		SegmentBytes: func() int64 {
			bytes := shared.Store.Bytes() + shared.TransientStore.Bytes()
			// It grows too fast to be left to the walks of the folder.
			if storage.Budget > 0 {
				bytes += shared.CommitLog.Bytes()
			}
			return bytes
		},
		DamageReports: func() int64 { return shared.Counters.Damage.Load() + shared.Counters.TornTails.Load() },
		RunningLow: func() {
			for _, stream := range b.retainers() {
				stream.RollIfFarPastLimit()
			}
		},
		DropFinished: func() {
			forEachInParallel(b.queuesWithDeleted(), func(q *Queue) {
				q.Free()
				progress()
			})
		},
		Padding:        func() diskguard.Step { return queue.Padding(appendCores(nil, b.queuesWithDeleted())) },
		OldestMessages: func() diskguard.Step { return shared.OldestMessages(b.retainers(), progress) },
	})
}

// retainers returns those of the running streams.
func (b *Broker) retainers() (all []queue.Retainer) {
	for _, q := range b.allQueues() {
		if q.Running() && q.Parts.Retainer != nil {
			all = append(all, q.Parts.Retainer)
		}
	}
	return all
}

// Alarm returns the alarm in force, or nil. It is cheap enough to ask for each message.
func (b *Broker) Alarm() *diskguard.Alarm { return b.shared.Disk.Alarm() }

// LowOnDisk reports whether publishers are blocked for want of room.
func (b *Broker) LowOnDisk() bool { return b.shared.Disk.Full() }

// Disk returns what the last tick found, so it never waits for the disk.
func (b *Broker) Disk() diskguard.Info { return b.shared.Disk.Info() }

// HoldPublishers blocks publishers for want of copies, until it is called with no reason.
func (b *Broker) HoldPublishers(reason string) { b.shared.Disk.Hold(reason) }

// HoldForImport keeps publishers blocked until release is called, also once there is room.
func (b *Broker) HoldForImport() (release func()) { return b.shared.Disk.HoldForImport() }

// Healthy returns why the broker cannot take messages, or nil.
func (b *Broker) Healthy() error {
	if alarm := b.Alarm(); alarm != nil {
		return fmt.Errorf("publishers are blocked: %s", alarm.Reason)
	}
	return nil
}
