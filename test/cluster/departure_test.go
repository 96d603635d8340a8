package cluster

import (
	"errors"
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

func TestDeadClientIsReleasedWhileCopiesAreMissing(t *testing.T) {
	t.Parallel()
	for name, lastAct := range map[string]func(c *client){
		"waiting for its confirm": func(*client) {},
		"closing its channel":     func(c *client) { go c.Close() },
		"closing its connection":  func(c *client) { go c.conn.Close() },
		"blocked": func(c *client) {
			notices := c.conn.NotifyBlocked(make(chan amqp.Blocking, 8))
			_, err := c.send("events", "late", 10, nil)
			must(c.t, err)
			testenv.Receive(c.t, "connection.blocked", notices)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPairThatNeedsBothCopies(t)
			c := p.leader.dial().declareStream("events").declare("jobs", nil)
			c.publish("jobs", 10, "job")
			testenv.Receive(t, "the job", c.consume("jobs", ""))
			_, err := c.QueueDeclare("private", false, false, true, false, nil)
			must(t, err)
			p.follower.freeze()
			_, err = c.send("events", "unconfirmed", 10, nil)
			must(t, err)
			eventually(t, "the message to be written", func() bool { return p.leader.backlog("events") == 1 })
			p.follower.kill()
			p.leader.awaitDropped(p.follower)
			lastAct(c)
			other := p.leader.dial()
			c.socket.Close()
			testenv.Receive(t, "the job, again", other.consume("jobs", ""))
			eventually(t, "the exclusive queue to go", func() bool {
				return p.leader.request(http.MethodGet, api.RouteQueue.Path("/", "private"), nil, new(api.Queue)) != nil
			})
		})
	}
}

func TestDeadClientIsReleasedDuringADiskAlarm(t *testing.T) {
	t.Parallel()
	n := newBroker(t, "single").set("storage.budget", "1MiB").start()
	c := n.dial().declareStream("events").declare("jobs", nil)
	c.publish("jobs", 10, "job")
	testenv.Receive(t, "the job", c.consume("jobs", ""))
	notices := c.conn.NotifyBlocked(make(chan amqp.Blocking, 8))
	// It goes on until the sockets are full, so that its hang-up cannot get through.
	go func() {
		for err := error(nil); err == nil; {
			_, err = c.send("events", "m", 64<<10, nil)
		}
	}()
	testenv.Receive(t, "connection.blocked", notices)
	other := n.dial()
	c.socket.Close()
	testenv.Receive(t, "the job, again", other.consume("jobs", ""))
}

func TestRequestAsTheLeadIsLostIsUnavailable(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{}, "only")
	leader := c.settle()
	leader.dial().declare("jobs", nil)
	c.etcd.Members[0].Kill()
	// The one that is made while the lease is in doubt waits for the outcome.
	var err error
	eventually(t, "a purge to fail", func() bool {
		err = leader.request(http.MethodDelete, api.RouteQueueContents.Path("/", "jobs"), nil, nil)
		return err != nil
	})
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Status != http.StatusServiceUnavailable {
		t.Fatalf("got %#v", err)
	}
}
