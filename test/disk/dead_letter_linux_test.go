package disk

import (
	"net/http"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func TestDelayQueueThatFillsTheDiskDrainsByItself(t *testing.T) {
	t.Parallel()
	b := harness.NewLoopDisk(t, 64<<20).NewBroker()
	b.Start()
	c := b.Confirming(t)
	work := c.NewQueue(nil)
	delay := c.NewQueue(harness.DeadLetteringTo(work.Name, nil))
	// The first message keeps the others from expiring until the disk is full.
	delay.Put("first")
	blocked := c.Conn.NotifyBlocked(make(chan amqp091.Blocking, 1000))
	m := message{Body: harness.Noise(120 * harness.KiB), DeliveryMode: amqp091.Persistent, Expiration: "1"}
	var last *amqp091.DeferredConfirmation
	sent := 0
	for full := false; !full; sent++ {
		var err error
		last, err = c.PublishWithDeferredConfirm("", delay.Name, false, false, m)
		must(t, err)
		select {
		case <-last.Done():
		case <-blocked:
			full = true
		}
	}
	expectHealth(b, http.StatusServiceUnavailable)

	worker := b.Connect(t).Prefetch(10)
	deliveries := worker.Subscribe(work)
	must(t, delay.On(worker).Take("first")[0].Ack(false))
	for range sent {
		must(t, deliveries.Next().Ack(false))
	}
	if !c.AwaitConfirm(last) {
		t.Error("the message that was blocked is nacked")
	}
}

func TestDelayedMessagesLargerThanTheReserveDrainToo(t *testing.T) {
	t.Parallel()
	b := harness.NewLoopDisk(t, 64<<20).NewBroker()
	b.Start()
	c := b.Confirming(t)
	work := c.NewQueue(nil)
	delay := c.NewQueue(harness.DeadLetteringTo(work.Name, nil)).Put("first")
	m := message{Body: harness.Noise(9 << 20), DeliveryMode: amqp091.Persistent, Expiration: "1"}
	stored := 0
	for c.Offer("", delay.Name, m) == 0 {
		stored++
	}
	if stored < 3 {
		t.Fatalf("the disk took only %d messages", stored)
	}
	deliveries := c.Subscribe(work)
	must(t, delay.Take("first")[0].Ack(false))
	for range stored {
		must(t, deliveries.Next().Ack(false))
	}
}
