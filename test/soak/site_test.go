//go:build soak

package soak

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

// site is an edge broker with its follower and all its clients, and the centre that its uplink sends to.
type site struct {
	edge, follower, centre  *broker
	plain, secure, atCentre endpoint
	relayed                 endpoint // to the edge, through its follower
	uplink                  *testenv.Relay
	tally                   *tally

	readings, images, meters *stream
	jobs                     *jobs
	devices                  *devices
	readers                  map[*reader]endpoint
}

func newSite(t *testing.T) *site {
	s := &site{
		tally:    &tally{counts: map[string]int64{}},
		readings: &stream{name: "readings", bodyBytes: 64, retention: table{"x-max-length-bytes": 1 << 20, "x-stream-retain-for": "all,peaks"}},
		// Each is large enough to be sent by sendfile.
		images: &stream{name: "images", bodyBytes: 300 * kib, retention: table{"x-max-length": 10, "x-stream-retain-for": "all"}},
		meters: &stream{name: "meters", bodyBytes: 200, retention: table{"x-max-age": "20s", "x-stream-retain-for": "all"}},
		jobs:   &jobs{pending: map[int64]string{}},
	}
	s.centre = startBroker(t, "centre", "")
	s.atCentre = endpoint{addr: s.centre.AMQPAddr, tally: s.tally}
	s.uplink = testenv.NewRelay(t, s.centre.AMQPAddr)
	certificates := etcdtest.NewCertificates(t, "edge")
	s.edge = startBroker(t, "edge", replicationConfig+fmt.Sprintf(`
websocket.addr = "127.0.0.1:0"
amqp.tls_addr = "127.0.0.1:0"
tls = { cert_file = %q, key_file = %q }
forward = [{ name = "centre", queue = "meters", url = "amqp://guest:guest@%s" }]
`, certificates.Cert, certificates.Key, s.uplink.Addr()))
	s.follower = startFollower(t, s.edge)
	s.relayed = endpoint{addr: s.follower.AMQPAddr, tally: s.tally}
	s.plain = endpoint{addr: s.edge.AMQPAddr, tally: s.tally}
	s.secure = endpoint{addr: s.edge.AMQPSAddr, tally: s.tally, tls: certificates.ClientConfig(t)}
	s.secure.tls.ServerName = "127.0.0.1"

	testenv.Must(t, s.atCentre.visit(s.meters.declare))
	testenv.Must(t, s.plain.visit(func(c *client) error {
		return errors.Join(s.readings.declare(c), s.images.declare(c), s.meters.declare(c), declareJobs(c))
	}))
	s.devices = newDevices(t, s)
	return s
}

func (s *site) brokers() []*broker { return []*broker{s.edge, s.follower, s.centre} }

func (s *site) startConsumers(l *load) {
	s.devices.startConsumers(l)
	s.readers = map[*reader]endpoint{
		{stream: s.readings, tag: "all"}:                    s.plain,
		{stream: s.readings, tag: "peaks", onlyPeaks: true}: s.secure,
		{stream: s.images, tag: "all"}:                      s.relayed,
		{stream: s.meters, tag: "all"}:                      s.secure,
	}
	s.readers[&reader{stream: s.meters, tag: "all"}] = s.atCentre
	for r, e := range s.readers {
		l.every(0, fmt.Sprintf("reading %s of %s at %s", r.tag, r.stream.name, e.addr), func(int64) error { return e.visit(r.read) })
	}
	for _, queue := range []string{"work", "work", "dead"} {
		l.every(0, "consuming "+queue, func(int64) error {
			return s.plain.visit(func(c *client) error { return s.jobs.consume(c, queue) })
		})
	}
}

// missing counts the confirmed messages that have yet to reach a consumer.
func (s *site) missing() int64 {
	count := s.jobs.missing() + s.devices.missing()
	for r := range s.readers {
		count += r.missing()
	}
	return count
}

// startTraffic returns the connections that last for the whole run.
func (s *site) startTraffic(t *testing.T, l *load) (lasting []*client) {
	const ms = time.Millisecond
	staying := func(interval time.Duration, name string, e endpoint, round func(*client, int64) error) {
		c, err := e.connect()
		testenv.Must(t, err)
		testenv.Must(t, c.Confirm(false))
		lasting = append(lasting, c)
		l.every(interval, name, func(number int64) error { return round(c, number) })
	}
	visiting := func(interval time.Duration, name string, e endpoint, round func(*client, int64) error) {
		l.every(interval, name, func(number int64) error {
			return e.visit(func(c *client) error { return round(c, number) })
		})
	}

	staying(100*ms, "publishing readings", s.plain, func(c *client, _ int64) error { return s.readings.publish(c, s.readings.next(60)) })
	staying(1000*ms, "publishing images", s.secure, func(c *client, _ int64) error { return s.images.publish(c, s.images.next(1)) })
	l.every(500*ms, "publishing meters twice", func(round int64) error { return s.meters.publishTwice(s.plain, round, 50) })
	staying(200*ms, "publishing jobs", s.plain, s.jobs.publish)
	visiting(1000*ms, "transactions", s.relayed, func(c *client, _ int64) error { return s.jobs.transact(c) })
	visiting(2300*ms, "replays", s.plain, func(c *client, round int64) error {
		return []*stream{s.readings, s.images, s.meters}[round%3].replay(c)
	})

	visiting(150*ms, "temporary queues", s.plain, churnTemporaryQueue)
	visiting(700*ms, "durable queues", s.secure, churnDurableQueue)
	visiting(1900*ms, "expiring queues", s.plain, churnExpiringQueue)
	staying(110*ms, "channels", s.plain, func(c *client, round int64) error { return churnChannel(c, s.meters, round) })
	staying(310*ms, "consumers", s.plain, func(c *client, round int64) error { return churnConsumer(c, s.readings, round) })
	l.every(900*ms, "abandoned messages", func(int64) error { return abandonMessage(s.plain) })
	l.every(450*ms, "abandoned handshakes", func(round int64) error { return abandonHandshake([]endpoint{s.plain, s.secure}[round%2]) })
	l.every(7000*ms, "cutting the uplink", func(int64) error {
		s.uplink.Cut()
		s.tally.add("cuts of the uplink", 1)
		return nil
	})

	l.every(210*ms, "polling the API", func(round int64) error { return pollAPI(s.edge, s.tally, round) })
	l.every(2900*ms, "changes through the API", func(round int64) error { return churnThroughAPI(s.edge, s.tally, round) })
	return lasting
}
