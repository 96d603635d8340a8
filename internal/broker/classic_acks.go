package broker

import (
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

// The Key of a record in the log of acknowledgements says what it is. Its Body
// is ranges of IDs, each as the distance from the one before and a length.
const (
	// recordFinished holds messages that will not be delivered again.
	recordFinished = "f"
	// recordDelivering says that any message may have been delivered from here on.
	recordDelivering = "d"
	// recordStopped takes that back at a clean stop: only the messages in it, and
	// in the recordRedelivered records after it, have been.
	recordStopped     = "s"
	recordRedelivered = "r"

	// recordDying has a kind for each reason why its messages are to be dead-lettered.
	recordDying = "0123"

	// A start reads the whole log, so it is compacted while it is small.
	maxAckSegmentBytes = 256 << 10
	rangesPerRecord    = 2048
)

// A snapshot may span segments, and the last commit speaks only for the last.
var errSnapshotInDoubt = errors.New("a sync of the acknowledgements failed")

// fates is what has become of some messages.
type fates struct {
	finished ranges.Set
	dying    deaths
}

func (f *fates) empty() bool { return f.finished.Len()+f.dying.count() == 0 }

func (f *fates) appendRecords(records []seglog.Record) []seglog.Record {
	for reason := range f.dying {
		records = appendRecords(records, recordDying[reason:reason+1], f.dying[reason].Runs())
	}
	return appendRecords(records, recordFinished, f.finished.Runs())
}

// ackLog is what a durable classic queue knows besides its messages. Losing any
// of it only makes messages come again.
type ackLog struct {
	log *seglog.Log
	// delivering says that the log's last word is recordDelivering.
	delivering atomic.Bool
	// behind says that records were lost or could not be written, so only a snapshot makes the log true.
	behind atomic.Bool

	// mu is held through a write. It comes before classic's own locks.
	mu   sync.Mutex
	last *seglog.Commit
	// compactedBytes is the size of the log after its last compaction.
	compactedBytes int64
}

func (c *classic) ackSegmentBytes() int64 {
	return min(c.broker.segmentSize(), maxAckSegmentBytes)
}

// replayAcks takes the finished messages out of live, and finds the redelivered ones.
func (c *classic) replayAcks(onDamage func(seglog.Damage)) error {
	var replayed, incomplete bool
	log, err := c.broker.store.Open(filepath.Join(c.dir(), AcksFolder), seglog.LogOptions{
		SegmentBytes: c.ackSegmentBytes(), ReadUnsynced: true, InPlace: true, Copier: c.copier(false),
		OnDamage: func(damage seglog.Damage) {
			lost := damage.FirstOffset > 0
			if lost && !damage.Torn {
				damage.Cause += ", so acknowledged messages may be delivered again"
			}
			damage.FirstOffset, damage.NextOffset = 0, 0
			onDamage(damage)
			// Nothing reads the log later, so this is a failed sync.
			if replayed {
				c.fallBehind()
			} else {
				incomplete = incomplete || lost
			}
		},
	})
	if err != nil {
		return err
	}
	c.acks = &ackLog{log: log}
	reader := log.NewReader(1, nil)
	defer reader.Close()
	reached := make([]int64, len(c.lanes))
	for {
		entry, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if entry != nil {
			c.replayAck(&entry.Record, reached)
		}
	}
	replayed = true
	if incomplete {
		c.fallBehind()
	}
	// What is missing may have said that a message was delivered.
	if incomplete || c.acks.delivering.Load() {
		c.redelivered = c.live.Clone()
	}
	// An offset that is known here must not be given to a new message.
	for lane, offset := range reached {
		c.reportFailure("skip past acknowledged offsets", c.lanes[lane].SkipTo(offset))
	}
	return nil
}

func (c *classic) replayAck(record *seglog.Record, reached []int64) {
	kind := string(record.Key)
	if kind == recordDelivering || kind == recordStopped {
		c.acks.delivering.Store(kind == recordDelivering)
		c.redelivered = ranges.Set{}
	}
	for _, ids := range decodeRanges(record.Body) {
		lane := ids.From >> offsetBits
		if lane >= int64(len(c.lanes)) || ids.To>>offsetBits != lane {
			continue
		}
		switch reason := strings.Index(recordDying, kind); {
		case kind == recordRedelivered:
			c.redelivered.Add(ids)
		case kind == recordFinished:
			c.live.Remove(ids)
			c.losses.absent.Remove(ids)
			c.redelivered.Remove(ids)
			for reason := range c.dying {
				c.dying[reason].Remove(ids)
			}
		case len(kind) == 1 && reason >= 0:
			c.dying[reason].Add(ids)
		}
		reached[lane] = max(reached[lane], ids.To&offsetMask)
	}
}

func decodeRanges(body []byte) (runs []ranges.Range) {
	const limit = 1 << 62
	for end := uint64(0); ; {
		distance, n := binary.Uvarint(body)
		length, m := binary.Uvarint(body[max(n, 0):])
		if n <= 0 || m <= 0 || distance > limit || length > limit || end+distance+length > limit {
			return runs
		}
		runs = append(runs, ranges.Range{From: int64(end + distance), To: int64(end + distance + length)})
		end, body = end+distance+length, body[n+m:]
	}
}

// appendRecords appends records of one kind that hold the runs.
func appendRecords(records []seglog.Record, kind string, runs []ranges.Range) []seglog.Record {
	for some := range slices.Chunk(runs, rangesPerRecord) {
		var body []byte
		var end int64
		for _, ids := range some {
			body = binary.AppendUvarint(binary.AppendUvarint(body, uint64(ids.From-end)), uint64(ids.Len()))
			end = ids.To
		}
		records = append(records, seglog.Record{Key: []byte(kind), Body: body})
	}
	return records
}

// write appends records and returns the offset of the first. The caller holds mu.
func (a *ackLog) write(records ...seglog.Record) (first int64, err error) {
	for len(records) > 0 {
		receipt, err := a.log.Append(records)
		if err != nil {
			return 0, err
		}
		if first == 0 {
			first = receipt.First
		}
		a.last, records = receipt.Commit, records[receipt.Count:]
	}
	return first, nil
}

// fallBehind has each tick try a snapshot, until one is durable.
func (c *classic) fallBehind() {
	c.acks.behind.Store(true)
	c.tickSoon()
}

// logFinished writes the messages finished since the last call. They are synced
// within the store's interval.
func (c *classic) logFinished() {
	if c.acks == nil {
		return
	}
	c.mu.Lock()
	empty := c.unlogged.empty()
	c.mu.Unlock()
	if empty {
		return
	}
	c.acks.mu.Lock()
	defer c.acks.mu.Unlock()
	c.reportFailure("record acknowledgements", c.writeFinished())
}

// writeFinished needs acks.mu, so that what has left unlogged is written for its next holder.
func (c *classic) writeFinished() error {
	c.mu.Lock()
	news := c.unlogged
	c.unlogged = fates{}
	c.mu.Unlock()
	_, err := c.acks.write(news.appendRecords(nil)...)
	if err != nil {
		c.fallBehind()
	}
	return err
}

// syncAcks makes all that is finished durable.
func (c *classic) syncAcks() error {
	a := c.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	if c.writeFinished() == nil && a.last != nil {
		_ = a.last.Wait() // a failure sets behind
	}
	if a.behind.Load() {
		return c.writeSnapshot()
	}
	return nil
}

// logDelivering notes, once, that a crash would leave messages in doubt.
func (c *classic) logDelivering() {
	a := c.acks
	if a.delivering.Load() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.delivering.Load() {
		return
	}
	if _, err := a.write(seglog.Record{Key: []byte(recordDelivering)}); err != nil {
		c.reportFailure("record the start of deliveries", err)
		c.fallBehind()
	}
	// Until now, other consumers must wait too.
	a.delivering.Store(true)
}

// logStop records exactly which messages were delivered and came back.
func (c *classic) logStop() error {
	a := c.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	err := c.writeFinished()
	if a.behind.Load() {
		err = c.writeSnapshot()
	}
	if err != nil || !a.delivering.Load() {
		return err
	}
	c.mu.Lock()
	delivered := c.live.Clone()
	delivered.Subtract(&c.ready)
	delivered.Merge(&c.redelivered)
	c.mu.Unlock()
	_, err = a.write(appendRecords([]seglog.Record{{Key: []byte(recordStopped)}}, recordRedelivered, delivered.Runs())...)
	return err
}

// compactAcks writes a snapshot if the log has grown or is behind.
func (c *classic) compactAcks() error {
	a := c.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.behind.Load() && a.log.Stats().Bytes < 2*max(c.ackSegmentBytes(), a.compactedBytes) {
		return nil
	}
	return c.writeSnapshot()
}

// writeSnapshot replaces the log by all that is neither live nor absent. The caller holds
// acks.mu, which keeps later records after the snapshot, where they are kept.
func (c *classic) writeSnapshot() error {
	a := c.acks
	live, next := c.extent()
	var all fates
	for lane := range c.lanes {
		all.finished.Add(ranges.Range{From: idOf(lane, 1), To: idOf(lane, next[lane])})
	}
	all.finished.Subtract(&live)
	c.mu.Lock()
	all.finished.Subtract(&c.losses.absent)
	for reason := range c.dying {
		all.dying[reason] = c.dying[reason].Clone()
	}
	c.mu.Unlock()
	a.behind.Store(false)
	first, err := a.write(all.appendRecords([]seglog.Record{{Key: []byte(recordDelivering)}})...)
	a.delivering.Store(true)
	if err == nil {
		err = a.last.Wait()
	}
	if err == nil && a.behind.Load() {
		err = errSnapshotInDoubt
	}
	if err != nil {
		c.fallBehind()
		if vfs.IsFull(err) && c.holdsNothing() {
			return nil // no message is left that could come again
		}
		return err
	}
	err = a.log.DropIf(func(_, next int64) bool { return next <= first })
	a.compactedBytes = a.log.Stats().Bytes
	return err
}
