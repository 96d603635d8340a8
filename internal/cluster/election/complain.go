package election

import (
	"context"
	"log/slog"
	"time"
)

const (
	repeatComplaintAfter = 10 * time.Minute
	maxComplaints        = 16 // different ones in that time
)

// complainer logs what holds up an election, without filling a small disk when it lasts.
type complainer struct {
	logger *slog.Logger
	since  time.Time
	logged map[string]bool
}

func (c *complainer) note(reason string, isFault bool) {
	if c.logged == nil || time.Since(c.since) > repeatComplaintAfter {
		c.since, c.logged = time.Now(), map[string]bool{}
	}
	if c.logged[reason] || len(c.logged) >= maxComplaints {
		return
	}
	c.logged[reason] = true
	level := slog.LevelInfo
	if isFault {
		level = slog.LevelWarn
	}
	c.logger.Log(context.Background(), level, "the election is held up", "reason", reason)
}
