package settings

import "runnel/internal/storage/datadir"

const (
	// HighLevel is where a quorum queue without x-max-priority keeps the messages from highPriority
	// up. It comes after the normal ones, whose IDs are those of format 1.
	HighLevel    = 1
	highPriority = 5
	// CopiesLevel is the level by which a repair knows the log of a stream's current values.
	CopiesLevel = 1
)

// HasHighLevel reports whether the queue has RabbitMQ's two priorities for quorum queues.
func (s *Queue) HasHighLevel() bool {
	return s.MaxPriority == 0 && s.Type == TypeQuorum
}

// Levels is how many logs of messages the queue may have, apart from a stream's copies.
func (s *Queue) Levels() int {
	if s.HasHighLevel() {
		return HighLevel + 1
	}
	return int(s.MaxPriority) + 1
}

// LevelFor returns the number of the log for messages of a priority.
func (s *Queue) LevelFor(priority uint8) int {
	if priority >= highPriority && s.HasHighLevel() {
		return HighLevel
	}
	return int(s.MaxPriority - min(int64(priority), s.MaxPriority))
}

// PriorityOf returns the lowest priority of the messages in a log.
func (s *Queue) PriorityOf(level int) int64 {
	if level == HighLevel && s.HasHighLevel() {
		return highPriority
	}
	return s.MaxPriority - int64(level)
}

// FolderOf returns a log's folder within the queue's.
func (s *Queue) FolderOf(level int) string {
	if s.IsStream() && level == CopiesLevel {
		return datadir.KeysFolder
	}
	return datadir.PriorityFolder(s.PriorityOf(level))
}
