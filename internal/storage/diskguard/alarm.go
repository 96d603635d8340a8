package diskguard

import (
	"sync"
	"time"
)

// Alarm says that publishers must wait.
type Alarm struct {
	Reason string
	Since  time.Time
	// Disk says that room is lacking, and not only copies.
	Disk bool
	// ReserveOpen says that only room is lacking, and the reserve is not nearly used up.
	// Clients whose acknowledgements may free room can then go on publishing.
	ReserveOpen bool
	// Cleared is closed when they may go on.
	Cleared chan struct{}
}

// Alarm returns the alarm in force, or nil. It is cheap enough to ask for each message.
func (g *Guard) Alarm() *Alarm { return g.alarm.Load() }

// Full reports whether publishers are blocked for want of room.
func (g *Guard) Full() bool {
	alarm := g.Alarm()
	return alarm != nil && alarm.Disk
}

// HoldReason returns why publishers are blocked although there is room, or "".
func (g *Guard) HoldReason() string {
	if alarm := g.Alarm(); alarm != nil && !alarm.Disk {
		return alarm.Reason
	}
	return ""
}

// Hold blocks publishers for want of copies, until it is called with no reason.
func (g *Guard) Hold(reason string) {
	g.mu.Lock()
	changed := g.holdReason != reason
	g.holdReason = reason
	g.mu.Unlock()
	if changed {
		g.Check()
	}
}

// HoldForImport keeps publishers blocked until release is called, also once there is room.
func (g *Guard) HoldForImport() (release func()) {
	g.importing.Store(true)
	return sync.OnceFunc(func() {
		g.importing.Store(false)
		g.Check()
	})
}

// raise keeps a disk alarm's first reason, whose figures would change at every look.
func (g *Guard) raise(next Alarm) {
	switch current := g.alarm.Load(); {
	case current == nil:
		next.Since, next.Cleared = time.Now(), make(chan struct{})
		g.options.Logger.Warn("publishers are blocked", "reason", next.Reason)
	case next.Disk == current.Disk && next.ReserveOpen == current.ReserveOpen && (next.Disk || next.Reason == current.Reason):
		return
	default:
		next.Since, next.Cleared = current.Since, current.Cleared
	}
	g.alarm.Store(&next)
}

func (g *Guard) clear() {
	ended := g.alarm.Swap(nil)
	if ended != nil {
		close(ended.Cleared)
		g.options.Logger.Info("publishers are unblocked")
	}
}
