package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"syscall"
	"testing"
)

const tourSecret = "RUNNEL_REPLICATION_SECRET=the secret of the tour"

// The tour touches each part of runnel once. build/test-arm takes it on ARM, and
// TestUnitAllowsEverySystemCall under a tracer.
func TestTourOfEveryFeature(t *testing.T) {
	t.Parallel()
	takeTour(t, func(b *broker) { b.start() })
}

// takeTour starts every broker through start, and returns when all have stopped.
func takeTour(t *testing.T, start func(*broker)) {
	centre := newTLSBroker(t)
	start(centre.broker)
	must(t, json.Unmarshal([]byte(centre.awaitLine(t, `"msg":"ready"`)), &centre.ports))
	arrivals := centre.declareStream(t, "meter", nil)

	edge := newBroker(t, "RUNNEL_STORAGE_COMPRESS_AFTER=1ms", tourSecret, "RUNNEL_REPLICATION_LISTEN=127.0.0.1:0")
	edge.configure(fmt.Sprintf("[[forward]]\nname = 'up'\nqueue = 'meter'\nurl = 'amqps://guest:guest@%s'\nca_file = '%s/ca'\n",
		centre.ports.AMQPS, centre.dir))
	start(edge)

	const readings = 100
	meter := edge.declareStream(t, "meter", nil)
	meter.send(slices.Repeat([]message{{Body: bytes.Repeat([]byte("21.5 "), 200)}}, readings)...)
	eventually(t, "compression", func() bool { return len(edge.queueFiles("*.segz")) > 0 })
	meter.bookmark("archiver", flagged(from("first")), 60)
	large := noise(300 * kib) // sent straight from its file
	meter.send(message{Body: large})
	for _, s := range []*stream{meter, arrivals} {
		if last := s.consume("", from("first")).expectRange(1, readings+1); !bytes.Equal(last.Body, large) {
			t.Error("the large body has changed")
		}
	}
	tourManyQueues(edge.connect(t))
	tourCommands(t, edge)
	tourHTTP(t, edge)
	follower := tourFollower(t, edge, start)

	centre.signal(t, syscall.SIGHUP)
	centre.awaitLine(t, `"msg":"reloaded"`)
	edge.kill()
	follower.shell(t).ok("promote")
	follower.shell(t).ok("bookmarks").shows(`^meter archiver 61 41 `)
	follower.stop()
	start(edge)
	meter.expectResume("archiver", 61)
	edge.stop()
	centre.stop()
	edge.expectCheck(0, "sound")
}

// tourManyQueues makes commits that each cover enough files to be one syncfs.
func tourManyQueues(c *client) {
	const queues, rounds = 24, 3
	for i := range queues {
		_, err := c.QueueDeclare(fmt.Sprint("jobs-", i), true, false, false, false, nil)
		must(c.t, err)
		must(c.t, c.QueueBind(fmt.Sprint("jobs-", i), "", "amq.fanout", false, nil))
	}
	must(c.t, c.Tx())
	for range rounds {
		must(c.t, c.Publish("amq.fanout", "", false, false, message{DeliveryMode: 2, Body: []byte("job")}))
		must(c.t, c.TxCommit())
	}
	job, _, err := c.Get("jobs-0", true)
	must(c.t, err)
	deleted, err := c.QueueDelete("jobs-1", false, false, false)
	must(c.t, err)
	if string(job.Body) != "job" || deleted != rounds {
		c.t.Errorf("got the job %q, and deleted %d", job.Body, deleted)
	}
}

// tourCommands leaves the many views to TestCommandsEveryView.
func tourCommands(t *testing.T, b *broker) {
	sh := b.shell(t)
	sh.ok("status").shows(`^Holding 169 messages in 1 stream and 23 queues$`)
	sh.ok("bookmarks").shows(`^meter archiver 61 41 `)
	sh.feeding("a long password\n").ok("users", "add", "sensor")
	sh.ok("backup", t.TempDir())
	sh.ok("definitions", "export").shows(`"sensor"`, `"jobs-23"`)
	sh.ok("tail", "meter", "--from", "100", "--count", "1", "--offsets").shows(`^100.21\.5 `)
}

func tourHTTP(t *testing.T, b *broker) {
	for path, want := range map[string]string{
		"/":             `<html`,
		"/api/overview": `"queues":24\b`,
		"/metrics":      `runnel_stream_consumer_lag\{.*archiver.*\} 41\n`,
	} {
		reply, err := http.Get("http://guest:guest@" + b.httpAddr + path)
		must(t, err)
		body, err := io.ReadAll(reply.Body)
		reply.Body.Close()
		if err != nil || reply.StatusCode != http.StatusOK || !matchesAll(string(body), []string{want}) {
			t.Errorf("GET %s: %s, %v; want %q in:\n%s", path, reply.Status, err, want, body)
		}
	}
}

// tourFollower returns a follower that is in sync, and passes clients on.
func tourFollower(t *testing.T, leader *broker, start func(*broker)) *broker {
	var ready struct{ Replication string }
	must(t, json.Unmarshal([]byte(leader.awaitLine(t, `"msg":"ready"`)), &ready))
	follower := newBroker(t, tourSecret, "RUNNEL_REPLICATION_NAME=follower", "RUNNEL_REPLICATION_FOLLOW="+ready.Replication)
	start(follower)
	eventually(t, "the follower to be in sync", func() bool {
		reply, err := http.Get("http://" + follower.httpAddr + "/healthz")
		must(t, err)
		reply.Body.Close()
		return reply.StatusCode == http.StatusOK
	})
	follower.expectServing(t)
	return follower
}
