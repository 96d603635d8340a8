package stream

import (
	"errors"
	"path/filepath"
	"slices"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/vfs"
	"runnel/offsets"
)

func (s *store) Missing(level int) (ranges.Set, error) {
	if level == settings.CopiesLevel {
		return s.Copies().Gaps()
	}
	return s.log.Gaps()
}

// NoteSkipped has nothing to note, since the log's gaps are all that is missing.
func (s *store) NoteSkipped(int, *ranges.Set) {}

// Learns reports whether the follower has bookmarks that were lost here.
func (s *store) Learns(loan *queue.Loan) bool {
	return loan.Bookmarks && slices.ContainsFunc(s.lentBookmarks(loan), func(lent offsets.Bookmark) bool {
		_, has := s.tracker.file.Get(lent.Tag)
		return !has
	})
}

func (s *store) Restore(loan *queue.Loan, wantedIn func(level int) (ranges.Set, error)) (int64, error) {
	bounds := loan.Bounds[""]
	wanted, err := wantedIn(0)
	if err != nil {
		return 0, err
	}
	copied, err := s.restoreCopies(loan, wantedIn, &wanted)
	if err != nil {
		return 0, err
	}
	// The bookmarks go first, since after a crash nothing would show what they had passed over.
	if lent := s.lentBookmarks(loan); len(lent) > 0 {
		coming, err := s.log.Restorable(loan.Dir, &wanted)
		err = errors.Join(err, restoreBookmarks(s.tracker.file.File, lent, &coming, loan.Bookmarks || loan.Fresh))
		if err != nil {
			return 0, err
		}
	}
	restored, err := s.log.Restore(loan.Dir, &wanted, loan.Whole)
	if err == nil {
		err = errors.Join(s.log.SkipTo(bounds.To), s.log.DropBelow(bounds.From))
	}
	return restored.Len() + copied, err
}

// restoreCopies mends the log of kept messages, and has the next start look for keys among those that are coming back.
func (s *store) restoreCopies(loan *queue.Loan, wantedIn func(level int) (ranges.Set, error), wantedMessages *ranges.Set) (int64, error) {
	if s.Copies() == nil {
		return 0, nil
	}
	copies, bounds := s.Copies(), loan.Bounds[datadir.KeysFolder]
	wanted, err := wantedIn(settings.CopiesLevel)
	if err != nil {
		return 0, err
	}
	restored, err := copies.Restore(filepath.Join(loan.Dir, datadir.KeysFolder), &wanted, false)
	if err == nil {
		err = errors.Join(copies.SkipTo(bounds.To), copies.DropBelow(bounds.From))
	}
	if err != nil {
		return 0, err
	}
	coming, err := s.log.Restorable(loan.Dir, wantedMessages)
	if runs := coming.Runs(); len(runs) > 0 && err == nil {
		err = keylog.Uncover(copies, ranges.Range{From: runs[0].From, To: runs[len(runs)-1].To})
	}
	return restored.Len(), err
}

func (s *store) lentBookmarks(loan *queue.Loan) []offsets.Bookmark {
	file, err := offsets.Open(filepath.Join(loan.Dir, datadir.BookmarksFile), vfs.On(s.env.FS, offsets.Options{}))
	if err != nil {
		return nil // the messages matter more
	}
	defer file.Close()
	return file.List()
}

// restoreBookmarks sets back the bookmarks that passed over messages while those
// were lost. With missingToo set it also brings back those that are gone.
func restoreBookmarks(file *offsets.File, lent []offsets.Bookmark, restored *ranges.Set, missingToo bool) (err error) {
	for _, before := range lent {
		own, has := file.Get(before.Tag)
		unread := restored.FirstFrom(before.Offset)
		switch {
		case !has && missingToo:
			err = errors.Join(err, file.Put(before))
		case has && unread.Len() > 0 && own.Offset > unread.From:
			own.Offset, own.Provisional = unread.From, 0
			err = errors.Join(err, file.Put(own))
		}
	}
	return errors.Join(err, file.Sync())
}
