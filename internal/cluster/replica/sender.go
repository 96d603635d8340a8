package replica

import (
	"bytes"
	"errors"
	"maps"

	"runnel/internal/broker"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/seglog"
	"runnel/offsets"
)

// round is what has changed since the last one.
type round struct {
	// queues are all defined, by this round's definitions or earlier ones, or deleted.
	queues   []*broker.Queue
	defined  []definitions.Change
	sequence uint64
	// whole says that defined is every definition.
	whole bool
}

// sender writes rounds for one copy. It is for one goroutine.
type sender struct {
	broker *broker.Broker
	out    frameWriter
	// have is what the copy said of the logs that have no feed yet.
	have   map[logID][]byte
	queues map[*broker.Queue]*queueFeed
	// clock is the file as it was last sent, or nil.
	clock []byte

	// sendMessage is writeMessage, bound once. It writes for the log at, and selects that if it is unchosen.
	sendMessage func(head, data []byte) error
	at          logID
	needsSelect bool
}

// queueFeed is how far one queue has been sent.
type queueFeed struct {
	queue    *broker.Queue
	id       uint64
	messages map[string]*seglog.Feed
	acks     *seglog.Feed

	bookmarks *offsets.File
	// moved and deleted are captured, and not yet sent.
	moved   offsets.Changes
	deleted []string
}

func newSender(b *broker.Broker, out frameWriter, have map[logID][]byte) *sender {
	s := &sender{broker: b, out: out, have: have, queues: make(map[*broker.Queue]*queueFeed)}
	s.sendMessage = s.writeMessage
	return s
}

// capture fixes what send will bring, and returns its size. What says that a message
// is done with comes first, so that it never runs ahead of where the message went.
func (s *sender) capture(r *round) (feeds []*queueFeed, bytes int64, err error) {
	for _, q := range r.queues {
		if q.Closed() {
			continue
		}
		feed, err := s.feedFor(q)
		if err != nil {
			return nil, 0, err
		}
		if feed.acks != nil {
			bytes += feed.acks.Capture()
		} else {
			// Copies pass over what later messages have replaced, so they must not run ahead of those.
			if copies := feed.messages[datadir.KeysFolder]; copies != nil {
				bytes += copies.Capture()
			}
			feed.moved, feed.deleted = feed.bookmarks.EditsSince(feed.moved.Version)
		}
		feeds = append(feeds, feed)
	}
	for _, feed := range feeds {
		// It may have gone to a priority that was opened just now.
		if feed.acks != nil {
			if _, err := s.feedFor(feed.queue); err != nil {
				return nil, 0, err
			}
		}
		for folder, log := range feed.messages {
			if folder != datadir.KeysFolder {
				bytes += log.Capture()
			}
		}
	}
	return feeds, bytes, nil
}

func (s *sender) feedFor(q *broker.Queue) (*queueFeed, error) {
	// A stream gains a log when it begins to keep its keys, and a queue with the first message of a priority.
	feed := s.queues[q]
	if feed != nil && len(feed.messages) == len(q.MessageLogs()) {
		return feed, nil
	}
	if err := openHeldLevels(q, s.have); err != nil {
		return nil, err
	}
	files := q.Files()
	if feed == nil {
		feed = &queueFeed{queue: q, id: files.ID, messages: make(map[string]*seglog.Feed), bookmarks: files.Bookmarks}
	}
	var errs error
	open := func(folder string, log *seglog.Log) *seglog.Feed {
		at := logID{files.ID, folder}
		opened, err := log.NewFeed(s.have[at])
		errs = errors.Join(errs, err)
		delete(s.have, at)
		return opened
	}
	for folder, log := range files.Messages {
		if feed.messages[folder] == nil {
			feed.messages[folder] = open(folder, log)
		}
	}
	if files.Acks != nil && feed.acks == nil {
		feed.acks = open(datadir.AcksFolder, files.Acks)
	}
	s.queues[q] = feed
	return feed, errs
}

