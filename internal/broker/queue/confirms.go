package queue

import (
	"errors"
	"sync"

	"runnel/internal/broker/errs"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// Waker is told when there may be something to send. Wake must return at once,
// and may take no lock that is held during a call into the broker.
type Waker = seglog.Waker

// Confirms follows a channel's published messages until each is safe or lost.
// Tags count from 1 and are answered in order. A round is one write of a [Batcher].
type Confirms struct {
	waker Waker

	// These belong to the goroutine that fills the batcher.
	published uint64
	inRound   bool
	adding    []wait
	producers producerSet

	mu sync.Mutex
	// waits are in the order of their rounds.
	waits []wait
	// decided is the tag up to which every outcome is known, and answered that up
	// to which Answer has passed them on.
	decided, answered uint64
	lost              ranges.Set
	leadLost, failed  bool
	refusal           error
}

// maxKeptWaits bounds what a channel keeps after messages that went to many queues.
const maxKeptWaits = 128

// wait is one thing that the answer for some tags depends on.
type wait struct {
	tags ranges.Range
	// commit is nil if the tags are lost already.
	commit *seglog.Commit
	// decides is set on a round's last wait: once it and those before it are
	// over, all tags up to this one are decided.
	decides uint64
}

// NewConfirms returns the confirms of one channel. The waker is told when to
// call Answer; a caller that uses Wait may pass nil.
func NewConfirms(waker Waker) *Confirms {
	if waker == nil {
		waker = noWaker{}
	}
	return &Confirms{waker: waker}
}

type noWaker struct{}

func (noWaker) Wake() {}

func (c *Confirms) add(firstTag uint64, count int, commit *seglog.Commit) {
	c.adding = append(c.adding, wait{tags: ranges.Range{From: int64(firstTag), To: int64(firstTag) + int64(count)}, commit: commit})
}

// syncIfOnly syncs what a round has written, if that is one log and no earlier
// message is unanswered: a publisher that does not wait for confirms is better
// served by reading on.
func (c *Confirms) syncIfOnly() {
	if len(c.adding) == 1 && c.adding[0].commit != nil && c.Unanswered() == 0 {
		c.adding[0].commit.SyncHere()
	}
}

// endRound starts the wait for all that a round has written.
func (c *Confirms) endRound() {
	c.producers.endRound()
	if len(c.adding) == 0 {
		c.adding = append(c.adding, wait{})
	}
	c.adding[len(c.adding)-1].decides = c.published
	c.mu.Lock()
	c.waits = append(c.waits, c.adding...)
	// Deciding here too keeps the list short when the client does not read.
	c.decide()
	ready := c.decided > c.answered
	c.mu.Unlock()

	// The first Notify starts a round, which a fan-out's other commits must not miss.
	for _, w := range c.adding[1:] {
		if w.commit != nil {
			w.commit.JoinNextRound()
		}
	}
	var previous *seglog.Commit
	for _, w := range c.adding {
		if w.commit != nil && w.commit != previous {
			w.commit.Notify(c.waker)
			previous = w.commit
		}
	}
	if ready {
		c.waker.Wake()
	}
	clear(c.adding)
	c.adding, c.inRound = c.adding[:0], false
	if cap(c.adding) > maxKeptWaits {
		c.adding = nil
	}
}

// decide drops the waits that are over, from the front.
func (c *Confirms) decide() {
	over := 0
	for _, w := range c.waits {
		failed := w.commit == nil
		if !failed {
			done, err := w.commit.Result()
			if !done {
				break
			}
			failed = err != nil
			c.failed = c.failed || failed
			c.leadLost = c.leadLost || errors.Is(err, errs.ErrNotLeading)
		}
		if failed {
			c.lost.Add(w.tags)
		}
		c.decided = max(c.decided, w.decides)
		over++
	}
	c.waits = ranges.Splice(c.waits, 0, over, nil)
	if len(c.waits) == 0 && cap(c.waits) > maxKeptWaits {
		c.waits = nil
	}
}

// Answer passes on the outcomes that are newly known. Each call of answer covers
// all tags up to the given one that were not covered before.
func (c *Confirms) Answer(answer func(tag uint64, multiple, stored bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.decide()
	for c.answered < c.decided {
		upTo, stored := c.decided, true
		if lost := c.lost.First(); lost.Len() > 0 {
			stored = uint64(lost.From) > c.answered+1
			if stored {
				upTo = min(upTo, uint64(lost.From)-1)
			} else {
				upTo = min(upTo, uint64(lost.To)-1)
				c.lost.Remove(ranges.Range{To: int64(upTo) + 1})
			}
		}
		answer(upTo, upTo > c.answered+1, stored)
		c.answered = upTo
	}
	if len(c.waits) == 0 {
		c.producers.sweepAtRest()
	}
}

// Wait returns once every outcome is known to Answer.
func (c *Confirms) Wait() {
	for progress := c.Progress(); progress != nil; progress = c.Progress() {
		<-progress
	}
}

// Progress returns a channel that is closed when more outcomes are known, or nil if all are.
func (c *Confirms) Progress() <-chan struct{} {
	c.mu.Lock()
	c.decide()
	var commit *seglog.Commit
	if len(c.waits) > 0 {
		commit = c.waits[0].commit
	}
	c.mu.Unlock()
	if commit == nil {
		return nil
	}
	done := make(closingWaker)
	commit.Notify(done)
	return done
}

type closingWaker chan struct{}

func (w closingWaker) Wake() { close(w) }

// AllStored waits for the outcomes that have not been answered, and reports whether all were good.
func (c *Confirms) AllStored() bool {
	c.Wait()
	all := true
	c.Answer(func(_ uint64, _, stored bool) { all = all && stored })
	return all
}

// LeadLost reports whether a message went unconfirmed because the node stopped
// leading. Such a message may have reached the next leader.
func (c *Confirms) LeadLost() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.leadLost
}

func (c *Confirms) noteFailure() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failed = true
}

// StorageFailed reports whether a message was nacked because it could not be stored, and not because a queue was full.
func (c *Confirms) StorageFailed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failed
}

func (c *Confirms) noteRefusal(why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusal = why
}

// Refusal names the limit for which a message was last nacked, or is nil.
func (c *Confirms) Refusal() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusal
}

// Unanswered returns how many written messages wait for their ack or nack.
func (c *Confirms) Unanswered() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	written := c.decided
	if n := len(c.waits); n > 0 {
		written = c.waits[n-1].decides
	}
	return int64(written - c.answered)
}
