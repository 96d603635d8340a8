package faults

import (
	"fmt"
	"slices"
)

// maxBookmarks is low, so that workloads evict and compact.
const maxBookmarks = 4

// streamModel is what a stream promises beyond keeping its messages.
type streamModel struct {
	offsetOf      map[int]int64
	idAt          map[int64]int
	highestOffset int64
	bookmarks     map[string]*bookmarkModel
	tagsEverMade  int
}

// bookmarkModel bounds a bookmark, in message IDs.
type bookmarkModel struct {
	// certain is false while it is being made, and once it may have been evicted.
	certain, pinned bool
	// Every message from owedFrom on must be delivered.
	owedFrom int
	// No message below saved is delivered after kill -9, nor below synced after a power cut.
	saved, synced int
	// used says that this broker process has written it, and so will sync it.
	used bool
}

func newStreamModel() *streamModel {
	return &streamModel{offsetOf: map[int]int64{}, idAt: map[int64]int{}, bookmarks: map[string]*bookmarkModel{}}
}

func (s *streamModel) saw(deliveries []delivery) {
	for _, d := range deliveries {
		s.offsetOf[d.id], s.idAt[d.offset] = d.offset, d.id
		s.highestOffset = max(s.highestOffset, d.offset)
	}
}

func (s *streamModel) checkOffsets(deliveries []delivery) error {
	for i, d := range deliveries {
		if id, seen := s.idAt[d.offset]; seen && id != d.id {
			return fmt.Errorf("offset %d was message %d and is now %d", d.offset, id, d.id)
		}
		if offset, seen := s.offsetOf[d.id]; seen && offset != d.offset {
			return fmt.Errorf("message %d moved from offset %d to %d", d.id, offset, d.offset)
		}
		if i > 0 && d.offset <= deliveries[i-1].offset {
			return fmt.Errorf("offset %d comes after %d", d.offset, deliveries[i-1].offset)
		}
	}
	return nil
}

// expectBookmark notes that a tag is about to be used. A new one may evict any
// that is not pinned.
func (s *streamModel) expectBookmark(tag string, pinned bool, owedFrom int) {
	if known := s.bookmarks[tag]; known != nil && known.certain {
		return
	}
	if s.tagsEverMade++; s.tagsEverMade > maxBookmarks {
		for otherTag, other := range s.bookmarks {
			if !other.pinned && !other.certain {
				delete(s.bookmarks, otherTag)
			}
			other.certain = other.certain && other.pinned
		}
	}
	if s.bookmarks[tag] == nil {
		s.bookmarks[tag] = &bookmarkModel{pinned: pinned, owedFrom: owedFrom}
	}
}

func (s *streamModel) bookmarksSynced() {
	for _, b := range s.bookmarks {
		if b.used {
			b.synced = b.saved
		}
	}
}

func (s *streamModel) crashed(cause crash) {
	for _, b := range s.bookmarks {
		if b.used = false; cause == powerCut {
			b.saved = b.synced
		}
	}
}

// checkResumed judges what a tag got of a stream's messages, when it would have
// got none without a bookmark.
func (b *bookmarkModel) checkResumed(got, all []delivery, cause crash) error {
	passed := len(all) - len(got)
	if passed < 0 || !slices.Equal(got, all[passed:]) {
		return fmt.Errorf("got %v, which is not the end of %v", got, all)
	}
	if len(got) == 0 && !b.certain {
		return nil
	}
	if passed > 0 && all[passed-1].id >= b.owedFrom {
		return fmt.Errorf("skips message %d, though it settled none from %d on", all[passed-1].id, b.owedFrom)
	}
	settled := b.synced
	if cause == kill {
		settled = b.saved
	}
	if len(got) > 0 && got[0].id < settled {
		return fmt.Errorf("went back to message %d, though all below %d were safely settled", got[0].id, settled)
	}
	return nil
}
