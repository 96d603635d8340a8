package stream

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/filter"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/offsets"
)

const (
	maxSegmentBytes = 1 << 30
	// earliestLikelyTime is 2001 in seconds. Few streams reach such an offset.
	earliestLikelyTime = 1_000_000_000
)

// store is all the parts of one stream.
type store struct {
	env     *queue.Env
	log     *seglog.Log
	tracker *tracker
	// skipped counts the messages dropped before some consumer had read them.
	skipped atomic.Int64
	// bookmarksLost says that the start found their file missing.
	bookmarksLost bool

	// retentionMu is held while retention is applied.
	retentionMu sync.Mutex
	// keptFrom is the offset from which retention spares messages, or 0. retentionMu guards it.
	keptFrom int64
	// appendMu is held while a batch is appended.
	appendMu  sync.Mutex
	drops     dropLedger
	untracked untracked
}

// Open is the [queue.Opener] of this kind.
func Open(env *queue.Env, onDamage func(seglog.Damage)) (queue.Parts, error) {
	options := seglog.LogOptions{
		SegmentBytes: env.Disk.SegmentSize(),
		ReadUnsynced: env.Config.Storage.Sync == config.SyncInterval,
		OnDamage:     onDamage,
	}
	if own := env.Settings().SegmentBytes; own != args.Unset {
		options.SegmentBytes = min(own, maxSegmentBytes)
	}
	log, err := env.OpenLog("", options)
	if err != nil {
		return queue.Parts{}, err
	}
	path := filepath.Join(env.Dir(), datadir.BookmarksFile)
	bookmarks, err := env.CommitLog.OpenBookmarks(env.FS, path, offsets.Options{
		MaxBookmarks: env.Config.Streams.MaxBookmarks,
		OnDamage: func(err error) {
			cause := strings.TrimPrefix(err.Error(), "offsets: "+path+": ")
			onDamage(seglog.Damage{Path: path, Cause: cause + ", so bookmarks may be lost"})
		},
	})
	if err != nil {
		return queue.Parts{}, errors.Join(err, log.Close())
	}
	s := &store{env: env, log: log}
	s.drops.accountedTo.Store(log.Stats().Start)
	if env.HadBookmarks {
		if _, err := vfs.FileSize(env.FS, path); errors.Is(err, fs.ErrNotExist) {
			s.bookmarksLost = true
			onDamage(seglog.Damage{Path: path, Cause: "the file is missing, so all bookmarks are lost"})
		}
	}
	s.tracker = &tracker{env: env, file: bookmarks}
	s.tracker.recover(log)
	return queue.Parts{Store: s, Repairer: s, Forwarder: s, Logs: []*seglog.Log{log}, BookmarkFile: bookmarks.File, Bookmarks: s, Retainer: s}, nil
}

// Labels yields the values by which a log indexes a message, for filters.
func Labels(properties []byte, yield func(value []byte)) {
	filter.Values(message.Headers(properties), yield)
}

func (s *store) Start() {
	if s.env.Settings().MessageTTLMillis != args.Unset {
		s.env.Logger().Warn("a stream ignores " + queue.ArgMessageTTL + "; use " + queue.ArgMaxAge)
	}
	if s.bookmarksLost {
		s.env.NoteBookmarks(false)
	}
	s.ApplyRetention()
}

func (s *store) Append(b *queue.Batch) error {
	if l := s.retention(); l.MaxLength > 0 || l.MaxLengthBytes > 0 {
		defer s.accountForDrops()
	}
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	for len(b.Waiting()) > 0 {
		receipt, err := b.AppendTo(s.log)
		switch {
		case err != nil:
			return err
		case receipt.Repeat:
			b.Repeated(receipt.Count, receipt.Commit)
		default:
			b.Stored(receipt.Count, receipt.Commit)
		}
	}
	return nil
}

func (s *store) Count() int64 { return s.log.Stats().Records }

func (s *store) Describe(info *queue.Info) {
	stats := s.log.Stats()
	info.Messages, info.FirstOffset, info.NextOffset = stats.Records, stats.Start, stats.Next
	info.Retention = *s.retention()
	if stats.Records > 0 {
		info.OldestTime, info.NewestTime = time.UnixMilli(stats.OldestTime), time.UnixMilli(stats.NewestTime)
	}
}

func (s *store) Locate(p queue.Position) (int64, error) {
	stats := s.log.Stats()
	var offset int64
	var err error
	switch p.Kind {
	case queue.Unspecified, queue.AtFirst:
		offset = stats.Start
	case queue.AtLast:
		offset = s.log.NewestSegment()
	case queue.AtNext:
		offset = stats.Next
	case queue.AtOffset:
		if p.Value > stats.Next && p.Value >= earliestLikelyTime {
			s.env.Logger().Warn("a consumer's x-stream-offset is past the end and looks like a Unix time, so it starts at the next message; "+
				"to start at a time, send the AMQP timestamp type (a Date or datetime), in seconds", "offset", p.Value)
		}
		offset = min(max(p.Value, stats.Start), stats.Next)
	case queue.BeforeEnd:
		offset, err = s.log.Last(p.Value)
	case queue.AtTimestamp:
		offset, err = s.log.AtTime(p.Value * 1000)
	case queue.AtAge:
		now, _ := s.env.Clock.Now()
		offset, err = s.log.AtTime((now - time.Duration(p.Value).Milliseconds()) / 1000 * 1000)
	}
	if err != nil {
		s.env.ReportFailure("find a consumer's start", err)
		return 0, errs.Internal.Errorf("could not read queue %s: %s", errs.Quote(s.env.Name), errs.Cause(err))
	}
	return offset, nil
}

func (s *store) Browse(page *queue.Page, from queue.Selection) error {
	offset, err := s.Locate(from.Start)
	if err != nil {
		return err
	}
	reader := s.log.NewReader(offset, selectionFor(from.Filter))
	defer reader.Close()
	for err == nil && !page.Full() {
		var entry *seglog.Entry
		if entry, err = reader.Next(); err == nil {
			err = page.Consider(reader, entry, reader.Offset()-1, from.Filter)
		}
	}
	page.Next = reader.Offset()
	page.End = errors.Is(err, io.EOF) || err == nil && page.Next >= s.log.Stats().Next
	if page.End {
		return nil
	}
	return err
}

// Purge counts nothing as unread: someone asked for it.
func (s *store) Purge() (int64, error) {
	s.drops.mu.Lock()
	defer s.drops.mu.Unlock()
	end := s.log.Stats().Next
	purged, err := s.log.Purge()
	if err == nil && s.env.Followers != nil {
		err = s.log.DropBelow(end) // a follower may have what is lost here
	}
	s.drops.accountedTo.Store(s.log.Stats().Start)
	return purged, err
}

func (s *store) Tick() {
	s.env.BookmarkSyncs.Add(s.tracker.file, func(err error) { _ = s.tracker.synced(err) })
	s.logDrops()
}

func (s *store) Close() error {
	s.logDrops()
	return errors.Join(s.log.Close(), s.tracker.close())
}
