package service

import (
	"syscall"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestSignalClosesClientsWith320AndExitsCleanly(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		harness.Parallel(t, signal.String(), func(t *testing.T) {
			b := harness.StartBroker(t)
			s := b.NewStream(t, nil)
			c := s.Consume("", nil)
			c.ExpectNoMore()
			b.StopBy(signal)
			c.ExpectClosed(amqp091.ConnectionForced, "^CONNECTION_FORCED")
			s.Publisher.ExpectClosed(amqp091.ConnectionForced, "^CONNECTION_FORCED")
		})
	}
}

func TestShutdownDoesNotWaitForeverOnClients(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=10m")
	mute, halfway := b.ConnectRaw(t), b.DialRaw(t)
	halfway.Greet()
	b.Stop()
	mute.ExpectConnectionClose(amqp.ConnectionForced)
}

func TestCleanStopLeavesNoGapInOffsets(t *testing.T) {
	t.Parallel()
	forEachSyncMode(t, func(t *testing.T, b *harness.Broker) {
		s := b.NewStream(t, harness.WithSmallSegments(nil))
		for _, count := range []int{0, 1, 0, 40, 3} {
			s.PublishSized(count, harness.KiB)
			b.Restart()
		}
		s.Consume("", nil).ExpectRest(1) // which checks each offset against its message's number
	})
}

func TestConfirmedMessagesSurviveAStopUnderLoad(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*harness.Broker){"SIGTERM": (*harness.Broker).Stop, "SIGKILL": (*harness.Broker).Kill} {
		harness.Parallel(t, name, func(t *testing.T) {
			forEachSyncMode(t, func(t *testing.T, b *harness.Broker) {
				s := b.NewStream(t, harness.WithSmallSegments(nil))
				offsets := map[int]int{} // by number, of every message that a consumer has seen
				for range 3 {
					confirmed := stopUnderLoad(s, offsets, stop)
					b.Start()
					expectKept(s, offsets, confirmed)
				}
			})
		})
	}
}

// stopUnderLoad stops the broker while a publisher and a consumer are busy. It
// returns the number of the last message that was confirmed.
func stopUnderLoad(s *harness.Stream, offsets map[int]int, stop func(*harness.Broker)) int {
	c := s.Consume("", harness.From("next"))
	publisher, confirmed := s.Client(), s.Published
	var confirms []*amqp091.DeferredConfirmation
	done := make(chan error, 1)
	go func() {
		for number := confirmed + 1; ; number++ {
			confirm, err := publisher.PublishWithDeferredConfirm("", s.Name, false, false, harness.Numbered(message{Body: harness.Noise(200)}, number))
			if err != nil {
				done <- err
				return
			}
			// A window keeps the backlog, and so the test, short.
			confirms = append(confirms, confirm)
			if len(confirms) > 100 {
				confirms[len(confirms)-100].Wait()
			}
		}
	}()
	for range 300 {
		d := c.Next()
		offsets[d.Number] = d.Offset
	}
	stop(s.Broker)
	_ = testenv.Receive(s.T, "the publisher to notice", done)

	for _, confirm := range confirms {
		if confirm.Wait() {
			confirmed++
		}
	}
	return confirmed
}

// expectKept reads the whole stream. It must hold the messages from 1 to at
// least confirmed, in order, once each, and at the offsets they were seen at.
func expectKept(s *harness.Stream, offsets map[int]int, confirmed int) {
	s.T.Helper()
	// Messages that were sent but not confirmed may or may not be there.
	s.Published = s.Inspect().Messages
	if s.Published < confirmed {
		s.T.Fatalf("%d messages were confirmed, but %d are left", confirmed, s.Published)
	}
	s.Publish(1)
	c, previous := s.Consume("", harness.From("first")), 0
	for number := 1; number <= s.Published; number++ {
		d := c.Expect(number)
		if seenAt, seen := offsets[number]; d.Offset <= previous || seen && seenAt != d.Offset {
			s.T.Fatalf("message %d has offset %d, after offset %d; it used to have %d", number, d.Offset, previous, seenAt)
		}
		offsets[number], previous = d.Offset, d.Offset
	}
}

func TestDeclaredStreamSurvivesKill(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	b.KillAndRestart()
	s.ExpectCount(0)
	s.Consume("", nil).ExpectNoMore()
}

func forEachSyncMode(t *testing.T, test func(t *testing.T, b *harness.Broker)) {
	for _, mode := range []string{"always", "interval"} {
		harness.Parallel(t, "sync "+mode, func(t *testing.T) { test(t, harness.StartBroker(t, "RUNNEL_STORAGE_SYNC="+mode)) })
	}
}
