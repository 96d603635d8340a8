package stream

import (
	"strconv"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

var plain amqp.BasicProperties

func open(h *queuetest.Host, arguments ...any) *queue.Queue {
	return h.Open("s", Open, append(arguments, "x-queue-type", "stream")...)
}

func TestConsumersStartWhereTheyAskAndRemoveNothing(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	s := open(h)
	h.Publish(s, plain, "a b c")
	for start, want := range map[queue.Position]string{
		{}:                                "a b c",
		{Kind: queue.AtOffset, Value: 2}:  "b c",
		{Kind: queue.BeforeEnd, Value: 1}: "c",
		{Kind: queue.AtNext}:              "",
	} {
		c := h.Consume(s, queue.ConsumeOptions{Selection: queue.Selection{Start: start}})
		c.Want(9, want)
		c.Answer(queue.Acked, want)
		c.Close(true)
	}
	h.WantHeld(s, "a b c")
}

func TestABookmarkStaysAtTheFirstUnacknowledgedMessageThroughAKill(t *testing.T) {
	h, reader := queuetest.New(t, memfs.New()), queue.ConsumeOptions{Tag: "reader", Tracked: true}
	s := open(h)
	h.Publish(s, plain, "a b c d")
	c := h.Consume(s, reader)
	c.Want(3, "a b c")
	c.Answer(queue.Acked, "a c")
	if err := s.Parts.Bookmarks.SetBookmark("reader", 1); !errs.Is(err, errs.Locked) {
		t.Errorf("moving a bookmark that is in use gives %v", err)
	}

	h = queuetest.New(t, h.Disk.Clone())
	h.Consume(open(h), reader).Want(9, "b c d")
}

func TestAStandbyTakesOverAtTheBookmark(t *testing.T) {
	h, single := queuetest.New(t, memfs.New()), queue.ConsumeOptions{Tag: "reader", Tracked: true, SingleActive: true}
	s := open(h)
	h.Publish(s, plain, "a b c")
	active, standby := h.Consume(s, single), h.Consume(s, single)
	active.Want(2, "a b")
	active.Answer(queue.Acked, "a")
	standby.Want(9, "")
	active.Close(false)
	standby.Want(9, "b c")
}

func TestRetentionSparesWhatAnAwaitedReaderHasNotRead(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	s := open(h, "x-max-length", 1, "x-stream-max-segment-size-bytes", 1, "x-stream-retain-for", "slow")
	for _, word := range strings.Fields("a b c d") {
		h.Publish(s, plain, word)
	}
	h.WantHeld(s, "a b c d")
	h.Must(s.Parts.Bookmarks.SetBookmark("slow", 3))
	h.WantHeld(s, "c d")
}

func TestAProducersRepeatIsConfirmedAndNotStored(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	s := open(h)
	for i, sequence := range []int{1, 2, 2, 1, 3} {
		confirmed := h.Publish(s, amqp.BasicProperties{Headers: queuetest.Table("x-producer-id", "p", "x-producer-seq", sequence)}, strconv.Itoa(i))
		if !confirmed {
			t.Errorf("message %d is nacked", i)
		}
	}
	h.WantHeld(s, "0 1 4")
}
