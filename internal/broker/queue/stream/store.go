package stream

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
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
	"runnel/internal/broker/settings"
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
	keeper    keeper
}

func readsUnsynced(env *queue.Env) bool { return env.Config.Storage.Sync == config.SyncInterval }

// Open is the [queue.Opener] of this kind.
func Open(env *queue.Env, onDamage func(seglog.Damage)) (queue.Parts, error) {
	s := &store{env: env}
	s.keeper.onDamage = onDamage
	options := seglog.LogOptions{
		SegmentBytes: env.Disk.SegmentSize(),
		ReadUnsynced: readsUnsynced(env),
		OnDamage:     s.noteDamage,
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
	s.log, s.keeper.slackBytes = log, min(max(options.SegmentBytes, minSlackBytes), maxSlackBytes)
	s.drops.accountedTo.Store(log.Stats().Start)
	if env.HadBookmarks {
		if _, err := vfs.FileSize(env.FS, path); errors.Is(err, fs.ErrNotExist) {
			s.bookmarksLost = true
			onDamage(seglog.Damage{Path: path, Cause: "the file is missing, so all bookmarks are lost"})
		}
	}
	s.tracker = &tracker{env: env, file: bookmarks}
	s.tracker.recover(log)
	s.countEarlierDrops()
	if err := s.openKeys(); err != nil {
		return queue.Parts{}, errors.Join(err, s.Close())
	}
	return queue.Parts{Store: s, Repairer: s, Forwarder: s, Logs: []*seglog.Log{log}, BookmarkFile: bookmarks.File, Bookmarks: s, Retainer: s, Keeper: s}, nil
}

// Labels yields the values by which a log indexes a message, for filters.
func Labels(properties []byte, yield func(value []byte)) {
	filter.Values(message.Headers(properties), yield)
}

func (s *store) Start() {
	if s.env.Settings().MessageTTLMillis != args.Unset {
		s.env.Logger().Warn("a stream ignores " + settings.ArgMessageTTL + "; use " + settings.ArgMaxAge)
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
	if keys := s.Keys(); keys != nil {
		err := s.appendKeyed(keys, b)
		s.appendMu.Unlock()
		s.maintainAfterAppend()
		return err
	}
	defer s.appendMu.Unlock()
	for len(b.Waiting()) > 0 {
		receipt, err := b.AppendTo(s.log)
		if err != nil {
			return err
		}
		noteReceipt(b, &receipt)
	}
	return nil
}

func noteReceipt(b *queue.Batch, receipt *seglog.Receipt) {
	if receipt.Repeat {
		b.Repeated(receipt.Count, receipt.Commit)
	} else {
		b.Stored(receipt.Count, receipt.Commit)
	}
}

func (s *store) Count() int64 {
	count := s.log.Stats().Records
	if keys := s.Keys(); keys != nil {
		count += keys.Kept().Count
	}
	return count
}

func (s *store) Describe(info *queue.Info) {
	stats := s.log.Stats()
	info.Messages, info.FirstOffset, info.NextOffset = stats.Records, stats.Start, stats.Next
	info.Retention, info.MissedBefore = *s.retention(), s.drops.before
	if stats.Records > 0 {
		info.OldestTime, info.NewestTime = time.UnixMilli(stats.OldestTime), time.UnixMilli(stats.NewestTime)
	}
	if keys := s.Keys(); keys != nil {
		kept := keys.Kept()
		info.Messages, info.FirstOffset, info.Keys = info.Messages+kept.Count, kept.First, keys.Stats().Keys
		if kept.Count > 0 {
			info.OldestTime = time.UnixMilli(kept.OldestTime)
			info.NewestTime = cmp.Or(info.NewestTime, time.UnixMilli(kept.NewestTime))
		}
	}
}

func (s *store) Locate(p queue.Position) (int64, error) {
	stats := s.log.Stats()
	var offset int64
	var err error
	switch p.Kind {
	case queue.Unspecified, queue.AtFirst:
		offset = s.first()
	case queue.AtCurrent:
		return 0, errs.Invalid.Errorf(`"current" is not one place in a stream, so only a consumer can start there`)
	case queue.AtLast:
		offset = s.log.NewestSegment()
	case queue.AtNext:
		offset = stats.Next
	case queue.AtOffset:
		if p.Value > stats.Next && p.Value >= earliestLikelyTime {
			s.env.Logger().Warn("a consumer's x-stream-offset is past the end and looks like a Unix time, so it starts at the next message; "+
				"to start at a time, send the AMQP timestamp type (a Date or datetime), in seconds", "offset", p.Value)
		}
		offset = min(max(p.Value, s.first()), stats.Next)
	case queue.BeforeEnd:
		offset, err = s.log.Last(p.Value)
	case queue.AtTimestamp:
		offset, err = s.atTime(p.Value * 1000)
	case queue.AtAge:
		now, _ := s.env.Clock.Now()
		offset, err = s.atTime((now - time.Duration(p.Value).Milliseconds()) / 1000 * 1000)
	}
	if err != nil {
		return 0, s.readError("find a consumer's start", err)
	}
	return offset, nil
}

func (s *store) readError(action string, err error) error {
	s.env.ReportFailure(action, err)
	return errs.Internal.Errorf("could not read queue %s: %s", errs.Quote(s.env.Name), errs.Cause(err))
}

func (s *store) atTime(millis int64) (int64, error) {
	if keys := s.Keys(); keys != nil {
		start := s.log.Stats().Start
		if offset, err := keys.AtTime(millis, start); err != nil || offset < start {
			return offset, err
		}
	}
	return s.log.AtTime(millis)
}

// startOf is Locate for a reader, which may also begin with the current values.
func (s *store) startOf(p queue.Position) (int64, error) {
	if p.Kind != queue.AtCurrent {
		return s.Locate(p)
	}
	if s.Keys() == nil {
		return 0, s.env.NoCurrentValues()
	}
	return max(p.Value, s.first()), nil
}

// Browse shows the current values without what follows them.
func (s *store) Browse(page *queue.Page, from queue.Selection) error {
	offset, err := s.startOf(from.Start)
	if err != nil {
		return err
	}
	current, end := from.Start.Kind == queue.AtCurrent, int64(math.MaxInt64)
	// The page must see every message, to end a search that goes on for long.
	reader, err := s.openReader(offset, &queue.Selection{Filter: from.Filter}, current)
	if err != nil {
		return err
	}
	defer reader.Close()
	if current {
		end = reader.keyed.SnapshotEnd()
	}
	for err == nil && !page.Full() && reader.Offset() < end {
		var entry *seglog.Entry
		entry, err = reader.Next()
		if err == nil && (entry == nil || entry.Offset < end) {
			err = page.Consider(reader.Source(), entry, reader.Offset()-1, &from)
		}
	}
	page.Next = min(reader.Offset(), end)
	page.End = errors.Is(err, io.EOF) || err == nil && page.Next >= min(end, s.log.Stats().Next)
	if page.End {
		return nil
	}
	return err
}

// Purge counts nothing as unread, and spares no key: someone asked for it.
func (s *store) Purge() (purged int64, err error) {
	// The copies go first, on followers too, or a crash would leave keys with values that were replaced.
	if s.Keys() != nil && s.env.Followers != nil {
		defer s.Hold()()
		if _, err := s.purge(s.Copies()); err != nil {
			return 0, err
		}
		_ = s.env.AwaitCopies() // the caller's own wait reports it
	}
	s.retentionMu.Lock()
	defer s.retentionMu.Unlock()
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.drops.mu.Lock()
	defer s.drops.mu.Unlock()
	defer func() { s.drops.accountedTo.Store(s.log.Stats().Start) }()
	keys := s.Keys()
	if keys == nil {
		return s.purge(s.log)
	}
	purged = s.Count()
	err = keys.Purge(func() error {
		if _, err := s.purge(s.Copies()); err != nil {
			return err
		}
		_, err := s.purge(s.log)
		return err
	})
	s.updateKeep(s.retention())
	return purged, err
}

func (s *store) purge(log *seglog.Log) (int64, error) {
	end := log.Stats().Next
	purged, err := log.Purge()
	if err == nil && s.env.Followers != nil {
		err = log.DropBelow(end) // a follower may have what is lost here
	}
	return purged, err
}

func (s *store) Tick() {
	s.env.BookmarkSyncs.Add(s.tracker.file, func(err error) { _ = s.tracker.synced(err) })
	s.tickKeys()
	s.logDrops()
}

func (s *store) Close() error {
	s.logDrops()
	// The log goes first, which ends any reading of its keys.
	err := errors.Join(s.log.Close(), s.tracker.close())
	s.keeper.switchMu.Lock()
	defer s.keeper.switchMu.Unlock()
	s.closeKeys()
	if copies := s.Copies(); copies != nil {
		err = errors.Join(err, copies.Close())
	}
	return err
}
