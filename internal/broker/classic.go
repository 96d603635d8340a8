package broker

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// classic is the contents of a queue from which consuming removes messages. All
// messages are in the logs; memory holds only ranges of their IDs.
type classic struct {
	*Queue
	lanes []*seglog.Log
	// acks is nil if the queue does not outlive the broker.
	acks *ackLog

	// appendMu is held from an append until its IDs are in live.
	appendMu sync.Mutex
	// appended says that there was an append since the last tick.
	appended bool

	mu sync.Mutex
	// live holds every message that is not finished, and ready those of them
	// that no consumer has.
	live, ready ranges.Set
	// readyBytes is the size of the ready bodies, if the queue has a limit on that.
	readyBytes int64
	meter      cursor
	// redelivered holds the live messages that may have been delivered before.
	redelivered ranges.Set
	// returns counts the requeues of a message, if the queue keeps count. The first
	// needs no entry, since returned shows it. A crash sets redelivered for messages
	// that never came back, so that cannot serve.
	returns  map[int64]int64
	returned ranges.Set
	// unlogged holds what acks has not been told of.
	unlogged fates
	losses   losses
	dispatcher
	reaper
}

func openClassic(q *Queue, onDamage func(seglog.Damage)) (contents, error) {
	c := &classic{Queue: q}
	if q.settings.deadExchange.given {
		c.abandoned = make(chan struct{})
	}
	if err := c.recover(onDamage); err != nil {
		return nil, errors.Join(err, c.closeLogs())
	}
	return c, nil
}

func (c *classic) recover(onDamage func(seglog.Damage)) error {
	b, store := c.broker, c.broker.store
	if !c.stored() {
		store = b.transientStore
	}
	for priority := c.settings.maxPriority; priority >= 0; priority-- {
		lane := len(c.lanes)
		log, err := store.Open(filepath.Join(c.dir(), laneFolder(priority)), seglog.LogOptions{
			SegmentBytes: b.segmentSize(), ReadUnsynced: true, OnDamage: c.losses.noting(lane, onDamage), Copier: c.copier(true),
		})
		if err != nil {
			return err
		}
		c.lanes = append(c.lanes, log)
		if err := log.Extents(func(first, next int64) { c.live.Add(ranges.Range{From: idOf(lane, first), To: idOf(lane, next)}) }); err != nil {
			return err
		}
	}
	c.meter.lanes = c.lanes
	if c.stored() {
		c.presumeAbsent()
		if err := c.replayAcks(onDamage); err != nil {
			return err
		}
		c.boundAbsent()
	}
	waiting := c.live.Clone()
	for reason := range c.dying {
		c.dying[reason] = c.dying[reason].Common(&waiting) // some may be gone through damage
		c.untried[reason] = c.dying[reason].Clone()
		waiting.Subtract(&c.dying[reason])
	}
	for _, ids := range waiting.Runs() {
		c.makeReady(ids)
	}
	return nil
}

func (c *classic) latestStamp() (latest int64) {
	for _, log := range c.lanes {
		latest = max(latest, log.Stats().Stamp)
	}
	return latest
}

func (c *classic) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Any stored message may have a time to live of its own.
	c.expiring = c.settings.messageTTLMillis != unset || c.live.Len() > 0
	c.settleDown(false)
	if c.dying.count() > 0 {
		c.wakeReaper()
	}
	if c.lanes[len(c.lanes)-1].Stats().Segments > 0 || len(c.lanes) > 1 {
		c.tickSoon()
	}
}

// laneFor returns the log for messages of a priority.
func (q *Queue) laneFor(priority uint8) int {
	return int(q.settings.maxPriority - min(int64(priority), q.settings.maxPriority))
}

func (c *classic) store(p *parcel) error {
	defer c.logFinished()
	c.appendMu.Lock()
	defer c.appendMu.Unlock()
	c.appended = true
	for len(p.waiting()) > 0 {
		fitting := c.fitting(p.waiting())
		if fitting == 0 && (c.settings.overflow != rejectPublishDLX || !c.settings.deadExchange.given) {
			p.rejected()
			continue
		}
		records := p.waiting()[:max(fitting, 1)]
		receipt, err := c.lanes[p.lane].Append(records)
		if err != nil {
			return err
		}
		first := idOf(p.lane, receipt.First)
		c.enqueue(ranges.Range{From: first, To: first + int64(receipt.Count)}, records, p.expires, fitting > 0)
		if fitting > 0 {
			p.stored(receipt.Count, receipt.Commit)
		} else {
			p.rejected()
		}
	}
	return nil
}

// enqueue takes in messages that have been appended, or dead-letters them if they were not accepted.
func (c *classic) enqueue(ids ranges.Range, records []seglog.Record, expires, accepted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.live.Add(ids)
	if !accepted || c.retired.Load() {
		c.kill(ids, reasonMaxLength)
		return
	}
	fresh := c.ready.Len() == 0
	c.ready.Add(ids)
	if c.settings.maxLengthBytes != unset {
		for i := range ids.Len() {
			c.readyBytes += int64(len(records[i].Body))
		}
	}
	c.expiring = c.expiring || expires
	c.settleDown(fresh)
}

