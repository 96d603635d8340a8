package forward

import (
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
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
	_, err := edge.queue("q").SetBookmark("forward:up", amqp.Int64(4))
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
