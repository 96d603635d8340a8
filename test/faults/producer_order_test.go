package faults

import (
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

// channel is a producer that keeps its channel, and does not wait for its confirms.
type channel struct {
	*rig
	confirms *queue.Confirms
}

func (r *rig) newChannel() *channel { return &channel{r, queue.NewConfirms(nil)} }

func (c *channel) send(ids ...int) {
	c.t.Helper()
	var messages []message
	for _, id := range ids {
		messages = append(messages, message{queue: onceStream.name, id: id, bodyBytes: 50})
	}
	c.must(c.node.send(messages, c.confirms))
}

func (c *channel) wantAnswers(stored bool) {
	c.t.Helper()
	c.confirms.Wait()
	c.confirms.Answer(func(tag uint64, _, got bool) {
		if got != stored {
			c.t.Fatalf("tag %d: stored is %v", tag, got)
		}
	})
}

func (r *rig) failOnce(kind memfs.Kind) {
	var failed atomic.Bool
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == kind && !failed.Swap(true) {
			return syscall.EIO
		}
		return nil
	})
}

func TestAResendAfterADiskFailureIsNotTakenForARepeat(t *testing.T) {
	for _, kind := range []memfs.Kind{memfs.OpWrite, memfs.OpSync} {
		runInBubble(t, string(kind), func(t *testing.T) {
			c := runningRig(t, newMachine(config.SyncAlways), onceStream).newChannel()
			c.send(1)
			c.wantAnswers(true)
			c.failOnce(kind)
			c.send(2, 4)
			c.wantAnswers(false)
			c.send(5)
			c.wantAnswers(false)
			c.send(2)
			c.wantAnswers(true)
			c.send(5)
			c.wantAnswers(false)
			c.send(1, 4, 5, 6)
			c.wantAnswers(true)
			c.wantHeld(onceStream.name, []int{1, 2, 4, 5, 6})
			if repeats := c.node.broker.Totals().Repeats; repeats != 1 {
				t.Errorf("%d repeats are counted", repeats)
			}
		})
	}
}

func TestASyncThatFailsBetweenRoutingAndStoringHoldsBackTheNextMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := runningRig(t, newMachine(config.SyncAlways), onceStream).newChannel()
		c.send(1)
		c.wantAnswers(true)
		fail := make(chan struct{})
		c.disk.SetHook(func(op memfs.Op) error {
			if op.Kind != memfs.OpSync {
				return nil
			}
			<-fail
			c.disk.SetHook(nil)
			return syscall.EIO
		})
		c.send(2)

		next, publisher := message{queue: onceStream.name, id: 3, bodyBytes: 50}.publication(), c.node.session.NewPublisher(false)
		c.must(publisher.Prepare(next))
		publisher.Add(next, c.confirms)
		close(fail)
		synctest.Wait()
		c.must(publisher.Flush())
		c.wantAnswers(false)

		c.send(2, 3)
		c.wantAnswers(true)
		c.wantHeld(onceStream.name, []int{1, 2, 3})
	})
}

func TestTooManyMissingNumbersNackAProducerUntilANewChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), onceStream)
		c := r.newChannel()
		c.send(1)
		c.wantAnswers(true)
		r.failOnce(memfs.OpWrite)
		var scattered []int
		for id := range 5000 {
			scattered = append(scattered, 2*id+2)
		}
		for _, ids := range [][]int{scattered[:1], scattered[1:], scattered} {
			c.send(ids...)
			c.wantAnswers(false)
		}
		c = r.newChannel()
		c.send(2, 4)
		c.wantAnswers(true)
		r.wantHeld(onceStream.name, []int{1, 2, 4})
	})
}
