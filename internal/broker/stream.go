package broker

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/config"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/offsets"
)

// stream is the contents of a stream: a log, and the bookmarks of its consumers.
type stream struct {
	*Queue
	log     *seglog.Log
	tracker *tracker
	// skipped counts the messages dropped before some consumer had read them.
	skipped atomic.Int64
	// bookmarksLost says that the start found their file missing.
	bookmarksLost bool

	limits atomic.Pointer[limits]
	// limitsMu is held while they are applied.
	limitsMu sync.Mutex
	// keptFrom is the offset from which retention spares messages, or 0. limitsMu guards it.
	keptFrom int64
	// appendMu is held while a parcel is stored.
	appendMu sync.Mutex
	drops    dropLedger
}

func openStream(q *Queue, onDamage func(seglog.Damage)) (contents, error) {
	b, s := q.broker, &stream{Queue: q}
	inForce, err := s.limitsWith(q.retentionChanges)
	if err != nil {
		return nil, err
	}
	s.limits.Store(inForce)
	options := seglog.LogOptions{
		SegmentBytes: b.segmentSize(),
		ReadUnsynced: b.config.Storage.Sync == config.SyncInterval,
		OnDamage:     onDamage,
		Copier:       q.copier(true),
	}
	if q.settings.segmentBytes != unset {
		options.SegmentBytes = min(q.settings.segmentBytes, maxSegmentBytes)
	}
	log, err := b.store.Open(q.dir(), options)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(q.dir(), BookmarksFile)
	bookmarks, err := offsets.Open(path, vfs.On(b.fs, offsets.Options{
		MaxBookmarks: b.config.Streams.MaxBookmarks,
		OnDamage: func(err error) {
			cause := strings.TrimPrefix(err.Error(), "offsets: "+path+": ")
			onDamage(seglog.Damage{Path: path, Cause: cause + ", so bookmarks may be lost"})
		},
	}))
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	s.log = log
	s.drops.accountedTo.Store(log.Stats().Start)
	if q.hasBookmarks {
		if _, err := vfs.FileSize(b.fs, path); errors.Is(err, fs.ErrNotExist) {
			s.bookmarksLost = true
			onDamage(seglog.Damage{Path: path, Cause: "the file is missing, so all bookmarks are lost"})
		}
	}
	s.tracker = &tracker{queue: s, file: bookmarks}
	s.tracker.recover()
	return s, nil
}

func filterValues(properties []byte, yield func(value []byte)) {
	filter.Values(amqp.Properties(properties).Headers(), yield)
}

func (s *stream) latestStamp() int64 { return s.log.Stats().Stamp }

func (s *stream) start() {
	if s.settings.messageTTLMillis != unset {
		s.logger().Warn("a stream ignores " + argMessageTTL + "; use " + argMaxAge)
	}
	if s.bookmarksLost {
		s.noteBookmarks(false)
	}
	s.applyLimits()
	s.broker.listStream(s, true)
}

// noteBookmarks records in the definition whether the bookmark file exists.
func (s *stream) noteBookmarks(exist bool) {
	b := s.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if s.hasBookmarks == exist || s.vhost.queues[s.name] != s.Queue {
		return
	}
	s.hasBookmarks = exist
	if b.definitions.Put(s.keyWith(queuePrefix), s.encode()) != nil {
		s.hasBookmarks = !exist // only the report of a loss depends on it
	}
}

func (s *stream) store(p *parcel) error {
	if l := s.limits.Load(); l.MaxLength > 0 || l.MaxLengthBytes > 0 {
		defer s.accountForDrops()
	}
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	for len(p.waiting()) > 0 {
		switch receipt, err := p.appendTo(s.log); {
		case err != nil:
			return err
		case receipt.Repeat:
			p.repeated(receipt.Count, receipt.Commit)
		default:
			p.stored(receipt.Count, receipt.Commit)
		}
	}
	return nil
}

func (s *stream) tick() {
	s.tracker.sync()
	s.logDrops()
}

func (s *stream) messageLogs() []*seglog.Log { return []*seglog.Log{s.log} }
func (s *stream) refuses(_, _ int) bool      { return false }
func (s *stream) count() int64               { return s.log.Stats().Records }
func (s *stream) drained() bool              { return false }
func (s *stream) expireOverdue()             {}
func (s *stream) unsent() UnsentDeadLetters  { return UnsentDeadLetters{} }
func (s *stream) saveUnsent() error          { return nil }
func (s *stream) keepOnlyUnsent()            {}
func (s *stream) abandon()                   {}
func (s *stream) stop()                      {}

func (s *stream) get(*ConsumeOptions) (Consumer, error) {
	return nil, refusal("basic.get cannot read the stream %s; use basic.consume", quoted(s.name))
}

func (s *stream) close() error {
	s.broker.listStream(s, false)
	s.logDrops()
	return errors.Join(s.log.Close(), s.tracker.close())
}

func (s *stream) verify(report *QueueReport, progress func(bytes int64)) error {
	err := verifyLog(s.log, report, progress)
	report.Messages, report.Bookmarks = s.count(), len(s.tracker.file.List())
	return err
}
