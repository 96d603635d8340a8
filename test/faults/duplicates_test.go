package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

// marked makes a message for each word, whose first note is its value for de-duplication.
func marked(words string) (notes []note) {
	for word := range strings.FieldsSeq(words) {
		notes = append(notes, note{word, arguments("x-deduplication-header", word[:1])})
	}
	return notes
}

// eachDeduplicator runs a test in which the exchange "in" leads to the queue "out", and one of them drops duplicates.
func eachDeduplicator(t *testing.T, queueArguments []any, test func(r *rig)) {
	runInBubble(t, "queue", func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways))
		r.declareWith("out", append(queueArguments, "x-message-deduplication", "true")...)
		r.declareFeeding("in", "fanout", nil, "out")
		test(r)
	})
	runInBubble(t, "exchange", func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways))
		r.declareWith("out", queueArguments...)
		r.declareFeeding("in", "x-message-deduplication", nil, "out")
		test(r)
	})
}

func TestADuplicateIsConfirmedOnlyOnceItsOriginalIsSafe(t *testing.T) {
	eachDeduplicator(t, nil, func(r *rig) {
		r.post("in", marked("a1")...)
		failing := make(chan struct{})
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind != memfs.OpSync {
				return nil
			}
			<-failing
			return syscall.EIO
		})
		original, duplicate := r.mail("in", marked("b1")...), r.mail("in", marked("b2")...)
		waits := duplicate.Progress() != nil
		close(failing)
		if original.AllStored() || duplicate.AllStored() || !waits {
			r.t.Fatalf("a message was confirmed though its sync failed; the duplicate waited: %v", waits)
		}
		r.disk.SetHook(nil)
		r.post("in", marked("b3 a2 b4")...)
		// What is written can be read from a queue, whatever becomes of its sync.
		r.wantWords("out", "a1 b1 b3")
	})
}

func TestTheResendOfARefusedMessageIsNoDuplicate(t *testing.T) {
	eachDeduplicator(t, []any{"x-max-length", 1, "x-overflow", "reject-publish"}, func(r *rig) {
		var answers []bool
		confirms := r.mail("in", marked("a1 b1 b2 a2")...)
		confirms.Wait()
		confirms.Answer(func(tag uint64, _, stored bool) {
			for uint64(len(answers)) < tag {
				answers = append(answers, stored)
			}
		})
		if !slices.Equal(answers, []bool{true, false, false, true}) {
			r.t.Errorf("the answers are %v", answers)
		}
		r.wantWords("out", "a1")
		r.post("in", marked("a3 b3")...)
		r.wantWords("out", "b3")
	})
}

func TestARetryIsNoDuplicate(t *testing.T) {
	eachDeduplicator(t, []any{"x-dead-letter-exchange", "in"}, func(r *rig) {
		r.post("in", marked("a1")...)
		q, err := r.node.session.Queue("out")
		r.must(err)
		_, err = q.Take(queue.PageLimits{Messages: 1}, rejected)
		r.must(err)
		r.wantWords("out", "a1")
	})
}

func TestDelayedMessagesAreDuplicatesAsTheyArrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := delayingRig(t, newMachine(config.SyncAlways), "x-message-deduplication", "true", "x-cache-ttl", 60_000)
		for word, minutes := range map[string]int{"a1": 2, "a2": 1, "a3": 9} {
			r.post("later", note{word, arguments("x-delay", minutes*60_000, "x-deduplication-header", "a")})
		}
		r.elapse(5 * time.Minute)
		r.elapse(5 * time.Minute)
		r.wantWords("due", "a2 a3")
	})
}

func TestPublishersThatRaceStoreEachValueOnce(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways))
	q := r.declareWith("out", "x-message-deduplication", "true", "x-cache-size", 1000)
	r.declareFeeding("in", "x-message-deduplication", arguments("x-cache-size", 5), "out")
	var publishers sync.WaitGroup
	for range 8 {
		publishers.Go(func() {
			for i := range 100 {
				r.post("in", note{"x", arguments("x-deduplication-header", i)}, note{"y", arguments("x-deduplication-header", fmt.Sprint(i))})
			}
		})
	}
	publishers.Wait()
	if info := q.Info(); info.Messages != 200 || r.node.broker.Totals().Repeats != 1400 {
		t.Errorf("%d are stored, and %d counted as repeats", info.Messages, r.node.broker.Totals().Repeats)
	}
}
