package queues

import (
	"testing"

	"runnel/test/harness"
)

func TestAPausedQueueDeliversNothingUntilItIsResumed(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	c, sh := b.Confirming(t), b.Shell(t)
	q, stream := c.NewQueue(nil).Put("a"), c.NewQueue(table{"x-queue-type": "stream"})
	held := c.Subscribe(q).Expect("a")[0]
	for _, name := range []string{q.Name, stream.Name, q.Name} {
		sh.Ok("queues", "pause", name).Shows("is paused")
	}
	q.Put("b c")
	stream.Put("b c")
	must(t, held.Ack(false))
	sh.Ok("queues", "show", q.Name).Shows("^State paused", "its queue is paused", "2 ready")
	b.Restart()

	c = b.Confirming(t)
	q.On(c).Drain("")
	b.MustCallAPI(t, "POST", "queues/%2F/"+q.Name+"/get", table{"ackmode": "ack_requeue_false"})
	fromQueue, fromStream := c.Subscribe(q), c.SubscribeWith(stream.Name, harness.ConsumeFlags{}, harness.From("first"))
	c.ExpectDeliveryCount(0)
	sh.Ok("queues", "resume", q.Name).Shows("is running")
	fromQueue.Expect("c")
	b.MustCallAPI(t, "PUT", "queues/%2F/"+stream.Name+"/resume", nil)
	fromStream.Expect("b c")
	sh.Fails(4, "absent", "queues", "pause", "absent")
}
