package commitlog

import "maps"

// Use says what has become of a path since [Log.Replay].
type Use int

const (
	// Closed paths are not touched by anybody until ReplayAgain returns.
	Closed Use = iota
	// Open paths can only be redone through their [Holder].
	Open
	// Deleted paths are durably so, and need nothing.
	Deleted
)

// Holder has a path open whose replay lacked only a sync. Another sync would prove
// nothing, since the kernel may have taken the pages for written.
type Holder interface {
	// Rewrite is [Options].Redo for files that are in use.
	Rewrite(entries []Entry) (Unsynced, error)
	// SyncRewritten makes that durable, for which it may call sync.
	SyncRewritten(sync func() error) error
}

// Hold says who has opened a path. It matters only if the path's replay has failed.
func (l *Log) Hold(path string, holder Holder) {
	if l == nil {
		return
	}
	if left := l.left.Load(); left != nil && left.failed[path] != nil {
		l.holders.Store(path, holder)
	}
}

// ReplayAgain goes on with a replay that has failed, and reports false if another call
// may get further. Calls must not overlap.
func (l *Log) ReplayAgain(use func(path string) Use) (done bool) {
	before := l.left.Load()
	if before == nil {
		return true
	}
	c, err := l.scan()
	if err != nil {
		return false
	}
	defer c.close()
	wanted, outOfReach := make(map[string]bool), maps.Clone(before.failed)
	c.holders = make(map[string]Holder)
	for path := range before.failed {
		holder, held := l.holders.Load(path)
		switch use := use(path); {
		case use == Closed:
			wanted[path] = true
		case use == Open && held:
			wanted[path], c.holders[path] = true, holder.(Holder)
		case use == Open:
			continue
		}
		delete(outOfReach, path)
	}
	err = l.finishReplay(c, func(path string) bool { return wanted[path] }, outOfReach)
	left := l.left.Load()
	if left == nil {
		l.holders.Clear()
	}
	return err == nil && (left == nil || len(outOfReach) > 0 && len(left.failed) == len(outOfReach))
}