// settleDown hands out what it can after a change, and applies the limits to
// the rest. With fresh set, all that is ready has only just arrived. The caller holds mu.
func (c *classic) settleDown(fresh bool) {
	c.dispatch(fresh)
	c.dropOverflow()
	c.watchHead()
}

// makeReady and unready move messages into and out of ready. The caller holds mu.
func (c *classic) makeReady(ids ranges.Range) {
	c.ready.Add(ids)
	c.readyBytes += c.measure(ids)
}

func (c *classic) unready(ids ranges.Range) {
	if c.ready.Remove(ids); c.ready.Len() == 0 {
		c.readyBytes = 0
	} else {
		c.readyBytes -= c.measure(ids)
	}
}

// head returns up to limit consecutive messages from the front of ready, which is not empty.
func (c *classic) head(limit int64) ranges.Range {
	ids := c.ready.Runs()[0]
	return ranges.Range{From: ids.From, To: ids.From + min(ids.Len(), limit)}
}

// finish forgets messages that are not ready. The caller holds mu, and then calls logFinished.
func (c *classic) finish(ids ranges.Range) {
	c.live.Remove(ids)
	c.redelivered.Remove(ids)
	c.returned.Remove(ids)
	for id := ids.From; id < ids.To && len(c.returns) > 0; id++ {
		delete(c.returns, id)
	}
	if c.acks != nil {
		c.noteFinished(ids)
	}
	c.tickSoon()
}

// requeue takes back messages that were delivered. The caller holds mu, and then settles down.
func (c *classic) requeue(back *ranges.Set) {
	var spent ranges.Set
	if c.settings.countsReturns() {
		spent = c.countReturns(back)
	}
	c.redelivered.Merge(back)
	c.ready.Merge(back)
	for _, ids := range back.Runs() {
		c.readyBytes += c.measure(ids)
	}
	for _, ids := range spent.Runs() {
		c.unready(ids)
		c.kill(ids, reasonDeliveryLimit)
	}
}

func (s *settings) countsReturns() bool { return s.deliveryLimit != unset || s.queueType == typeQuorum }

// countReturns counts one more for each message, and returns those that are past the limit.
func (c *classic) countReturns(back *ranges.Set) (spent ranges.Set) {
	limit := c.settings.deliveryLimit
	if limit == 0 {
		return back.Clone()
	}
	again := back.Common(&c.returned)
	c.returned.Merge(back)
	if c.returns == nil {
		c.returns = make(map[int64]int64)
	}
	for _, ids := range again.Runs() {
		for id := ids.From; id < ids.To; id++ {
			if c.returns[id] = max(c.returns[id], 1) + 1; limit != unset && c.returns[id] > limit {
				spent.Add(ranges.Range{From: id, To: id + 1})
			}
		}
	}
	return spent
}

func (c *classic) count() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ready.Len()
}

// purge leaves the messages that consumers hold.
func (c *classic) purge() (int64, error) {
	purged := c.finishReady()
	// Freeing first makes room for the record on a full disk.
	err := c.free(true)
	if c.acks != nil {
		err = errors.Join(err, c.syncAcks())
	}
	return purged, err
}

func (c *classic) finishReady() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	ready := c.ready
	c.ready, c.readyBytes = ranges.Set{}, 0
	for _, ids := range ready.Runs() {
		c.finish(ids)
	}
	c.finishAbsent()
	return ready.Len()
}

func (c *classic) tick() {
	c.resumeReaping()
	c.reportFailure("free finished segments", c.free(c.broker.LowOnDisk()))
	c.logFinished()
	if c.acks != nil {
		c.reportFailure("compact the acknowledgements", c.compactAcks())
	}
	if c.retired.Load() && c.unsent().Count == 0 && c.removeDeleted() != nil {
		c.tickSoon()
	}
}

func (c *classic) close() error {
	var err error
	if c.acks != nil {
		err = c.logStop()
	}
	c.mu.Lock()
	c.meter.close()
	c.mu.Unlock()
	return errors.Join(err, c.closeLogs())
}

func (c *classic) messageLogs() []*seglog.Log { return c.lanes }

func (c *classic) logs() []*seglog.Log {
	if c.acks == nil {
		return c.lanes
	}
	return append(slices.Clip(c.lanes), c.acks.log)
}

func (c *classic) closeLogs() (err error) {
	for _, log := range c.logs() {
		err = errors.Join(err, log.Close())
	}
	return err
}

func (c *classic) verify(report *QueueReport, progress func(bytes int64)) (err error) {
	for _, log := range c.logs() {
		err = errors.Join(err, verifyLog(log, report, progress))
	}
	report.Messages = c.count()
	return err
}
