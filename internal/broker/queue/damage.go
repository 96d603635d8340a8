package queue

import (
	"errors"
	"path/filepath"
	"slices"
	"syscall"

	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

func (q *Queue) logDamage(damage seglog.Damage) {
	env := q.Env
	if filepath.Base(damage.Path) == datadir.BookmarksFile {
		q.bookmarksDamaged.Store(true)
	}
	// A follower can perhaps make this good.
	if env.replicated() && damage.FirstOffset > 0 && !damage.Torn && !damage.Unsynced {
		env.Followers.Damaged()
	}
	if damage.Torn {
		env.Counters.TornTails.Add(1)
	} else {
		q.damage.Add(1)
		env.Counters.Damage.Add(1)
	}
	logger := env.Logger().With("detail", damage.String())
	if damage.Copy != "" {
		logger = logger.With("kept", damage.Copy)
	}
	switch {
	case damage.Torn:
		logger.Warn("recovered from an unclean stop")
	case damage.NextOffset > 0:
		logger.Error("damage found", "first_lost_offset", damage.FirstOffset, "last_lost_offset", damage.NextOffset-1)
	case damage.FirstOffset > 0:
		logger.Error("damage found", "first_lost_offset", damage.FirstOffset)
	default:
		logger.Error("damage found")
	}
}

// BookmarksDamaged reports whether the start found their file damaged or missing.
func (q *Queue) BookmarksDamaged() bool { return q.bookmarksDamaged.Load() }

// Replaceable reports whether the queue's own files keep it from being opened. One that
// lacks room is waiting for a replay of the commit log, which needs its folder in place.
func (q *Queue) Replaceable() bool {
	if vfs.IsFull(q.fault) {
		return false
	}
	passing := func(cause error) bool { return errors.Is(q.fault, cause) }
	return q.fault != nil && !slices.ContainsFunc([]error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, seglog.ErrUnsupported}, passing)
}

// SetAside moves the folder of a queue that could not be opened to the damaged ones, and returns its new path.
func (q *Queue) SetAside() (string, error) { return q.Env.Folder.SetAside(q.ID()) }

// Report is what a check found in one queue or stream.
type Report struct {
	VHost, Name         string
	Stream              bool
	Messages, Bytes     int64
	Segments, Bookmarks int
	// Problems describes damage, and Notes what a crash is expected to leave.
	Problems, Notes []string
}

// Check opens the queue, reads every byte of it and closes it. Its file system must refuse writes.
func (q *Queue) Check(id uint64, open Opener, progress func(bytes int64)) Report {
	report := Report{VHost: q.Env.VHost, Name: q.Name(), Stream: q.IsStream()}
	err := q.open(id, open, func(damage seglog.Damage) {
		if damage.Torn {
			report.Notes = append(report.Notes, damage.String())
		} else {
			report.Problems = append(report.Problems, damage.String())
		}
	})
	if err == nil {
		err = q.verify(&report, progress)
		_ = q.Close() // it cannot write what recovery wanted to
	}
	if err != nil {
		report.Problems = append(report.Problems, err.Error())
	}
	return report
}

func (q *Queue) verify(report *Report, progress func(bytes int64)) (err error) {
	for _, log := range q.allLogs() {
		err = errors.Join(err, log.Verify(progress))
		stats := log.Stats()
		report.Bytes, report.Segments = report.Bytes+stats.Bytes, report.Segments+stats.Segments
	}
	report.Messages = q.Parts.Store.Count()
	if file := q.Parts.BookmarkFile; file != nil {
		report.Bookmarks = len(file.List())
	}
	return err
}
