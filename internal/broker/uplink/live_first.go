package uplink

import (
	"fmt"
	"math"
	"sync/atomic"

	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/ranges"
)

const (
	// An uplink has fallen behind if so much waits on a new connection, or has begun to wait behindMillis ago.
	behindMessages, behindBytes, behindMillis = 64, 32 << 10, 2000
	// The newest stay live when the rest is set aside.
	freshMessages, freshBytes = 16, 8 << 10
	// With maxStretches unsent, nothing more is set aside. To put that off, what counts
	// as behind doubles with each stretchesPerDoubling.
	maxStretches, stretchesPerDoubling = 256, 32
)

func liveTag(uplink string) string { return queue.UplinkTagPrefix + uplink + queue.LiveTagSuffix }

// liveFirst reads a stream in two places. backlog reads the stretches that were set aside, and
// live all else. Each reads in order, and has a bookmark.
//
// backlog enters a stretch only when live has had all before it confirmed, and between stretches
// it follows live. So its bookmark, which retention waits for, is the lowest unconfirmed offset.
type liveFirst struct {
	sources *Sources
	queue   *Queue
	uplink  string
	// setsAside is false if it only finishes a backlog from before the setting was turned off.
	setsAside     bool
	live, backlog queue.RangeConsumer

	record    epochRecord
	producers producerIDs
	// aside is record.Backlog, for other goroutines.
	aside atomic.Pointer[stretches]
	// lastAside is the last producer of the backlog, as it is stored and as it is sent.
	lastAside struct{ name, id string }
	// unconfirmedRecord says that the record is stored here, but perhaps not on the followers.
	unconfirmedRecord bool
	// openedAt is the offset from which no earlier source can have sent anything.
	openedAt int64

	// reconnected says that nothing was read since the last failure.
	reconnected bool
	// backlogLeads says that the first message to go unconfirmed was the backlog's. It is the first
	// to go again, since a link finds a bad message by sending that one alone.
	backlogLeads bool
	// mark was the end of the stream at markedAt.
	mark, markedAt int64
	pace           pace
	// now is when this run of Next calls began. In it, liveIsDry says that live has nothing.
	now       int64
	liveIsDry bool
	// paced says that the last run ended with more to send.
	paced bool
}

// openLiveFirst takes the options of the uplink's own bookmark.
func (s *Sources) openLiveFirst(q *Queue, uplink *config.Forward, record epochRecord, options queue.ConsumeOptions) (_ *liveFirst, err error) {
	l := &liveFirst{
		sources: s, queue: q, uplink: uplink.Name, setsAside: uplink.LiveFirst, openedAt: q.Parts.Logs[0].Stats().Next,
		reconnected: true, pace: newPace(queueMillis + uplink.Linger.Milliseconds()),
	}
	l.adopt(record)
	if l.backlog, err = q.Parts.Bookmarks.ForwardRanges(&options); err != nil {
		return nil, err
	}
	options.Tag = liveTag(uplink.Name)
	if l.live, err = q.Parts.Bookmarks.ForwardRanges(&options); err != nil {
		l.backlog.Close(false)
		return nil, err
	}
	liveFrom, backlogFrom := max(l.live.Position(), q.liveFrom(uplink.Name, &record)), max(l.backlog.Position(), record.Done)
	l.live.Confine(ranges.Range{From: liveFrom, To: liveFrom})
	l.backlog.Confine(ranges.Range{From: backlogFrom, To: backlogFrom})
	l.Save()
	return l, nil
}

func (l *liveFirst) adopt(record epochRecord) {
	l.record, l.producers = record, l.queue.producerIDs(l.uplink, record.Epochs)
	l.aside.Store(&record.Backlog)
}

// begin comes before each run of Next calls.
func (l *liveFirst) begin() error {
	_, l.now = l.queue.Env.Clock.Now()
	l.liveIsDry, l.paced = false, false
	if l.unconfirmedRecord {
		return l.store(l.record)
	}
	if !l.setsAside {
		return nil
	}
	doublings := len(l.record.Backlog.after(l.backlog.Position())) / stretchesPerDoubling
	waiting := l.live.Position() < l.mark
	if waiting && !l.reconnected && l.now-l.markedAt < behindMillis<<doublings+l.pace.slack-queueMillis {
		return nil
	}
	late := waiting || l.reconnected
	l.mark, l.markedAt, l.reconnected = l.queue.Parts.Logs[0].Stats().Next, l.now, false
	if !late {
		return nil
	}
	return l.setAsideIfMuch(doublings)
}

func (l *liveFirst) setAsideIfMuch(doublings int) error {
	log, from := l.queue.Parts.Logs[0], max(l.live.Position(), l.record.asideTo())
	stats, count := log.Stats(), log.CountFrom(from)
	messageBytes := stats.Bytes/max(stats.Records, 1) + 1
	if count < behindMessages<<doublings && count*messageBytes < behindBytes<<doublings {
		return nil
	}
	to, err := log.Last(min(freshMessages, freshBytes/messageBytes+1))
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", l.queue, err)
	}
	to = max(to, l.openedAt)
	record := l.record.withoutFinished(l.backlog.Unconfirmed())
	if to <= from || len(record.Backlog) >= maxStretches {
		return nil
	}
	record.setAside(ranges.Range{From: from, To: to}, l.openedAt)
	return l.store(record)
}

