package stream

import (
	"slices"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/offsets"
)

func (s *store) ListBookmarks() (infos []queue.BookmarkInfo) {
	retaining := s.retention().RetainFor
	add := func(name string, offset int64, awaited bool) {
		missed, _ := s.log.Dropped(offset)
		infos = append(infos, queue.BookmarkInfo{
			VHost: s.env.VHost, Stream: s.env.Name, Name: name, Offset: offset, Lag: s.log.CountFrom(offset), Missed: missed,
			State: queue.StateAbsent, Retains: slices.Contains(retaining, name), Awaited: awaited,
		})
	}
	for _, bookmark := range s.tracker.file.List() {
		add(bookmark.Tag, resumeOffset(bookmark), false)
	}
	for _, name := range retaining {
		if !slices.ContainsFunc(infos, func(info queue.BookmarkInfo) bool { return info.Name == name }) {
			add(name, s.log.Stats().Start, true)
		}
	}
	return infos
}

func (s *store) SetBookmark(name string, offset int64) error {
	err := s.changeBookmark(name, func(bookmark offsets.Bookmark, _ bool) error {
		bookmark.Tag, bookmark.Offset, bookmark.Provisional, bookmark.Pinned = name, offset, 0, true
		return s.tracker.putMakingRoom(bookmark)
	})
	if err != nil {
		return err
	}
	s.env.NoteBookmarks(true)
	s.env.Logger().Info("a bookmark was set", "consumer", name, "bookmark", offset)
	return nil
}

func (s *store) DeleteBookmark(name string) error {
	err := s.changeBookmark(name, func(_ offsets.Bookmark, exists bool) error {
		if !exists {
			return errs.NotFound.Errorf("no bookmark %s in %s", errs.Quote(name), s.env)
		}
		s.tracker.remove(name)
		return nil
	})
	if err == nil {
		s.env.Logger().Info("a bookmark was deleted", "consumer", name)
	}
	return err
}

// changeBookmark calls change, with tracker.mu held, unless the bookmark is in use.
func (s *store) changeBookmark(name string, change func(bookmark offsets.Bookmark, exists bool) error) error {
	// Retention must not act on the old place once the bookmark has moved back.
	s.retentionMu.Lock()
	t := s.tracker
	t.mu.Lock()
	var err error
	switch live := t.live[name]; {
	case t.closed:
		err = s.env.Gone()
	case live != nil:
		err = errs.Locked.Errorf("bookmark %s of %s is in use; stop its consumers first", errs.Quote(name), s.env)
	default:
		err = change(t.file.Get(name))
	}
	t.mu.Unlock()
	s.updateKeep(s.retention())
	s.retentionMu.Unlock()
	if err != nil {
		return err
	}
	if err := t.sync(); err != nil {
		return s.env.StorageError("store a bookmark", err)
	}
	s.ApplyRetention()
	return s.env.AwaitCopies()
}
