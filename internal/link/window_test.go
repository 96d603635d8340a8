package link

import (
	"slices"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

// shortAnswer is soon over, yet leaves a busy machine time for what the puppet must say within it.
const shortAnswer = 4 * time.Second

func (b *box) expectInFlight(inFlight, lag int64) {
	b.t.Helper()
	b.await("the window to fill", func(s Status) bool { return s.InFlight == inFlight && s.Lag == lag })
}

func TestWindowOpensFromOneToItsLimit(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		const total = maxWindow + 100
		far := newPuppet(t)
		edge.publish(total)
		edge.forward(uplinkTo(far.addr))
		first := far.next(1)
		edge.expectInFlight(1, total)
		if status := edge.status(); status.State != Connecting || !status.LastSuccess.IsZero() {
			t.Errorf("before any confirm: %+v", status)
		}
		first.ack()
		sent := far.take(2, maxWindow+1)
		edge.expectInFlight(maxWindow, total-1)
		sent[maxWindow+1].ackThrough()
		far.take(maxWindow+2, total)[total].ackThrough()
		edge.awaitSent(total)
	})
}

func TestWindowIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	const fitting = 8
	edge, far := newBoxWith(t, asStream), newPuppet(t)
	for range fitting + 3 {
		edge.send("", "q", amqp091.Publishing{Body: make([]byte, maxWindowBytes/fitting)})
	}
	edge.forward(uplinkTo(far.addr))
	far.next(1).ack()
	sent := far.take(2, fitting+1)
	edge.expectInFlight(fitting, fitting+2)
	sent[2].ack()
	far.next(fitting + 2)
	edge.expectInFlight(fitting, fitting+1)
}

func TestOnlyNackedMessagesAreSentAgain(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		far := newPuppet(t)
		edge.publish(6)
		edge.forward(uplinkTo(far.addr))
		far.next(1).ack()
		sent := far.take(2, 6)
		// The ack passes over nacks that came out of order, as RabbitMQ's may.
		sent[5].nack()
		sent[3].nack()
		sent[6].ackThrough()
		again := far.next(3)
		if status := edge.awaitState(Held, "offset 3,"); status.Forwarded != 4 {
			t.Errorf("got %+v, want 4 forwarded", status)
		}
		again.ack()
		far.next(5).ack()
		edge.awaitSent(6)
	})
}

func TestAConfirmAfterAReturnCountsForNothing(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		far := newPuppet(t)
		edge.publish(9)
		edge.forward(uplinkTo(far.addr))
		far.next(1).ack()
		sent := far.take(2, 9)
		sent[6].giveBack()
		sent[4].giveBack()
		sent[9].ackThrough()
		// The window then starts at one, and doubles.
		again := far.next(4)
		edge.expectInFlight(1, 6)
		again.ack()
		pair := far.take(5, 6)
		edge.expectInFlight(2, 5)
		pair[6].ackThrough()
		far.take(7, 9)[9].ackThrough()
		edge.awaitSent(9)
	})
}

func TestAFarSideThatNeverConfirmsIsGivenUp(t *testing.T) {
	t.Parallel()
	edge, far := newBoxWith(t, asStream), newPuppet(t)
	edge.uplinks.timing.answer = shortAnswer
	edge.publish(1)
	edge.forward(uplinkTo(far.addr))
	far.next(1)
	again := far.next(1)
	if status := edge.status(); status.State == Running || status.Lag != 1 || status.LastError != "the far side did not confirm the message at offset 1 within "+shortAnswer.String() {
		t.Errorf("got %+v", status)
	}
	again.ack()
	edge.awaitSent(1)
}

func TestABlockedFarSideIsWaitedFor(t *testing.T) {
	t.Parallel()
	edge, far := newBoxWith(t, asStream), newPuppet(t)
	edge.uplinks.timing.answer = shortAnswer
	edge.publish(2)
	edge.forward(uplinkTo(far.addr))
	first := far.next(1)
	first.sayToConnection(&amqp.ConnectionBlocked{Reason: "low on disk"})
	edge.awaitState(Blocked, "low on disk")
	edge.await("the confirm to be long overdue", func(s Status) bool { return s.State != Blocked || time.Since(s.Since) > shortAnswer+time.Second })
	first.sayToConnection(&amqp.ConnectionUnblocked{})
	first.ack()
	far.next(2).ack()
	if status := edge.awaitSent(2); status.Errors != 0 {
		t.Errorf("got %+v, want no errors", status)
	}
}

func TestAStopWaitsForTheConfirmsThatAreDue(t *testing.T) {
	t.Parallel()
	edge, far := newBoxWith(t, nil), newPuppet(t)
	edge.uplinks.timing.stopGrace = patience
	edge.publish(3)
	edge.forward(uplinkTo(far.addr))
	first, running := far.next(1), edge.uplinks.current()[0]
	running.cancel()
	first.ack()
	<-running.done
	edge.expect(span(2, 3))
}

func TestTimeoutsAndRetriesGrowWithinBounds(t *testing.T) {
	for _, c := range []struct {
		bytes    int64
		timeouts int
		want     time.Duration
	}{
		{0, 0, 30 * time.Second}, {90_000, 0, 2 * time.Minute}, {90_000, 2, 8 * time.Minute}, {0, 1000, 32 * time.Minute},
		{512 << 20, 0, 30*time.Second + bufferedBytes*time.Millisecond},
	} {
		if got := defaultTiming.confirmTimeout(c.bytes, c.timeouts); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	for _, c := range []struct {
		failures int
		bytes    int64
		longest  time.Duration
	}{
		{0, 0, 250 * time.Millisecond}, {3, 0, 2 * time.Second}, {1 << 30, 0, 10 * time.Second},
		{0, 1e6, 250 * time.Millisecond}, {100, 1e6, 100 * time.Second}, {100, 512 << 20, 10 * time.Minute},
	} {
		if got := defaultTiming.retryDelay(c.failures, c.bytes); got > c.longest || got < c.longest*3/4 {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestReturnsThatComeDuringAStopDoNotHoldItUp(t *testing.T) {
	t.Parallel()
	edge, far := newBoxWith(t, asStream), newPuppet(t)
	edge.uplinks.timing.stopGrace = time.Second
	edge.publish(200)
	edge.forward(uplinkTo(far.addr))
	far.next(1).ack()
	last := far.take(2, 200)[200]
	far.lastWords <- func() { _, _ = last.socket.Write(slices.Repeat(last.returned(), 199)) }
	stopped := make(chan struct{})
	go func() {
		edge.forward()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(patience / 2):
		t.Error("the uplink has not stopped")
	}
}
