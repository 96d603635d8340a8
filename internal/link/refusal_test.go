package link

import (
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
	"runnel/internal/broker/queue"
)

func TestMessagesAreHeldUntilTheFarSideCanRouteThem(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		centre := newBoxWith(t, asStream)
		entry := uplinkTo(centre.addr)
		entry.Exchange = new("sites")
		edge.forward(entry)
		edge.publish(100)
		edge.awaitState(Held, `offset 1, for exchange "sites" with routing key "q", was refused: NOT_FOUND`)
		must(t, centre.ExchangeDeclare("sites", "topic", true, false, false, false, nil))
		if status := edge.awaitState(Held, "was returned (NO_ROUTE)"); status.Forwarded != 0 {
			t.Errorf("got %+v", status)
		}
		must(t, centre.QueueBind("q", "#", "sites", false, nil))
		edge.awaitSent(100)
		centre.expect(span(1, 100))
	})
}

func TestAReturnedMessageIsNotOvertakenAtARunnel(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		centre := newBoxWith(t, asStream)
		must(t, edge.QueueBind("q", "#", "amq.topic", false, nil))
		must(t, centre.QueueBind("q", "known", "amq.topic", false, nil))
		edge.send("amq.topic", "known", make([]amqp091.Publishing, 10)...)
		edge.send("amq.topic", "new", amqp091.Publishing{})
		edge.send("amq.topic", "known", make([]amqp091.Publishing, 10)...)
		edge.forward(uplinkTo(centre.addr))
		edge.awaitState(Held, `offset 11, for exchange "amq.topic" with routing key "new"`)
		edge.await("a retry", func(s Status) bool { return s.Errors > 1 })
		centre.expect(span(1, 10))
		must(t, centre.QueueBind("q", "new", "amq.topic", false, nil))
		edge.awaitSent(21)
		centre.expect(span(1, 21))
	})
}

func TestAFullQueueOnTheFarSideSlowsTheUplinkInOrder(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, amqp091.Table{"x-max-length": 5, "x-overflow": "reject-publish"})
	edge.publish(10)
	edge.forward(uplinkTo(centre.addr))
	edge.awaitState(Held, `offset 6, for exchange "" with routing key "q", was nacked`)
	if purged, err := centre.QueuePurge("q", false); purged != 5 {
		t.Fatalf("purged %d (%v)", purged, err)
	}
	edge.awaitSent(10)
	centre.expect(span(6, 10))
}

func takesSmallMessages(options *broker.Options) { options.Config.Limits.MaxMessageSize = 1024 }

// publishOneTooLarge publishes five messages, of which the third is.
func (b *box) publishOneTooLarge() {
	b.t.Helper()
	b.publish(2)
	b.send("", "q", amqp091.Publishing{Body: make([]byte, 2000)})
	b.publish(2)
}

func TestAnOperatorSkipsAMessageThatIsNeverTaken(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream, takesSmallMessages)
	edge.publishOneTooLarge()
	edge.forward(uplinkTo(centre.addr))
	if status := edge.awaitState(Held, "offset 3,"); status.Lag != 3 {
		t.Errorf("got %+v", status)
	}
	_, err := edge.queue("q").SetBookmark("forward:up", queue.Position{Kind: queue.AtOffset, Value: 4})
	must(t, err)
	edge.awaitSent(4)
	centre.expect(span(1, 2), span(4, 5))
}

func TestAHeldMessageCanBeTakenFromAClassicQueueAndIsNotCountedAsDelivered(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 2}), newBoxWith(t, asStream, takesSmallMessages)
	edge.publishOneTooLarge()
	edge.uplinks.timing.firstRetry, edge.uplinks.timing.lastRetry = patience, patience
	entry := uplinkTo(centre.addr)
	edge.forward(entry)
	for attempt := range int64(5) {
		if attempt > 0 {
			edge.forward(entry) // a reload retries at once
		}
		edge.await("an attempt to end", func(s Status) bool { return s.Errors == attempt+1 && s.InFlight == 0 })
	}
	var held amqp091.Delivery
	eventually(t, "the message to be put back", func() (got bool) {
		var err error
		held, got, err = edge.Get("q", true)
		must(t, err)
		return got
	})
	if held.MessageId != "3" {
		t.Fatalf("got message %s", held.MessageId)
	}
	edge.forward(entry)
	edge.awaitSent(4)
	centre.expect(span(1, 2), span(4, 5))
}

func TestAnUplinkIntoItsOwnQueueIsHeld(t *testing.T) {
	t.Parallel()
	edge := newBoxWith(t, asStream)
	edge.publish(3)
	edge.forward(uplinkTo(edge.addr))
	edge.awaitState(Held, "would go round for ever")
	edge.await("a retry", func(s Status) bool { return s.Errors > 1 })
	edge.expect(span(1, 3))
}

func TestALoopThroughAShovelIsHeld(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, nil)
	edge.forward(uplinkTo(centre.addr))
	edge.publish(1)
	edge.awaitSent(1)
	edge.send("", "q", amqp091.Publishing{Headers: centre.read("q")[0].Headers})
	edge.awaitState(Held, "may go round for ever")
}

func TestAMessageThatBreaksTheConnectionIsHeld(t *testing.T) {
	t.Parallel()
	edge := newBoxWith(t, asStream)
	centre := newBoxWith(t, asStream, func(options *broker.Options) { options.Config.AMQP.FrameMax = 4096 })
	edge.publish(2)
	edge.send("", "q", amqp091.Publishing{Headers: amqp091.Table{"long": make([]byte, 5000)}})
	edge.forward(uplinkTo(centre.addr))
	edge.awaitState(Held, `offset 3, for exchange "" with routing key "q", makes the far side close the connection: FRAME_ERROR`)
	centre.expect(span(1, 2))
}
