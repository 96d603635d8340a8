package test

import (
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

const (
	floodBodyBytes = 32 * kib
	// floodWindow lets a publisher be further ahead than any margin below a limit.
	floodWindow = 256
)

func (b *broker) healthStatus() int {
	b.t.Helper()
	direct := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := direct.Get("http://" + b.httpAddr + "/healthz")
	must(b.t, err)
	response.Body.Close()
	return response.StatusCode
}

func (b *broker) expectHealth(want int) {
	b.t.Helper()
	if got := b.healthStatus(); got != want {
		b.t.Fatalf("/healthz gave status %d, want %d", got, want)
	}
}

// newFilledQueue returns a classic queue with so many persistent messages.
func (b *broker) newFilledQueue(t *testing.T, name string, count, bodyBytes int) *stream {
	t.Helper()
	q := &stream{t: t, broker: b, name: name}
	_, err := q.client().QueueDeclare(name, true, false, false, false, nil)
	must(t, err)
	q.publishPersistent(count, bodyBytes)
	return q
}

func (s *stream) publishPersistent(count, bodyBytes int) {
	s.t.Helper()
	messages := make([]message, count)
	for i := range messages {
		messages[i] = message{DeliveryMode: 2, Body: noise(bodyBytes)}
	}
	s.send(messages...)
}

// getAndAck takes messages from a classic queue.
func (s *stream) getAndAck(count int) {
	s.t.Helper()
	for range count {
		d, found, err := s.client().Get(s.name, false)
		if !found {
			s.t.Fatalf("%s has no message (error: %v)", s.name, err)
		}
		must(s.t, d.Ack(false))
	}
	s.client().roundTrip()
}

func (b *broker) awaitHealthStatus(want int) {
	b.t.Helper()
	eventually(b.t, fmt.Sprint("/healthz to give status ", want), func() bool { return b.healthStatus() == want })
}

// runOutOfRoomCases fills brokers at full speed. start returns a running one
// with little room, and reason is what its publishers must be told.
func runOutOfRoomCases(t *testing.T, reason string, start func(*testing.T) *broker) {
	parallel(t, "confirms are kept and consumers go on", func(t *testing.T) {
		b := start(t)
		doomed := b.newStream(t, nil)
		set := b.newAudited(t, 1, floodBodyBytes, nil)
		a := set[0]
		hog := b.newStream(t, nil)
		hog.publishSized(96, floodBodyBytes)
		load := set.startFlood(floodWindow)
		load.awaitBlocked(reason)
		b.expectHealth(http.StatusServiceUnavailable)

		a.bookmark("reader", nil, 20)
		doomed.delete()
		b.kill()
		load.end()
		load.expectNoNacks()

		b.start()
		b.connect(t).expectNoQueue(doomed.name)
		a.expectResume("reader", 21)
		hog.delete()
		a.audit()
		b.expectHealth(http.StatusOK)
	})

	for name, makeRoom := range map[string]func(*stream) int{"purge": (*stream).purge, "delete": (*stream).delete} {
		parallel(t, name+" unblocks", func(t *testing.T) {
			b := start(t)
			hog := b.newStream(t, nil)
			hog.publishSized(96, floodBodyBytes)
			load := b.newAudited(t, 1, floodBodyBytes, nil).startFlood(floodWindow)
			load.awaitBlocked(reason)
			before := load.acked.Load()
			makeRoom(hog)
			load.awaitUnblocked()
			load.awaitBlocked(reason)
			eventually(t, "more confirms", func() bool { return load.acked.Load() > before })
			load.end()
			load.expectNoNacks()
		})
	}

	parallel(t, "age retention unblocks", func(t *testing.T) {
		b := start(t)
		// Most of the room goes to a stream that keeps it, so that even a slow
		// publisher outruns the age limit.
		hog := b.newAudited(t, 1, floodBodyBytes, nil)
		spacer := b.newStream(t, nil)
		spacer.publishSized(64, floodBodyBytes)
		filling := hog.startFlood(floodWindow)
		filling.awaitBlocked(reason)
		b.kill()
		filling.end()
		b.start()
		spacer.delete()

		load := b.newAudited(t, 1, floodBodyBytes, table{"x-max-age": "2s"}).startFlood(floodWindow)
		load.awaitBlocked(reason)
		load.awaitUnblocked()
		load.awaitAcks(1)
		load.end()
		load.expectNoNacks()
	})
}

func TestBudgetIsReached(t *testing.T) {
	t.Parallel()
	const budget = 8 * mib
	runOutOfRoomCases(t, `storage\.budget`, func(t *testing.T) *broker {
		b := newBroker(t, "RUNNEL_STORAGE_BUDGET=8MiB")
		t.Cleanup(func() { // registered first, so it runs once the broker has stopped
			if used := treeBytes(t, b.dataDir); used > budget {
				t.Errorf("the data folder holds %d bytes, over its budget of %d", used, budget)
			}
		})
		b.start()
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
		leave     func(c *rawClient, publish []byte)
	}{
		{"close", 0, func(c *rawClient, _ []byte) { c.socket.Close() }},
		{"reset", 0, func(c *rawClient, _ []byte) { c.reset() }},
		// The close waits behind unsent data, so only a write can discover it.
		{"close with a full socket", 1, func(c *rawClient, publish []byte) {
			c.writeUntilBlocked(publish)
			c.socket.Close()
		}},
	} {
		parallel(t, test.name, func(t *testing.T) {
			b := startBroker(t, "RUNNEL_STORAGE_BUDGET=64KiB", "RUNNEL_LIMITS_MAX_CONNECTIONS=2")
			s := b.newStream(t, nil)
			s.publishSized(1, 64*kib)
			b.awaitLine(t, "publishers are blocked")

			c := b.connectRawTuned(t, amqp.ConnectionTuneOk{Heartbeat: test.heartbeat})
			publish := publishFrames(s.name, nil, noise(64*kib))
			c.write(publishFrames(s.name, nil, nil))
			if _, err := b.dial(t, amqp091.Config{}); err == nil {
				t.Fatal("the blocked client does not count as a connection")
			}
			test.leave(c, publish)
			b.awaitRoomToConnect(t)
			s.expectCount(1)
		})
	}
}

// awaitRoomToConnect tries until the broker takes a connection.
func (b *broker) awaitRoomToConnect(t *testing.T) {
	t.Helper()
	eventually(t, "room for a connection", func() bool {
		conn, err := amqp091.Dial(b.url())
		if err == nil {
			t.Cleanup(func() { conn.Close() })
		}
		return err == nil
	})
}
