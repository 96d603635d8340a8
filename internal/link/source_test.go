package link

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

func TestAQueueMayComeLaterAndIsANewProducerEachTime(t *testing.T) {
	t.Parallel()
	edge, centre := newBox(t), newBoxWith(t, asStream)
	edge.forward(uplinkTo(centre.addr))
	for round, arguments := range []amqp091.Table{asStream, asStream, nil, nil} {
		edge.awaitState(Waiting, `there is no queue 'q' in vhost '/' yet`)
		edge.declare("q", arguments)
		edge.publish(3)
		edge.awaitSent(int64(round+1) * 3)
		_, err := edge.QueueDelete("q", false, false, false)
		must(t, err)
	}
	centre.expect(span(1, 12))
}

func TestATransientQueueIsANewProducerAfterARestart(t *testing.T) {
	t.Parallel()
	edge, centre := newBox(t), newBoxWith(t, asStream)
	for range 2 {
		_, err := edge.QueueDeclare("q", false, false, false, false, nil)
		must(t, err)
		edge.publish(3)
		edge.forward(uplinkTo(centre.addr))
		edge.awaitSent(3)
		edge.stop()
		edge.start()
	}
	centre.expect(span(1, 6))
}

func TestSitesWithOneConfigAreDifferentProducers(t *testing.T) {
	t.Parallel()
	centre := newBoxWith(t, asStream)
	for range 2 {
		edge := newBoxWith(t, asStream)
		edge.publish(3)
		edge.forward(uplinkTo(centre.addr))
		edge.awaitSent(3)
	}
	centre.expect(span(1, 3), span(1, 3))
}

func TestMovingTheBookmarkBackSendsAgain(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	edge.publish(5)
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(5)
	_, err := edge.queue("q").SetBookmark("forward:up", queue.Position{Kind: queue.AtOffset, Value: 4})
	must(t, err)
	edge.awaitSent(7)
	must(t, edge.queue("q").DeleteBookmark("forward:up"))
	edge.awaitSent(12)
	centre.expect(span(1, 5), span(4, 5), span(1, 5))
}

func TestAFilterPassesOverOtherMessages(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	entry := uplinkTo(centre.addr)
	entry.Filter = amqp.Table(nil).With("x-stream-filter", amqp.TableValue(amqp.Table(nil).With("level", amqp.String("alarm"))))
	for range 2 {
		edge.send("", "q", amqp091.Publishing{Headers: amqp091.Table{"level": "alarm"}})
		edge.publish(5000)
	}
	edge.forward(entry)
	edge.awaitSent(2)
	centre.expect([]int{1, 5002})

	edge.declare("classic", nil)
	entry.Queue = "classic"
	edge.forward(entry)
	edge.awaitState(Waiting, "is not a stream")
}

func TestAnUrgentMessageDoesNotMakeOthersRepeats(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, amqp091.Table{"x-max-priority": 2}), newBoxWith(t, asStream)
	for _, priority := range []uint8{0, 1, 2, 2, 2, 0} {
		edge.send("", "q", amqp091.Publishing{Priority: priority})
	}
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(6)
	centre.expect([]int{3, 4, 5, 2, 1, 6})
}

func TestAMessageThatARivalGivesBackIsNoRepeat(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, nil), newBoxWith(t, asStream)
	edge.publish(4)
	_, _, err := edge.Get("q", false)
	must(t, err)
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(3)
	// The restart gives it back, and leaves no memory of who had it.
	edge.stop()
	edge.start()
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(1)
	centre.expect([]int{2, 3, 4, 1})
}

func TestAChangeOfConfigDoesNotAutoDeleteTheQueue(t *testing.T) {
	t.Parallel()
	edge, centre := newBox(t), newBoxWith(t, asStream)
	_, err := edge.QueueDeclare("q", true, true, false, false, nil)
	must(t, err)
	edge.publish(2)
	wrong := uplinkTo(centre.addr)
	wrong.RoutingKey = new("nowhere")
	edge.forward(wrong)
	edge.awaitState(Held, "returned")
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(2)
}

func TestAQueueThatGivesNothingDoesNotLookHealthy(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, amqp091.Table{"x-single-active-consumer": true}), newBoxWith(t, asStream)
	edge.uplinks.timing.answer = time.Second
	active := edge.newChannel()
	must(t, active.Qos(1, 0, false))
	_, err := active.Consume("q", "", false, false, false, false, nil)
	must(t, err)
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(0)
	edge.publish(3)
	edge.awaitState(Waiting, "gives the uplink none")
	must(t, active.Close())
	edge.awaitSent(3)
	centre.expect(span(1, 3))
}

func TestCopiesOfAFolderShareOldMessagesButNotNewOnes(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		centre := newBoxWith(t, asStream)
		edge.forward(uplinkTo(centre.addr))
		edge.awaitSent(0)
		edge.forward()
		edge.send("", "q", amqp091.Publishing{DeliveryMode: amqp091.Persistent})
		edge.stop()
		image := edge.options.FS.(*memfs.FS)
		for range 3 {
			edge.options.FS = image.Clone()
			edge.start()
			edge.send("", "q", slices.Repeat([]amqp091.Publishing{{DeliveryMode: amqp091.Persistent}}, 2)...)
			edge.stop()
			edge.start()
			edge.forward(uplinkTo(centre.addr))
			edge.awaitSent(3)
			edge.stop()
		}
		centre.expect(span(1, 7))
	})
}

