package queue

import (
	"runnel/internal/broker/settings"
	"runnel/internal/storage/seglog"
)

// Levels is the part that opens the log of a priority only when it is needed.
type Levels interface {
	// OpenLogs returns those that are open, by level. The result must not be modified.
	OpenLogs() []Level
	// Log returns nil if the level is closed, and so holds no message.
	Log(level int) *seglog.Log
	// Closed describes a level that is closed.
	Closed(level int) ClosedLevel
	// OpenLevel opens one for a follower or a repair, whatever the memory.
	OpenLevel(level int) error
	// SkipClosed is [Queue.SkipLost] for the closed ones.
	SkipClosed(floor, skip int64) error
}

// Level is an open log of messages. See [IDOf].
type Level struct {
	Number int
	Log    *seglog.Log
}

// ClosedLevel is what is remembered of a log that holds no message.
type ClosedLevel struct {
	// End is the offset after its last record, and Next the one that the next would get.
	End, Next int64
	// Stamp is the highest of its records, and DiskBytes what they still take.
	Stamp, DiskBytes int64
}

// MessageLogs returns the open logs of messages. A stream's log of copies is at [settings.CopiesLevel].
func (q *Queue) MessageLogs() (open []Level) {
	if q.Parts.Levels != nil {
		return q.Parts.Levels.OpenLogs()
	}
	for level, log := range q.Parts.Logs {
		open = append(open, Level{level, log})
	}
	if q.Parts.Keeper != nil && q.Parts.Keeper.Copies() != nil {
		open = append(open, Level{settings.CopiesLevel, q.Parts.Keeper.Copies()})
	}
	return open
}

// allLogs includes that of the acknowledgements.
func (q *Queue) allLogs() (logs []*seglog.Log) {
	for _, level := range q.MessageLogs() {
		logs = append(logs, level.Log)
	}
	if q.Parts.AckLog != nil {
		logs = append(logs, q.Parts.AckLog)
	}
	return logs
}

// log returns nil if the level is closed.
func (q *Queue) log(level int) *seglog.Log {
	if q.Parts.Levels != nil {
		return q.Parts.Levels.Log(level)
	}
	return q.Parts.Logs[level]
}

// NextOffset returns the offset that a level's next message will get.
func (q *Queue) NextOffset(level int) int64 {
	if log := q.log(level); log != nil {
		return log.Stats().Next
	}
	return q.Parts.Levels.Closed(level).Next
}

// EndOffset is NextOffset, but leaves out the offsets that recovery has skipped.
func (q *Queue) EndOffset(level int) int64 {
	if log := q.log(level); log != nil {
		return EndOf(log)
	}
	return q.Parts.Levels.Closed(level).End
}

// EndOf returns the offset after a log's last record, or a lower one if that cannot be read.
func EndOf(log *seglog.Log) int64 {
	end := log.Stats().Start
	_ = log.Extents(func(_, next int64) { end = next }) // as promised
	return end
}

// closedTotals returns the highest stamp of the closed levels, and their bytes together.
func (q *Queue) closedTotals() (stamp, diskBytes int64) {
	if q.Parts.Levels == nil {
		return 0, 0
	}
	for level := range q.Settings().Levels() {
		closed := q.Parts.Levels.Closed(level)
		stamp, diskBytes = max(stamp, closed.Stamp), diskBytes+closed.DiskBytes
	}
	return stamp, diskBytes
}

// OpenLevels opens the closed levels whose folders are wanted, so that [Queue.Files] lists them.
func (q *Queue) OpenLevels(wanted func(folder string) bool) error {
	resolved := q.Settings()
	for level := range resolved.Levels() {
		if q.log(level) == nil && wanted(resolved.FolderOf(level)) {
			if err := q.Parts.Levels.OpenLevel(level); err != nil {
				return err
			}
		}
	}
	return nil
}

// KeepLevelsOpen is for a backup, which could not follow a log that was closed and opened again.
func (s *Shared) KeepLevelsOpen() (release func()) {
	s.LevelsKept.RLock()
	return s.LevelsKept.RUnlock
}
