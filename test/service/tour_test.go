package service

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"runnel/test/harness"
)

const tourSecret = "RUNNEL_REPLICATION_SECRET=the secret of the tour"

// The tour touches each part of runnel once. build/test-arm takes it on ARM, and
// TestUnitAllowsEverySystemCall under a tracer.
func TestTourOfEveryFeature(t *testing.T) {
	t.Parallel()
	takeTour(t, func(b *harness.Broker) { b.Start() })
}

// takeTour starts every broker through start, and returns when all have stopped.
func takeTour(t *testing.T, start func(*harness.Broker)) {
	centre := harness.NewTLSBroker(t)
	start(centre.Broker)
	arrivals := centre.DeclareStream(t, "meter", nil)

	edge := harness.NewBroker(t, "RUNNEL_STORAGE_COMPRESS_AFTER=1ms", tourSecret, "RUNNEL_REPLICATION_LISTEN=127.0.0.1:0")
	edge.Configure(fmt.Sprintf("[[forward]]\nname = 'up'\nqueue = 'meter'\nurl = 'amqps://guest:guest@%s'\nca_file = '%s/ca'\n",
		centre.AMQPSAddr, centre.Dir))
	start(edge)

	const readings = 100
	meter := edge.DeclareStream(t, "meter", nil)
	meter.Send(slices.Repeat([]message{{Body: bytes.Repeat([]byte("21.5 "), 200)}}, readings)...)
	eventually(t, "compression", func() bool { return len(edge.QueueFiles("*.segz")) > 0 })
	meter.Bookmark("archiver", harness.Flagged(harness.From("first")), 60)
	large := harness.Noise(300 * harness.KiB) // sent straight from its file
	meter.Send(message{Body: large})
	for _, s := range []*harness.Stream{meter, arrivals} {
		if last := s.Consume("", harness.From("first")).ExpectRange(1, readings+1); !bytes.Equal(last.Body, large) {
			t.Error("the large body has changed")
		}
	}
	tourManyQueues(edge.Connect(t))
	tourCommands(t, edge)
	tourHTTP(t, edge)
	follower := tourFollower(t, edge, start)

	centre.Signal(t, syscall.SIGHUP)
	centre.AwaitLine(t, `"msg":"reloaded"`)
	edge.Kill()
	follower.Shell(t).Ok("promote")
	follower.Shell(t).Ok("bookmarks").Shows(`^meter archiver 61 41 `)
	follower.Stop()
	start(edge)
	meter.ExpectResume("archiver", 61)
	edge.Stop()
	centre.Stop()
	edge.ExpectCheck(0, "sound")
}

// tourManyQueues makes commits that each cover many files, through the commit log.
func tourManyQueues(c *harness.Client) {
	const queues, rounds = 24, 3
	for i := range queues {
		_, err := c.QueueDeclare(fmt.Sprint("jobs-", i), true, false, false, false, nil)
		must(c.T, err)
		must(c.T, c.QueueBind(fmt.Sprint("jobs-", i), "", "amq.fanout", false, nil))
	}
	must(c.T, c.Tx())
	for range rounds {
		must(c.T, c.Publish("amq.fanout", "", false, false, message{DeliveryMode: 2, Body: []byte("job")}))
		must(c.T, c.TxCommit())
	}
	job, _, err := c.Get("jobs-0", true)
	must(c.T, err)
	deleted, err := c.QueueDelete("jobs-1", false, false, false)
	must(c.T, err)
	if string(job.Body) != "job" || deleted != rounds {
		c.T.Errorf("got the job %q, and deleted %d", job.Body, deleted)
	}
}

// tourCommands leaves the many views to TestCommandsEveryView.
func tourCommands(t *testing.T, b *harness.Broker) {
	sh := b.Shell(t)
	sh.Ok("status").Shows(`^Holding 169 messages in 1 stream and 23 queues$`)
	sh.Ok("bookmarks").Shows(`^meter archiver 61 41 `)
	sh.Feeding("a long password\n").Ok("users", "add", "sensor")
	sh.Ok("backup", t.TempDir())
	sh.Ok("definitions", "export").Shows(`"sensor"`, `"jobs-23"`)
	sh.Ok("tail", "meter", "--from", "100", "--count", "1", "--offsets").Shows(`^100.21\.5 `)
}

func tourHTTP(t *testing.T, b *harness.Broker) {
	for path, want := range map[string]string{
		"/":             `<html`,
		"/api/overview": `"queues":24\b`,
		"/metrics":      `runnel_stream_consumer_lag\{.*archiver.*\} 41\n`,
	} {
		reply, err := http.Get("http://guest:guest@" + b.HTTPAddr + path)
		must(t, err)
		body, err := io.ReadAll(reply.Body)
		reply.Body.Close()
		if err != nil || reply.StatusCode != http.StatusOK || !harness.MatchesAll(string(body), []string{want}) {
			t.Errorf("GET %s: %s, %v; want %q in:\n%s", path, reply.Status, err, want, body)
		}
	}
}

// tourFollower returns a follower that is in sync, and passes clients on.
func tourFollower(t *testing.T, leader *harness.Broker, start func(*harness.Broker)) *harness.Broker {
	var ready struct{ Replication string }
	must(t, json.Unmarshal([]byte(leader.AwaitLine(t, `"msg":"ready"`)), &ready))
	follower := harness.NewBroker(t, tourSecret, "RUNNEL_REPLICATION_NAME=follower", "RUNNEL_REPLICATION_FOLLOW="+ready.Replication)
	start(follower)
	eventually(t, "the follower to be in sync", func() bool {
		reply, err := http.Get("http://" + follower.HTTPAddr + "/healthz")
		must(t, err)
		reply.Body.Close()
		return reply.StatusCode == http.StatusOK
	})
	follower.ExpectServing(t)
	return follower
}
