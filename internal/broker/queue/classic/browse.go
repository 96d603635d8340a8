package classic

import (
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

func (s *store) Browse(page *queue.Page, from queue.Selection) error {
	if !from.Start.IsFirst() && from.Start.Kind != queue.AtOffset {
		return errs.Invalid.Errorf(`%s is not a stream, so it can be browsed only from "first" or an offset`, s.env)
	}
	reader := queue.Cursor{Levels: s}
	defer reader.Close()
	page.Next = from.Start.Value
	for {
		ids := s.readyFrom(page.Next)
		page.End = ids.Len() == 0
		if page.End || page.Full() {
			return nil
		}
		for page.Next = ids.From; page.Next < ids.To && !page.Full(); {
			entry, next, err := reader.Fetch(page.Next)
			if entry != nil && s.hidesHeaders(entry) {
				shown := *entry
				shown.Header = message.Public(entry.Header)
				entry = &shown
			}
			if err == nil {
				err = page.Consider(reader.Reader(), entry, page.Next, &from)
			}
			if err != nil {
				return err
			}
			page.Next = next
		}
	}
}

// readyFrom returns the first run of waiting messages from an ID on, which is empty if there is none.
func (s *store) readyFrom(id int64) ranges.Range {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ready.FirstFrom(id)
}
