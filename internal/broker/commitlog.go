package broker

import (
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/internal/throttle"
)

// checkpointWorkerBytes is the memory for each file that a checkpoint may sync at once.
const checkpointWorkerBytes = 2 << 20

func (b *Broker) newCommitLog(fsys vfs.FS) *commitlog.Log {
	shared := b.shared
	var failures throttle.Throttle
	return commitlog.New(commitlog.Options{
		FS: fsys, Dir: shared.Folder.Dir(), Redo: seglog.Redo, MayGrow: shared.Disk.TrySpend,
		MaxWorkers: shared.Config.Limits.AtOnce(checkpointWorkerBytes, max(shared.Config.Storage.MaxOpenFiles/2, 1)),
		OnDamage: func(problem string) {
			shared.Counters.Damage.Add(1)
			shared.Log.Error("damage found", "detail", problem)
		},
		OnFailure: func(err error) {
			shared.Counters.DiskFailures.Add(1)
			if failures.Allow() {
				shared.Log.Error("could not use the commit log; each file is synced by itself meanwhile", "error", err)
			}
		},
	})
}

// startCommitLog must wait until the format marker is durable, since a broker
// that reads only format 1 would ignore the log.
func (b *Broker) startCommitLog() {
	b.shared.Disk.Measure()
	disk := b.shared.Disk.Info()
	b.shared.CommitLog.Start(disk.TotalBytes, disk.BudgetBytes)
}