// openHeldLevels opens the priorities of which a copy has files, to be compared with them.
func openHeldLevels(q *broker.Queue, have map[logID][]byte) error {
	err := q.OpenLevels(func(folder string) bool { return have[logID{q.ID(), folder}] != nil })
	if errors.Is(err, seglog.ErrClosed) {
		return nil // the queue is deleted, as a later round will say
	}
	return err
}

// forgetDeleted lets go of the queues that are gone.
func (s *sender) forgetDeleted() {
	maps.DeleteFunc(s.queues, func(q *broker.Queue, _ *queueFeed) bool { return q.Closed() })
}

// send writes a round, but not the barrier after it. The broker stays open meanwhile.
func (s *sender) send(r *round, feeds []*queueFeed) error {
	if err := s.sendDefinitions(r); err != nil {
		return err
	}
	// A follower that left for lack of room must get some before it is sent more.
	for _, part := range [...]feedPart{(*seglog.Feed).SendDrops, (*seglog.Feed).Send} {
		for _, feed := range feeds {
			for folder, log := range feed.messages {
				if err := s.sendLog(logID{feed.id, folder}, log, part); err != nil {
					return err
				}
			}
		}
	}
	for _, feed := range feeds {
		var err error
		if feed.acks != nil {
			err = s.sendLog(logID{feed.id, datadir.AcksFolder}, feed.acks, (*seglog.Feed).Send)
		} else {
			err = s.sendBookmarks(feed)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) sendClock() error {
	clock, err := s.broker.ClockFile()
	if err != nil {
		clock = nil // without the file, messages only look younger
	}
	if s.clock != nil && bytes.Equal(clock, s.clock) {
		return nil
	}
	s.clock = append([]byte{}, clock...)
	return s.out.frame(kindClock, clock, nil)
}

func (s *sender) sendDefinitions(r *round) error {
	if len(r.defined) == 0 && !r.whole {
		return nil
	}
	for _, change := range r.defined {
		var err error
		switch {
		case change.Key == identityKey:
		case change.Deleted:
			err = s.out.frame(kindDelete, []byte(change.Key), nil)
		default:
			err = s.out.frame(kindPut, append(numbers(uint64(len(change.Key))), change.Key...), change.Value)
		}
		if err != nil {
			return err
		}
	}
	return s.out.frame(kindDefined, numbers(r.sequence, flagIf(r.whole, 1)), nil)
}

// feedPart is a method of a feed that sends.
type feedPart func(*seglog.Feed, func(head, data []byte) error) error

func (s *sender) sendLog(at logID, log *seglog.Feed, part feedPart) error {
	s.needsSelect, s.at = true, at
	err := part(log, s.sendMessage)
	if errors.Is(err, seglog.ErrClosed) {
		return nil // the queue is deleted, as a later round will say
	}
	return err
}

func (s *sender) writeMessage(head, data []byte) error {
	if s.needsSelect {
		s.needsSelect = false
		_ = s.out.selectLog(s.at) // the next frame meets the same error
	}
	return s.out.frame(kindLog, head, data)
}

func (s *sender) sendBookmarks(feed *queueFeed) error {
	if len(feed.moved.Bookmarks)+len(feed.deleted) == 0 && !feed.moved.Complete {
		return nil
	}
	err := s.out.selectLog(logID{queue: feed.id})
	for _, tag := range feed.deleted {
		err = s.out.frame(kindNoBookmark, nil, []byte(tag))
	}
	for _, b := range feed.moved.Bookmarks {
		flags := flagIf(b.Pinned, bookmarkPinned) | flagIf(b.Acknowledged, bookmarkAcknowledged)
		err = s.out.frame(kindBookmark, numbers(uint64(b.Offset), flags, uint64(b.Provisional)), []byte(b.Tag))
	}
	feed.moved.Bookmarks, feed.deleted = nil, nil
	if feed.moved.Complete {
		err = s.out.frame(kindAllBookmarks, numbers(flagIf(feed.moved.Version > 1, 1)), nil)
	}
	return err
}
