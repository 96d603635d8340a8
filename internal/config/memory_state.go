package config

import "runnel/internal/units"

// BookmarkBytes is for the bookmarks of all streams, and PermissionBytes for permissions and topic permissions.
func (l *Limits) BookmarkBytes() int64   { return l.Memory / 8 }
func (l *Limits) PermissionBytes() int64 { return l.Memory / 8 }

// ProducersInAll is how many producers all streams together remember, at about 256 bytes each.
func (l *Limits) ProducersInAll() int { return l.AtOnce(2*units.KiB, 1<<30) }

// OversizedWriteBytes is for messages with very large properties, while they are written to consumers.
func (l *Limits) OversizedWriteBytes() int64 { return l.Memory / 8 }

// These count the open logs of priorities above 0, at about 2 KiB each. Beyond IdleLevels the drained
// ones are closed, beyond OpenLevels a message opens no other, and beyond StoredLevels nor does a start.
func (l *Limits) IdleLevels() int64   { return l.Memory / (64 * units.KiB) }
func (l *Limits) OpenLevels() int64   { return l.Memory / (8 * units.KiB) }
func (l *Limits) StoredLevels() int64 { return l.Memory / (3 * units.KiB) }

// DelayedMessages is how many may wait in all delayed exchanges, and DelaySlots how many
// of those are kept in order, at 16 bytes each.
func (l *Limits) DelayedMessages() int64 { return l.Memory / 64 }
func (l *Limits) DelaySlots() int64      { return l.Memory / 256 }

// CacheBytes is the most that one queue or exchange may take for de-duplication, out of DefinitionBytes.
func (l *Limits) CacheBytes() int64 { return l.Memory / 8 }