func TestABacklogOfManyStartsArrivesOnceAndInOrder(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		centre := newBoxWith(t, asStream)
		must(t, edge.QueueBind("q", "#", "amq.topic", false, nil))
		must(t, centre.QueueBind("q", "known", "amq.topic", false, nil))
		edge.forward(uplinkTo(centre.addr))
		edge.awaitSent(0)
		edge.forward()
		const starts = 40 // more than have producers of their own
		for start := range starts {
			persistent := amqp091.Publishing{DeliveryMode: amqp091.Persistent}
			edge.send("amq.topic", "known", persistent)
			edge.send("amq.topic", map[bool]string{true: "new", false: "known"}[start == 2], persistent)
			edge.stop()
			edge.start()
		}
		unsent := edge.options.FS.(*memfs.FS).Clone()
		edge.forward(uplinkTo(centre.addr))
		edge.awaitState(Held, `routing key "new"`)
		edge.await("a retry", func(s Status) bool { return s.Errors > 1 })
		centre.expect(span(1, 5))

		// It is as if none of the confirms had come.
		edge.stop()
		edge.options.FS = unsent
		edge.start()
		must(t, centre.QueueBind("q", "new", "amq.topic", false, nil))
		edge.forward(uplinkTo(centre.addr))
		edge.awaitSent(2 * starts)
		centre.expect(span(1, 2*starts))
	})
}

// expectTheSameResend checks that an unconfirmed message keeps its producer through a disturbance.
func expectTheSameResend(t *testing.T, edge *box, disturb func()) {
	t.Helper()
	far := newPuppet(t)
	edge.publish(1)
	edge.forward(uplinkTo(far.addr))
	offset := edge.published
	first := far.next(offset).producer()
	disturb()
	edge.forward()
	edge.forward(uplinkTo(far.addr))
	if second := far.next(offset).producer(); second != first {
		t.Errorf("it came from %q, and then from %q", first, second)
	}
}

func TestATransientQueueKeepsItsProducerThroughAReload(t *testing.T) {
	t.Parallel()
	edge := newBox(t)
	_, err := edge.QueueDeclare("q", false, false, false, false, nil)
	must(t, err)
	expectTheSameResend(t, edge, func() {})
}

func TestDeletingItsOldBookmarkInAnotherStreamLeavesAnUplinkAlone(t *testing.T) {
	t.Parallel()
	edge := newBoxWith(t, asStream)
	edge.declare("former", asStream)
	_, err := edge.queue("former").SetBookmark("forward:up", queue.Position{Kind: queue.AtOffset, Value: 1})
	must(t, err)
	expectTheSameResend(t, edge, func() { must(t, edge.queue("former").DeleteBookmark("forward:up")) })
}

func TestTheProducerOfAnUnconfirmedMessageOutlastsManyStarts(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	restart := func() {
		edge.stop()
		edge.start()
	}
	for range 40 {
		edge.publish(1)
		edge.forward(uplinkTo(centre.addr))
		edge.awaitSent(1)
		restart()
	}
	expectTheSameResend(t, edge, func() {
		for range 40 {
			restart()
			edge.publish(1)
		}
	})
}

func TestAnUplinkDrainsADiskThatWasFullAtTheStart(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(0)
	edge.forward()
	edge.publish(3)
	edge.stop()
	edge.options.FS.(*memfs.FS).SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpWrite && strings.Contains(op.Path, "definitions") {
			return syscall.ENOSPC
		}
		return nil
	})
	edge.start()
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(3)
	centre.expect(span(1, 3))
}

func TestABudgetBelowOneSegmentIsFreedBySending(t *testing.T) {
	t.Parallel()
	centre := newBoxWith(t, asStream)
	entry := uplinkTo(centre.addr)
	edge := newBoxWith(t, amqp091.Table{"x-queue-type": "stream", "x-max-length": 1}, func(options *broker.Options) {
		options.Config.Storage.Budget, options.Config.Storage.CompressAfter = 1<<20, 0
		options.Config.Forward = []config.Forward{entry}
	})
	for edge.broker.Alarm() == nil {
		edge.send("", "q", amqp091.Publishing{Body: make([]byte, 10_000)})
	}
	edge.forward(entry)
	edge.awaitSent(int64(edge.published))
	eventually(t, "publishers to be unblocked", func() bool { return edge.broker.Alarm() == nil })
}

func TestABudgetBelowOneSegmentDropsOnlyTheOldest(t *testing.T) {
	t.Parallel()
	edge := newBoxWith(t, asStream, func(options *broker.Options) {
		storage := &options.Config.Storage
		storage.Budget, storage.CompressAfter, storage.WhenFull = 1<<20, 0, config.WhenFullDropOldest
	})
	for range 120 {
		edge.send("", "q", amqp091.Publishing{Body: make([]byte, 10_000)})
	}
	if count, _ := edge.queue("q").Counts(); count < 70 || count > 100 {
		t.Errorf("a budget of 100 messages holds %d", count)
	}
}
