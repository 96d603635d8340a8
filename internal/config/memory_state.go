package config

import "runnel/internal/units"

// BookmarkBytes is for the bookmarks of all streams, and PermissionBytes for permissions and topic permissions.
func (l *Limits) BookmarkBytes() int64   { return l.Memory / 8 }
func (l *Limits) PermissionBytes() int64 { return l.Memory / 8 }

// ProducersInAll is how many producers all streams together remember, at about 256 bytes each.
func (l *Limits) ProducersInAll() int { return l.AtOnce(2*units.KiB, 1<<30) }

// OversizedWriteBytes is for messages with very large properties, while they are written to consumers.
func (l *Limits) OversizedWriteBytes() int64 { return l.Memory / 8 }
