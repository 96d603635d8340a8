package election

import (
	"context"
	"log/slog"
	"time"
)

const (
	repeatReasonAfter = 10 * time.Minute
	maxReasons        = 16 // different ones in that time
)

// delayLog logs what holds up an election, without filling a small disk when it lasts.
type delayLog struct {
	logger *slog.Logger
	since  time.Time
	logged map[string]bool
}

func (c *delayLog) note(reason string, isFault bool) {
	if c.logged == nil || time.Since(c.since) > repeatReasonAfter {
		c.since, c.logged = time.Now(), map[string]bool{}
	}
	if c.logged[reason] || len(c.logged) >= maxReasons {
		return
	}
	c.logged[reason] = true
	level := slog.LevelInfo
	if isFault {
		level = slog.LevelWarn
	}
	c.logger.Log(context.Background(), level, "the election is held up", "reason", reason)
}
