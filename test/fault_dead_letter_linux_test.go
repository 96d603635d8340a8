package test

import (
	"net/http"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func TestDelayQueueThatFillsTheDiskDrainsByItself(t *testing.T) {
	t.Parallel()
	b := newLoopDisk(t, 64<<20).newBroker()
	b.start()
	c := b.confirming(t)
	work := c.newQueue(nil)
	delay := c.newQueue(deadLetteringTo(work.name, nil))
	// The first message keeps the others from expiring until the disk is full.
	delay.put("first")
	blocked := c.conn.NotifyBlocked(make(chan amqp091.Blocking, 1000))
	m := message{Body: noise(120 * kib), DeliveryMode: amqp091.Persistent, Expiration: "1"}
	var last *amqp091.DeferredConfirmation
	sent := 0
	for full := false; !full; sent++ {
		var err error
		last, err = c.PublishWithDeferredConfirm("", delay.name, false, false, m)
		must(t, err)
		select {
		case <-last.Done():
		case <-blocked:
			full = true
		}
	}
	b.expectHealth(http.StatusServiceUnavailable)

	worker := b.connect(t).prefetch(10)
	deliveries := worker.subscribe(work)
	must(t, delay.on(worker).take("first")[0].Ack(false))
	for range sent {
		must(t, deliveries.next().Ack(false))
	}
	if !c.awaitConfirm(last) {
		t.Error("the message that was blocked is nacked")
	}
}

func TestDelayedMessagesLargerThanTheReserveDrainToo(t *testing.T) {
	t.Parallel()
	b := newLoopDisk(t, 64<<20).newBroker()
	b.start()
	c := b.confirming(t)
	work := c.newQueue(nil)
	delay := c.newQueue(deadLetteringTo(work.name, nil)).put("first")
	m := message{Body: noise(9 << 20), DeliveryMode: amqp091.Persistent, Expiration: "1"}
	stored := 0
	for c.offer("", delay.name, m) == 0 {
		stored++
	}
	if stored < 3 {
		t.Fatalf("the disk took only %d messages", stored)
	}
	deliveries := c.subscribe(work)
	must(t, delay.take("first")[0].Ack(false))
	for range stored {
		must(t, deliveries.next().Ack(false))
	}
}