// store puts a record to use, unless the disk refuses it. The uplink then goes on in order, which may be what frees the disk.
func (l *liveFirst) store(record epochRecord) error {
	definitions := l.sources.definitions
	definitions.Lock()
	err := l.sources.storeEpochs(l.queue, l.uplink, record)
	stored, _ := l.sources.storedEpochs(l.queue, l.uplink)
	definitions.Unlock()
	if err != nil && stored.asideTo() != record.asideTo() {
		if l.queue.warnings.Allow() {
			l.queue.Env.Logger().Warn("could not set an uplink's backlog aside, so new messages wait behind it", "uplink", l.uplink, "error", err)
		}
		return nil
	}
	l.adopt(record)
	l.placeLive()
	l.unconfirmedRecord = err != nil
	if err != nil {
		return fmt.Errorf("cannot set the backlog aside: %w", err)
	}
	return nil
}

// placeLive takes live past any stretch that it has reached, and stops it at the next.
func (l *liveFirst) placeLive() {
	offsets := ranges.Range{From: l.live.Position(), To: math.MaxInt64}
	for _, aside := range l.record.Backlog.after(offsets.From) {
		if aside.From > offsets.From {
			offsets.To = aside.From
			break
		}
		offsets.From = aside.To
	}
	l.live.Confine(offsets)
}

// place moves on each reader that has finished its range.
func (l *liveFirst) place() {
	if l.live.AtEnd() {
		l.placeLive()
	}
	if !l.backlog.AtEnd() {
		return
	}
	position, confirmedTo := l.backlog.Position(), l.live.Unconfirmed()
	if rest := l.record.Backlog.after(position); len(rest) > 0 && rest[0].From <= confirmedTo {
		l.backlog.Confine(ranges.Range{From: max(position, rest[0].From), To: rest[0].To})
	} else if confirmedTo > position {
		l.backlog.Confine(ranges.Range{From: confirmedTo, To: confirmedTo})
	}
}

// Next is like a consumer's. One that reaches the end of its range wakes the waker.
func (l *liveFirst) Next() (d *queue.Delivery) {
	if l.backlogLeads {
		l.backlogLeads, d = false, l.backlog.Next()
	}
	isLive := false
	if d == nil && !l.liveIsDry && l.pace.allows(true) {
		if l.live.AtEnd() {
			l.placeLive()
		}
		d = l.live.Next()
		isLive, l.liveIsDry = d != nil, d == nil
	}
	if d == nil && l.pace.allows(false) {
		l.place()
		d = l.backlog.Next()
	} else if d == nil {
		l.paced = true
	}
	if d != nil {
		l.pace.noteRead(d.ID, len(d.Key)+len(d.Header)+d.BodyBytes, isLive, l.now)
	}
	return d
}

// producerOf returns a message's x-producer-id, and whether it belongs to the backlog.
func (l *liveFirst) producerOf(offset int64) (id string, inBacklog bool) {
	aside := l.record.Backlog.holding(offset)
	if aside == nil {
		return l.producers.of(offset), false
	}
	if last := &l.lastAside; last.name != aside.Producer {
		last.name, last.id = aside.Producer, l.uplink+"/"+aside.Producer
	}
	return l.lastAside.id, true
}

func (l *liveFirst) Confirm(offsets ranges.Range) {
	l.pace.noteConfirmed(offsets.From)
	if l.record.Backlog.holding(offsets.From) != nil {
		l.backlog.Confirm(offsets)
	} else {
		l.live.Confirm(offsets)
	}
}

func (l *liveFirst) PutBack(unconfirmed *ranges.Set) {
	aside, live := l.record.Backlog.offsets(), unconfirmed.Clone()
	live.Subtract(&aside)
	l.live.PutBack(&live)
	l.backlog.PutBack(new(unconfirmed.Common(&aside)))
	if oldest := l.pace.oldest(); oldest.number > 0 {
		l.backlogLeads = oldest.liveBytes == 0
	}
	l.pace, l.reconnected = newPace(l.pace.slack), true
}

func (l *liveFirst) Save() {
	_, now := l.queue.Env.Clock.Now()
	l.pace.adjust(now)
	l.place()
	l.live.Save()
	l.backlog.Save()
}

func (l *liveFirst) Lag() queue.Lag {
	log, lag := l.queue.Parts.Logs[0], l.backlog.Lag()
	countAside := func(from int64) (count int64) {
		for _, aside := range l.aside.Load().after(from) {
			count += max(log.CountFrom(max(aside.From, from))-log.CountFrom(aside.To), 0)
		}
		return count
	}
	live := l.live.Lag()
	lag.Backlog = countAside(lag.Bookmark)
	lag.Messages = lag.Backlog + max(live.Messages-countAside(live.Bookmark), 0)
	return lag
}

func (l *liveFirst) MayRead(*ranges.Set) bool       { return true }
func (l *liveFirst) Number(int64, *ranges.Set) bool { return true }
func (l *liveFirst) End()                           { l.backlog.End() }
func (l *liveFirst) Ended() bool                    { return l.backlog.Ended() || l.live.Ended() }

func (l *liveFirst) Allow(credit int64) {
	l.live.Allow(credit)
	l.backlog.Allow(credit)
}

func (l *liveFirst) Pause() {
	l.live.Pause()
	l.backlog.Pause()
}

func (l *liveFirst) Close(clean bool) {
	l.live.Close(clean)
	l.backlog.Close(clean)
}
