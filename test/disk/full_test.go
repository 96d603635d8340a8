package disk

import (
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const (
	floodBodyBytes = 32 * harness.KiB
	// floodWindow lets a publisher be further ahead than any margin below a limit.
	floodWindow = 256
)

func healthStatus(b *harness.Broker) int {
	b.T.Helper()
	direct := http.Client{Timeout: testenv.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := direct.Get("http://" + b.HTTPAddr + "/healthz")
	must(b.T, err)
	response.Body.Close()
	return response.StatusCode
}

func expectHealth(b *harness.Broker, want int) {
	b.T.Helper()
	if got := healthStatus(b); got != want {
		b.T.Fatalf("/healthz gave status %d, want %d", got, want)
	}
}

// newFilledQueue returns a classic queue with so many persistent messages.
func newFilledQueue(t *testing.T, b *harness.Broker, name string, count, bodyBytes int) *harness.Stream {
	t.Helper()
	q := &harness.Stream{T: t, Broker: b, Name: name}
	_, err := q.Client().QueueDeclare(name, true, false, false, false, nil)
	must(t, err)
	publishPersistent(q, count, bodyBytes)
	return q
}

func publishPersistent(s *harness.Stream, count, bodyBytes int) {
	s.T.Helper()
	messages := make([]message, count)
	for i := range messages {
		messages[i] = message{DeliveryMode: 2, Body: harness.Noise(bodyBytes)}
	}
	s.Send(messages...)
}

// getAndAck takes messages from a classic queue.
func getAndAck(s *harness.Stream, count int) {
	s.T.Helper()
	for range count {
		d, found, err := s.Client().Get(s.Name, false)
		if !found {
			s.T.Fatalf("%s has no message (error: %v)", s.Name, err)
		}
		must(s.T, d.Ack(false))
	}
	s.Client().RoundTrip()
}

func awaitHealthStatus(b *harness.Broker, want int) {
	b.T.Helper()
	eventually(b.T, fmt.Sprint("/healthz to give status ", want), func() bool { return healthStatus(b) == want })
}

// runOutOfRoomCases fills brokers at full speed. start returns a running one
// with little room, and reason is what its publishers must be told. Removing freeable
// messages must make up for how far a flood overshoots.
func runOutOfRoomCases(t *testing.T, reason string, freeable int, start func(*testing.T) *harness.Broker) {
	harness.Parallel(t, "confirms are kept and consumers go on", func(t *testing.T) {
		b := start(t)
		doomed := b.NewStream(t, nil)
		set := b.NewAudited(t, 1, floodBodyBytes, nil)
		a := set[0]
		hog := b.NewStream(t, nil)
		hog.PublishSized(freeable, floodBodyBytes)
		load := set.StartFlood(floodWindow)
		load.AwaitBlocked(reason)
		expectHealth(b, http.StatusServiceUnavailable)

		a.Bookmark("reader", nil, 20)
		doomed.Delete()
		b.Kill()
		load.End()
		load.ExpectNoNacks()

		b.Start()
		b.Connect(t).ExpectNoQueue(doomed.Name)
		a.ExpectResume("reader", 21)
		hog.Delete()
		a.Audit()
		expectHealth(b, http.StatusOK)
	})

	for name, makeRoom := range map[string]func(*harness.Stream) int{"purge": (*harness.Stream).Purge, "delete": (*harness.Stream).Delete} {
		harness.Parallel(t, name+" unblocks", func(t *testing.T) {
			b := start(t)
			hog := b.NewStream(t, nil)
			hog.PublishSized(freeable, floodBodyBytes)
			load := b.NewAudited(t, 1, floodBodyBytes, nil).StartFlood(floodWindow)
			load.AwaitBlocked(reason)
			before := load.Acked.Load()
			makeRoom(hog)
			load.AwaitUnblocked()
			load.AwaitBlocked(reason)
			eventually(t, "more confirms", func() bool { return load.Acked.Load() > before })
			load.End()
			load.ExpectNoNacks()
		})
	}

	harness.Parallel(t, "age retention unblocks", func(t *testing.T) {
		b := start(t)
		// Most of the room goes to a stream that keeps it, so that even a slow
		// publisher outruns the age limit.
		hog := b.NewAudited(t, 1, floodBodyBytes, nil)
		spacer := b.NewStream(t, nil)
		spacer.PublishSized(freeable, floodBodyBytes)
		filling := hog.StartFlood(floodWindow)
		filling.AwaitBlocked(reason)
		b.Kill()
		filling.End()
		b.Start()
		spacer.Delete()

		load := b.NewAudited(t, 1, floodBodyBytes, table{"x-max-age": "2s"}).StartFlood(floodWindow)
		load.AwaitBlocked(reason)
		load.AwaitUnblocked()
		load.AwaitAcks(1)
		load.End()
		load.ExpectNoNacks()
	})
}

func TestBudgetIsReached(t *testing.T) {
	t.Parallel()
	const budget = 8 * harness.MiB
	runOutOfRoomCases(t, `storage\.budget`, 96, func(t *testing.T) *harness.Broker {
		b := harness.NewBroker(t, "RUNNEL_STORAGE_BUDGET=8MiB")
		t.Cleanup(func() { // registered first, so it runs once the broker has stopped
			if used := treeBytes(t, b.DataDir); used > budget {
				t.Errorf("the data folder holds %d bytes, over its budget of %d", used, budget)
			}
		})
		b.Start()
		return b
	})
}

func treeBytes(t *testing.T, dir string) (total int64) {
	t.Helper()
	must(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += info.Size()
		}
		return err
	}))
	return total
}

func TestBlockedClientThatHangsUpFreesItsConnection(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name      string
		heartbeat uint16
		leave     func(c *harness.RawClient, publish []byte)
	}{
		{"close", 0, func(c *harness.RawClient, _ []byte) { c.Socket.Close() }},
		{"reset", 0, func(c *harness.RawClient, _ []byte) { c.Reset() }},
		// The close waits behind unsent data, so only a write can discover it.
		{"close with a full socket", 1, func(c *harness.RawClient, publish []byte) {
			c.WriteUntilBlocked(publish)
			c.Socket.Close()
		}},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			b := harness.StartBroker(t, "RUNNEL_STORAGE_BUDGET=64KiB", "RUNNEL_LIMITS_MAX_CONNECTIONS=2")
			s := b.NewStream(t, nil)
			s.PublishSized(1, 64*harness.KiB)
			b.AwaitLine(t, "publishers are blocked")

			c := b.ConnectRawTuned(t, amqp.ConnectionTuneOk{Heartbeat: test.heartbeat})
			publish := harness.PublishFrames(s.Name, nil, harness.Noise(64*harness.KiB))
			c.Write(harness.PublishFrames(s.Name, nil, nil))
			if _, err := b.Dial(t, amqp091.Config{}); err == nil {
				t.Fatal("the blocked client does not count as a connection")
			}
			test.leave(c, publish)
			b.AwaitRoomToConnect(t)
			s.ExpectCount(1)
		})
	}
}
