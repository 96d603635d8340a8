package offsets

import "slices"

// maxDeletions is how many deleted tags a file remembers for its copies.
const maxDeletions = 64

type deletion struct {
	tag string
	use uint64
}

func (f *File) noteDeletion(tag string) {
	if len(f.deletions) == maxDeletions {
		f.deletions = slices.Delete(f.deletions, 0, 1)
	}
	f.deletions = append(f.deletions, deletion{tag, f.lastUse + 1})
}

// Changes are what a copy of a [File] needs to catch up with it.
type Changes struct {
	// Bookmarks are in the order of [File.List].
	Bookmarks []Bookmark
	// Complete says that the file holds no others, so a copy must drop the rest.
	Complete bool
	// Version is to be passed to the next [File.ChangesSince] of the same open
	// file. It is 1 if the file never had a bookmark.
	Version uint64
}

// ChangesSince returns the bookmarks that were Put after an earlier call gave
// the version. For version 0, or if any was deleted since, it returns them all.
func (f *File) ChangesSince(version uint64) Changes {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.changes(version, version == 0 || len(f.deletedSince(version)) > 0)
}

// EditsSince is [File.ChangesSince] for a copy that can delete single tags, which it
// must do first. That spares it a large file's other bookmarks.
func (f *File) EditsSince(version uint64) (changes Changes, deleted []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	deleted = f.deletedSince(version)
	if version == 0 || len(deleted) == maxDeletions || len(deleted) > 0 && len(f.records) <= maxDeletions {
		return f.changes(version, true), nil
	}
	return f.changes(version, false), deleted
}

func (f *File) deletedSince(version uint64) (tags []string) {
	for _, d := range slices.Backward(f.deletions) {
		if d.use < version {
			break
		}
		tags = append(tags, d.tag)
	}
	return tags
}

func (f *File) changes(version uint64, complete bool) Changes {
	changes := Changes{Version: f.lastUse + 1, Complete: complete}
	for r := f.byUse.newest; r != nil && (complete || r.use >= version); r = r.older {
		changes.Bookmarks = append(changes.Bookmarks, r.Bookmark)
	}
	slices.Reverse(changes.Bookmarks)
	return changes
}
