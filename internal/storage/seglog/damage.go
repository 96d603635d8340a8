package seglog

import (
	"fmt"
	"strings"

	"runnel/internal/storage/vfs"
)

// Damage describes something that was found broken.
type Damage struct {
	// Path is the file, and From and To the bad bytes in it, if known.
	Path     string
	From, To int64
	// Cause says what was wrong.
	Cause string
	// The records from FirstOffset up to NextOffset are lost. Both are zero if no
	// record is; NextOffset alone is zero if the end is not known.
	FirstOffset, NextOffset int64
	// Torn says that this is the unfinished write that a crash leaves behind.
	Torn bool
	// Unsynced says that a sync failed, so the records were never confirmed.
	Unsynced bool
	// Copy is where the bad bytes were kept, if they were.
	Copy string
}

// String describes the damage in one line.
func (d Damage) String() string {
	var text strings.Builder
	text.WriteString(d.Path)
	if d.To > d.From {
		fmt.Fprintf(&text, ": bytes %d to %d", d.From, d.To-1)
	}
	text.WriteString(": " + d.Cause)
	switch {
	case d.Torn:
	case d.NextOffset > d.FirstOffset:
		fmt.Fprintf(&text, "; offsets %d to %d are lost", d.FirstOffset, d.NextOffset-1)
	case d.FirstOffset > 0 && d.NextOffset == 0:
		fmt.Fprintf(&text, "; offsets from %d may be lost", d.FirstOffset)
	default:
		text.WriteString("; no message is lost")
	}
	return text.String()
}

func (l *Log) report(damage Damage) {
	if damage.FirstOffset == damage.NextOffset {
		damage.FirstOffset, damage.NextOffset = 0, 0
	}
	if l.onDamage != nil {
		l.onDamage(damage)
	}
}

// keepAndReport copies the bad bytes aside, as far as the file has them and the
// disk has room, and reports the damage.
func (l *Log) keepAndReport(damage Damage, fileBytes int64) {
	if strings.HasSuffix(damage.Path, compressedSuffix) && fileBytes > 0 {
		// The positions are those of the plain segment, so they say nothing about this file.
		if size, err := vfs.FileSize(l.store.fs, damage.Path); err == nil {
			damage.From, damage.To, fileBytes = 0, size, size
		}
	}
	to := min(damage.To, fileBytes)
	if to > damage.From {
		if path, err := vfs.KeepAside(l.store.fs, damage.Path, damage.From, to); err == nil {
			damage.Copy = path
		}
	}
	l.report(damage)
}

// keepWholeAndReport is keepAndReport for a file that will be replaced as a whole.
func (l *Log) keepWholeAndReport(damage Damage) {
	if size, err := vfs.FileSize(l.store.fs, damage.Path); err == nil && !damage.Torn {
		damage.To = size
	}
	l.keepAndReport(damage, damage.To)
}
