// Package journal is the log in which an MQTT store keeps its sessions, shared subscriptions and wills,
// and the encoding of their changes.
package journal

import (
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/storage/seglog"
)

// Journal is the log of changes to sessions, groups and wills.
type Journal struct {
	Env    *queue.Env
	Log    *seglog.Log
	Keeper queue.Keeper
	// Failures counts the writes and syncs that have failed. After one, no earlier record can be counted on.
	Failures atomic.Int64
	// WrittenBytes is what has been written since the last checkpoint began.
	WrittenBytes atomic.Int64
	// Number is the last that a message or a will has got. Each is written down, and a start goes on
	// from the log's next offset at least, so damage cannot bring one back into use.
	Number atomic.Int64

	mu       sync.Mutex
	unsynced []*seglog.Commit
}

func (j *Journal) Init(q *queue.Queue) {
	j.Env, j.Log, j.Keeper = q.Env, q.Parts.Logs[0], q.Parts.Keeper
}

func (j *Journal) NextNumber() int64 { return j.Number.Add(1) }

// Write returns the commit to wait for, or nil if there is none or storage.sync does not wait.
func (j *Journal) Write(records ...seglog.Record) (commit *seglog.Commit, err error) {
	if len(records) == 0 {
		return nil, nil
	}
	defer j.Env.TickSoon()
	for i := range records {
		records[i].Unlabelled = true
	}
	for len(records) > 0 {
		receipt, err := j.Log.Append(records)
		if err != nil {
			j.Env.ReportFailure("store MQTT sessions", err)
			j.Failures.Add(1)
			return nil, err
		}
		for i := range records[:receipt.Count] {
			j.WrittenBytes.Add(int64(host.SizeOf(&records[i]) + recordOverheadBytes))
		}
		records, commit = records[receipt.Count:], receipt.Commit
		j.Settle(commit)
	}
	if j.Env.Config.Storage.Sync != config.SyncAlways {
		return nil, nil
	}
	return commit, nil
}

// recordOverheadBytes is about what a record takes in a batch of its own.
const recordOverheadBytes = 24

// Settle counts the failures among the commits, to which it adds one unless that is nil. It reports whether any is unfinished.
func (j *Journal) Settle(added *seglog.Commit) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if added != nil && !slices.Contains(j.unsynced, added) {
		j.unsynced = append(j.unsynced, added)
	}
	j.unsynced = slices.DeleteFunc(j.unsynced, func(c *seglog.Commit) bool {
		done, err := c.Result()
		if err != nil {
			j.Failures.Add(1)
		}
		return done
	})
	return len(j.unsynced) > 0
}

// nobody is a waker for a sync that is wanted soon, and not waited for.
var nobody = make(host.Signal)

// Hurry has a commit synced soon. It takes nil for one that is.
func Hurry(commit *seglog.Commit) {
	if commit != nil {
		commit.Notify(nobody)
	}
}

// ResultOf takes nil for a commit that has succeeded.
func ResultOf(commit *seglog.Commit) (done bool, err error) {
	if commit == nil {
		return true, nil
	}
	return commit.Result()
}
