// Package uplink is the broker's side of uplinks. A [Source] reads a queue for one,
// and names each message so that the far side can drop repeats. A [Peer] is an uplink
// that publishes here, and is kept from bringing a queue what it has had.
//
// Lock order: Sources.mu comes before every other lock of the broker, and arrivals.mu only before a log's.
package uplink

import (
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/definitions"
	"runnel/internal/throttle"
)

// Definitions is where the names that must outlive a start are kept.
type Definitions struct {
	// Locker guards Store.
	sync.Locker
	Store *definitions.Store
	// Put is Store.Put, once the data folder is sound.
	Put func(key string, value []byte) error
}

// Queue is a queue with what uplinks know about it.
type Queue struct {
	*queue.Queue
	// origin is nil until an uplink has read the queue. Changing it takes the lock of the definitions.
	origin            atomic.Pointer[originRecord]
	retries, warnings throttle.Throttle
	arrivals          arrivals
}

func (q *Queue) key(prefix string) string { return definitions.Key(prefix, q.Env.VHost, q.Name()) }

// Sources are the open ones of a broker.
type Sources struct {
	definitions Definitions
	// room is for the bodies that are sent, and incoming for those that are pulled.
	room, incoming room

	// mu is held through an open, and through an operator's move of an uplink's bookmark.
	mu sync.Mutex
	// open holds them by consumer tag.
	open map[string]*Source
	// transientEpoch names the messages of the queues that end with the broker.
	transientEpoch string
}

// Begin draws new names for what arrives from now on, in every queue that an uplink
// has ever read. It must come before any message does.
func Begin(stored Definitions, queues []*Queue) *Sources {
	s := &Sources{definitions: stored, open: make(map[string]*Source)}
	s.beginRuns(queues)
	s.beginEpochs(queues)
	return s
}

// BeginLate does the same for a queue that could not be opened then. The caller
// holds the lock of the definitions.
func (s *Sources) BeginLate(q *Queue) {
	var record originRecord
	if json.Unmarshal(s.definitions.Store.Get(q.key(originPrefix)), &record) == nil && record.Queue == q.ID() {
		s.storeOrigin(q, record.next(q.logEnds()))
	}
	for key := range s.definitions.Store.All() {
		rest, isRecord := strings.CutPrefix(key, epochsPrefix)
		if uplink, _, _ := strings.Cut(rest, " "); isRecord && q.epochsKey(uplink) == key {
			s.beginEpoch(q, uplink)
		}
	}
}

// MoveBookmark calls move, which sets a stream's bookmark to an offset or, if that is
// zero, deletes it. If the bookmark is a running uplink's, it stops that first.
//
// An uplink that goes back becomes a new producer. Otherwise the far side would
// drop all that it is asked to send again, even messages that it once skipped.
func (s *Sources) MoveBookmark(q *Queue, tag string, offset int64, move func() error) error {
	uplink, isUplink := strings.CutPrefix(tag, queue.UplinkTagPrefix)
	if !isUplink {
		return move()
	}
	uplink, isLive := strings.CutSuffix(uplink, queue.LiveTagSuffix)
	s.mu.Lock()
	defer s.mu.Unlock()
	if source := s.open[queue.UplinkTagPrefix+uplink]; source != nil && source.queue == q {
		source.consumer.End()
		<-source.closed
	}
	if bookmark, exists := q.Parts.BookmarkFile.Get(tag); exists && offset < bookmark.Offset {
		if isLive && offset > 0 {
			return errs.Invalid.Errorf("bookmark %s only moves forward; to send messages again, move %s", errs.Quote(tag), errs.Quote(queue.UplinkTagPrefix+uplink))
		} else if isLive {
			return move()
		}
		if err := q.deleteLiveBookmark(uplink); err != nil {
			return err
		}
		if err := s.forgetEpochs(q, uplink); err != nil {
			return err
		}
	}
	return move()
}
