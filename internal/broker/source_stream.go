package broker

import (
	"strings"

	"runnel/internal/ranges"
	"runnel/offsets"
)

// streamSource forwards a stream, whose messages are always in sequence.
type streamSource struct {
	stream   *stream
	consumer Consumer
	tag      string
}

func (s *streamSource) mayRead(*ranges.Set) bool       { return true }
func (s *streamSource) number(int64, *ranges.Set) bool { return true }
func (s *streamSource) confirmed(ranges.Range)         {}

func (s *streamSource) putBack(unconfirmed *ranges.Set) {
	for _, offsets := range unconfirmed.Runs() {
		s.consumer.Settle(offsets, Requeued)
	}
}

func (s *streamSource) lag() Lag {
	bookmark, _ := s.stream.tracker.file.Get(s.tag)
	return Lag{Messages: s.stream.log.CountFrom(bookmark.Offset), Bookmark: bookmark.Offset}
}

// changeAnyBookmark is changeBookmark, which it lets work on a running uplink by
// stopping that first. offset is where the bookmark goes, or 0 for a delete.
//
// An uplink that goes back becomes a new producer. Otherwise the far side would
// drop all that it is asked to send again, even messages that it once skipped.
func (s *stream) changeAnyBookmark(tag string, offset int64, change func(offsets.Bookmark, bool) error) error {
	uplink, isUplink := strings.CutPrefix(tag, UplinkTagPrefix)
	if !isUplink {
		return s.changeBookmark(tag, change)
	}
	b := s.broker
	b.sources.mu.Lock()
	defer b.sources.mu.Unlock()
	if source := b.sources.open[tag]; source != nil && source.queue == s.Queue {
		consumer := source.consumer.(*streamConsumer)
		consumer.ended.Store(true)
		consumer.waker.Wake()
		<-source.closed
	}
	if bookmark, exists := s.tracker.file.Get(tag); exists && offset < bookmark.Offset {
		if err := s.forgetEras(uplink); err != nil {
			return err
		}
	}
	return s.changeBookmark(tag, change)
}
