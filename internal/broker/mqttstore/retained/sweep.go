package retained

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/convert"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
)

const (
	// sweeperSerial names the sweeper as a sender. Those of sessions are odd.
	sweeperSerial = 2
	// maxSweptAtOnce is how many topics are cleared in one write.
	maxSweptAtOnce = 256
	// A sweep reads all retained messages, so the pause after it is that many times as long as it took.
	sweepPauseFactor = 50
	sweepRetry       = 5 * time.Second
	noSweep          = math.MaxInt64
)

var errUnsettled = errors.New("some retained messages cannot be read yet")

// sweeper clears the topics whose retained messages have expired, to free their keys and their room.
type sweeper struct {
	env      *host.Env
	retained *Store
	// dueAt is no later than the first expiry, on the run clock. After a start it is 0.
	dueAt atomic.Int64
	wake  host.Signal
	// appendMu keeps a new message from coming between the look at a topic and its clearing.
	appendMu sync.RWMutex
	// offsets are those of the messages that the sweeper's own batch is to clear.
	offsets []int64
}

func (s *sweeper) dueIn(millis int64) {
	at := s.env.Now() + millis
	for due := s.dueAt.Load(); at < due; due = s.dueAt.Load() {
		if s.dueAt.CompareAndSwap(due, at) {
			s.wake.Wake()
		}
	}
}

func (s *sweeper) run(quit <-chan struct{}) {
	for {
		var pause <-chan time.Time
		var wake host.Signal
		switch due := s.dueAt.Load(); {
		case due == noSweep:
			wake = s.wake
		case due > s.env.Now():
			pause = time.After(host.MaxTimerWait)
		default:
			began := time.Now()
			s.dueAt.Store(noSweep)
			if err := s.sweep(quit); err != nil {
				s.env.Logger().Debug("could not clear expired retained messages", "error", err)
				s.dueIn(sweepRetry.Milliseconds())
			}
			pause = time.After(max(sweepPauseFactor*time.Since(began), host.MaxTimerWait))
		}
		select {
		case <-pause:
		case <-wake:
		case <-quit:
			return
		}
	}
}

func (s *sweeper) sweep(quit <-chan struct{}) error {
	keys, end := s.retained.Keys(), s.retained.Queue.Parts.Logs[0].Stats().Next
	if keys == nil {
		return seglog.ErrClosed
	}
	s.retained.sync()
	reader, err := keys.NewSnapshot(1, keylog.Selection{})
	if err != nil {
		return err
	}
	defer reader.Close()
	if reader.SnapshotEnd() < end {
		return errUnsettled
	}
	for more := true; more && err == nil; {
		more, err = s.sweepSome(reader, quit)
	}
	return err
}

func (s *sweeper) sweepSome(reader *keylog.Reader, quit <-chan struct{}) (more bool, err error) {
	batcher, to := queue.NewBatcher(s.env.Shared, &s.retained.turns, true), []*queue.Queue{s.retained.Queue}
	batcher.SetSender(sweeperSerial)
	defer func() { err = errors.Join(err, batcher.Flush()) }()
	var m convert.Message
	for s.offsets = s.offsets[:0]; len(s.offsets) < maxSweptAtOnce; {
		select {
		case <-quit:
			return false, host.ErrStopped
		default:
		}
		e, err := reader.NextBefore(reader.SnapshotEnd())
		if e == nil {
			return false, err
		}
		m.Read(e.Header)
		if m.ExpiryMillis == convert.NoExpiry {
			continue
		}
		if left := s.env.Left(e.Stamp, m.ExpiryMillis); left > 0 {
			s.dueIn(left)
			continue
		}
		s.offsets = append(s.offsets, e.Offset)
		batcher.Add(clearing(slices.Clone(e.Key)), to, nil, false)
	}
	return true, nil
}

// clearing returns the message that ends a key.
func clearing(key []byte) *message.Message {
	return &message.Message{Record: seglog.Record{Key: key, Header: message.NoProperties()}}
}

// sweptPart is the stream of retained messages.
type sweptPart struct {
	queue.Store
	sweeper *sweeper
}

func (p sweptPart) Append(b *queue.Batch) error {
	s := p.sweeper
	if b.Sender() == sweeperSerial {
		return p.appendClearings(b)
	}
	if b.Expires() {
		defer s.dueIn(shortestLife(b.Waiting())) // once a sweep would find them
	}
	s.appendMu.RLock()
	defer s.appendMu.RUnlock()
	return p.Store.Append(b)
}

func shortestLife(records []seglog.Record) (millis int64) {
	millis = message.MaxTTLMillis
	for i := range records {
		if ttl := message.TTLMillis(records[i].Header); ttl >= 0 {
			millis = min(millis, ttl)
		}
	}
	return millis
}

// appendClearings leaves out the topics that have been set since they were read.
func (p sweptPart) appendClearings(b *queue.Batch) error {
	s, records := p.sweeper, b.Waiting()
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.retained.sync()
	keys := s.retained.Keys()
	if keys == nil || !keys.Settle() {
		b.Passed(len(records))
		s.dueIn(sweepRetry.Milliseconds())
		return nil
	}
	replaced := 0
	for i, offset := range s.offsets {
		if keys.OffsetOf(records[i].Key) != offset {
			records[replaced], records[i] = records[i], records[replaced]
			replaced++
		}
	}
	b.Passed(replaced)
	return p.Store.Append(b)
}
