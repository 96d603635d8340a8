package link

import (
	"testing"
	"testing/synctest"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestNoMessageLingersLongerThanItMay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const longest = 10 * time.Second
		wake := newSignal()
		l := newLinger(longest, wake)
		defer l.timer.Stop()
		expect := func(unsent int64, want bool) {
			t.Helper()
			if l.allowsRead(unsent) != want {
				t.Fatalf("with %d unsent, want %v: %+v", unsent, want, l)
			}
		}
		expect(0, true)
		l.noteRead(0, false)
		time.Sleep(time.Hour)
		<-wake
		expect(0, false)

		// The time counts from the first message, and all that are there then go.
		began := time.Now()
		expect(1, false)
		time.Sleep(longest / 2)
		expect(2, false)
		<-wake
		if waited := time.Since(began); waited != longest {
			t.Fatalf("woken after %v", waited)
		}
		expect(3, true)
		l.noteRead(2, false)
		expect(2, true)
		l.noteRead(1, true)
		expect(1, true)
		l.noteRead(0, true)
		expect(1, true)
		l.noteRead(1, false)
		expect(1, false)
		expect(maxBatch, true)
	})
}

func TestLingerHoldsBackATrickleButNoBacklog(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		centre := newBoxWith(t, asStream)
		entry := uplinkTo(centre.addr)
		entry.Linger = time.Hour
		edge.publish(3)
		edge.send("", "q", amqp091.Publishing{Body: make([]byte, 300<<10)}, amqp091.Publishing{Body: make([]byte, 300<<10)})
		edge.forward(entry)
		edge.awaitSent(5)
		edge.publish(2)
		time.Sleep(10 * eager.poll)
		if status := edge.status(); status.State != Running || status.Forwarded != 5 || status.Lag != 2 {
			t.Errorf("got %+v", status)
		}
		edge.publish(maxBatch - 2)
		edge.await("a full batch to go", func(s Status) bool { return s.Forwarded > 7 })

		entry.Linger = 20 * time.Millisecond
		edge.forward(entry)
		for range 3 {
			edge.publish(1)
			edge.await("the message to go", func(s Status) bool { return s.State == Running && s.Lag == 0 })
		}
		centre.expect(span(1, edge.published))
	})
}
