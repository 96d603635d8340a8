package service

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"

	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/vfs"
)

// Most of these cannot be provoked by a test that may run as root.
func TestExplanationsNameCauseAndFix(t *testing.T) {
	wrap := func(err error) error {
		return fmt.Errorf("broker: %w", &fs.PathError{Op: "open", Path: "/d/f", Err: err})
	}
	for want, err := range map[string]error{
		"stop it, then check again": explainCheck("/d", wrap(vfs.ErrLocked)),
		"as the broker's user":      explainCheck("/d", wrap(syscall.EACCES)),
		"with a newer runnel":       explainCheck("/d", wrap(datadir.ErrNewerFormat)),
	} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q lacks %q", err, want)
		}
	}
}

func TestSecondSignalAbandonsTheStop(t *testing.T) {
	signals, release := make(chan os.Signal, 2), make(chan struct{})
	defer close(release)
	signals <- syscall.SIGINT
	err := runUntilSignalled(signals, slog.New(slog.DiscardHandler), func(stop <-chan struct{}) error {
		<-stop
		signals <- syscall.SIGINT
		<-release
		return nil
	})
	if !errors.Is(err, errStopCutShort) {
		t.Errorf("got %v", err)
	}
}

func TestLoggerFollowsTheSettings(t *testing.T) {
	for levelIndex, level := range []string{"debug", "info", "warn", "error"} {
		var out strings.Builder
		logger := newLogger(&out, config.Log{Level: level, Format: config.LogText}, new(slog.LevelVar))
		logger.Debug("m")
		logger.Info("m")
		logger.Warn("m")
		logger.Error("m")
		if got, want := strings.Count(out.String(), " msg=m\n"), 4-levelIndex; got != want {
			t.Errorf("level %s wrote %d text lines, want %d", level, got, want)
		}
	}
}

func TestReport(t *testing.T) {
	sound := queue.Report{Stream: true, VHost: "site", Name: "a", Messages: 1, Bytes: 1536, Segments: 1, Notes: []string{"a torn tail"}}
	damaged := queue.Report{Stream: true, VHost: "/", Name: "b\n\x1b[2J", Messages: 9, Bytes: 512, Segments: 2, Bookmarks: 1, Problems: []string{"tag \x1b\n"}}
	for want, report := range map[string]broker.CheckReport{
		`Data folder "/d"
Stream "a" in "site": ok, 1 message, 1.5 KiB in 1 segment, 0 bookmarks
  note: a torn tail

The folder is sound: 1 stream, 1 message, 1.5 KiB. There is nothing to do.
`: {Queues: []queue.Report{sound}},
		`Data folder "/d"
  damage: the version marker is zeroed
Stream "b\n\x1b[2J": DAMAGED, 9 messages, 512 B in 2 segments, 1 bookmark
  damage: tag \x1b\n

Found 2 problems in 1 stream, 9 messages, 512 B.

` + adviceOnDamage: {Problems: []string{"the version marker is zeroed"}, Queues: []queue.Report{damaged}},
	} {
		var got strings.Builder
		printReport(&got, "/d", report)
		if got.String() != want {
			t.Errorf("got\n%s\nwant\n%s", got.String(), want)
		}
	}
}
