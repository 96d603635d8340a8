package test

import (
	"syscall"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

func TestSignalClosesClientsWith320AndExitsCleanly(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		parallel(t, signal.String(), func(t *testing.T) {
			b := startBroker(t)
			s := b.newStream(t, nil)
			c := s.consume("", nil)
			c.expectNoMore()
			b.stopBy(signal)
			c.expectClosed(amqp091.ConnectionForced, "^CONNECTION_FORCED")
			s.publisher.expectClosed(amqp091.ConnectionForced, "^CONNECTION_FORCED")
		})
	}
}

func TestShutdownDoesNotWaitForeverOnClients(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=10m")
	mute, halfway := b.connectRaw(t), b.dialRaw(t)
	halfway.greet()
	b.stop()
	mute.expectConnectionClose(amqp.ConnectionForced)
}

func TestCleanStopLeavesNoGapInOffsets(t *testing.T) {
	t.Parallel()
	forEachSyncMode(t, func(t *testing.T, b *broker) {
		s := b.newStream(t, withSmallSegments(nil))
		for _, count := range []int{0, 1, 0, 40, 3} {
			s.publishSized(count, kib)
			b.restart()
		}
		s.consume("", nil).expectRest(1) // which checks each offset against its message's number
	})
}

func TestConfirmedMessagesSurviveAStopUnderLoad(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*broker){"SIGTERM": (*broker).stop, "SIGKILL": (*broker).kill} {
		parallel(t, name, func(t *testing.T) {
			forEachSyncMode(t, func(t *testing.T, b *broker) {
				s := b.newStream(t, withSmallSegments(nil))
				offsets := map[int]int{} // by number, of every message that a consumer has seen
				for range 3 {
					confirmed := stopUnderLoad(s, offsets, stop)
					b.start()
					expectKept(s, offsets, confirmed)
				}
			})
		})
	}
}

// stopUnderLoad stops the broker while a publisher and a consumer are busy. It
// returns the number of the last message that was confirmed.
func stopUnderLoad(s *stream, offsets map[int]int, stop func(*broker)) int {
	c := s.consume("", from("next"))
	publisher, confirmed := s.client(), s.published
	var confirms []*amqp091.DeferredConfirmation
	done := make(chan error, 1)
	go func() {
		for number := confirmed + 1; ; number++ {
			confirm, err := publisher.PublishWithDeferredConfirm("", s.name, false, false, numbered(message{Body: noise(200)}, number))
			if err != nil {
				done <- err
				return
			}
			// A window keeps the backlog, and so the test, short.
			if confirms = append(confirms, confirm); len(confirms) > 100 {
				confirms[len(confirms)-100].Wait()
			}
		}
	}()
	for range 300 {
		d := c.next()
		offsets[d.number] = d.offset
	}
	stop(s.broker)
	_ = receive(s.t, "the publisher to notice", done)

	for _, confirm := range confirms {
		if confirm.Wait() {
			confirmed++
		}
	}
	return confirmed
}

// expectKept reads the whole stream. It must hold the messages from 1 to at
// least confirmed, in order, once each, and at the offsets they were seen at.
func expectKept(s *stream, offsets map[int]int, confirmed int) {
	s.t.Helper()
	// Messages that were sent but not confirmed may or may not be there.
	if s.published = s.inspect().Messages; s.published < confirmed {
		s.t.Fatalf("%d messages were confirmed, but %d are left", confirmed, s.published)
	}
	s.publish(1)
	c, previous := s.consume("", from("first")), 0
	for number := 1; number <= s.published; number++ {
		d := c.expect(number)
		if seenAt, seen := offsets[number]; d.offset <= previous || seen && seenAt != d.offset {
			s.t.Fatalf("message %d has offset %d, after offset %d; it used to have %d", number, d.offset, previous, seenAt)
		}
		offsets[number], previous = d.offset, d.offset
	}
}

func TestDeclaredStreamSurvivesKill(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	b.killAndRestart()
	s.expectCount(0)
	s.consume("", nil).expectNoMore()
}

func forEachSyncMode(t *testing.T, test func(t *testing.T, b *broker)) {
	for _, mode := range []string{"always", "interval"} {
		parallel(t, "sync "+mode, func(t *testing.T) { test(t, startBroker(t, "RUNNEL_STORAGE_SYNC="+mode)) })
	}
}
