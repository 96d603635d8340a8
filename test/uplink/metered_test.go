package uplink

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"runnel/internal/api"
	"runnel/test/harness"
	"runnel/test/support/readings"
	"runnel/test/support/testenv"
)

var meteredFor = flag.Duration("metered", 0, "measure for so long what a link costs in bytes")

// meteredSite is a box with one link over TLS, to a centre that all share.
type meteredSite struct {
	t      *testing.T
	edge   *harness.Broker
	client *harness.Client
	site   *readings.Site
}

func startMeteredSite(t *testing.T, centre *harness.TLSBroker, login, addr, settings string) *meteredSite {
	t.Helper()
	edge := harness.StartUplinkEdge(t, fmt.Sprintf("[[forward]]\nname = 'centre'\nqueue = %q\nurl = 'amqps://%s@%s'\nca_file = %q\n%s",
		harness.UplinkQueue, login, addr, centre.Dir+"/ca", settings))
	s := &meteredSite{t: t, edge: edge, client: edge.DeclareStream(t, harness.UplinkQueue, nil).Client(), site: readings.NewSite(1)}
	must(t, s.client.QueueBind(harness.UplinkQueue, "plant.*", "amq.topic", false, nil))
	return s
}

func (s *meteredSite) publish() {
	key, body := s.site.Next()
	must(s.t, s.client.Publish("amq.topic", key, false, false, message{ContentType: readings.ContentType, DeliveryMode: 2, Body: body}))
}

// await returns the link's bytes in both directions, once its status is as wanted.
func (s *meteredSite) await(wanted func(api.Uplink) bool) (bytes float64, status api.Uplink) {
	s.t.Helper()
	eventually(s.t, "the link", func() bool {
		time.Sleep(200 * time.Millisecond)
		var all api.Status
		_, body := s.edge.CallAPI(s.t, http.MethodGet, "status", nil)
		must(s.t, json.Unmarshal([]byte(body), &all))
		status = all.Uplinks[0]
		return wanted(status)
	})
	return float64(status.SentBytes + status.ReceivedBytes), status
}

func (s *meteredSite) awaitSent(count int) float64 {
	s.t.Helper()
	bytes, _ := s.await(func(u api.Uplink) bool { return u.State == "running" && u.Forwarded == int64(count) })
	return bytes
}

// trickle returns the bytes for each byte of payload, without the login.
func (s *meteredSite) trickle() float64 {
	before, count := s.awaitSent(0), 0
	for ticks, began := time.Tick(200*time.Millisecond), time.Now(); time.Since(began) < *meteredFor; count++ {
		s.publish()
		<-ticks
	}
	return (s.awaitSent(count) - before) / float64(count*readings.Bytes)
}

// TestAMeteredLink gives the figures of docs/uplink.md. Run it with `make bench-link`.
func TestAMeteredLink(t *testing.T) {
	if *meteredFor == 0 {
		t.Skip("it takes minutes; give -metered")
	}
	const guest, month, megabyte = "guest:guest", 30 * 24 * time.Hour, 1e6
	centre := harness.NewTLSBroker(t, "RUNNEL_AMQP_HEARTBEAT=2s").Started()
	must(t, centre.DeclareStream(t, harness.UplinkQueue, nil).Client().QueueBind(harness.UplinkQueue, "#", "amq.topic", false, nil))
	start := func(t *testing.T, settings string) *meteredSite {
		return startMeteredSite(t, centre, guest, centre.AMQPSAddr, settings)
	}
	var all sync.WaitGroup
	defer all.Wait()
	measure := func(what string, target float64, figure func(t *testing.T) float64) {
		// Not t.Parallel, which would run only as many as there are cores.
		all.Go(func() {
			t.Run(what, func(t *testing.T) {
				got := figure(t)
				t.Logf("%s: %.3f (at most %v)", what, got, target)
				if got > target {
					t.Fail()
				}
			})
		})
	}
	measure("bytes for each byte, from a backlog", 0.3, func(t *testing.T) float64 {
		relay := testenv.NewRelay(t, "")
		s, count := startMeteredSite(t, centre, guest, relay.Addr(), ""), int(*meteredFor/(6*time.Millisecond))
		for range count {
			s.publish()
			time.Sleep(time.Millisecond + rand.N(4*time.Millisecond)) // so that each has its own time of arrival
		}
		before, _ := s.await(func(u api.Uplink) bool { return u.Lag == int64(count) })
		relay.Point(centre.AMQPSAddr)
		return (s.awaitSent(count) - before) / float64(count*readings.Bytes)
	})
	measure("bytes for each byte, at 5 a second", 3, func(t *testing.T) float64 { return start(t, "").trickle() })
	measure("the same with linger = 10s", 0.6, func(t *testing.T) float64 { return start(t, "linger = '10s'").trickle() })
	measure("MB in an idle month with heartbeat = 10m", 1, func(t *testing.T) float64 {
		quick, slow := start(t, "heartbeat = '2s'"), start(t, "heartbeat = '10m'")
		quickBefore, slowBefore, began := quick.awaitSent(0), slow.awaitSent(0), time.Now()
		time.Sleep(min(*meteredFor, 4*time.Minute))
		forEachInterval := (quick.awaitSent(0) - quickBefore) / (time.Since(began).Seconds() / 2)
		if more := slow.awaitSent(0) - slowBefore; more > 0 {
			t.Errorf("%v bytes crossed before a heartbeat was due", more)
		}
		t.Logf("a login takes %.0f bytes, and each heartbeat interval %.0f", slowBefore, forEachInterval)
		return (slowBefore + forEachInterval*float64(month/(10*time.Minute))) / megabyte
	})
	measure("MB in a day of refused logins", 1, func(t *testing.T) float64 {
		// A test in internal/link shows that a day has no more attempts. In the first minute there are few.
		const attemptsInADay = 110
		s := startMeteredSite(t, centre, "guest:wrong", centre.AMQPSAddr, "")
		time.Sleep(*meteredFor)
		bytes, status := s.await(func(u api.Uplink) bool { return strings.Contains(u.LastError, "ACCESS_REFUSED") })
		t.Logf("%d attempts took %.0f bytes each", status.Errors, bytes/float64(status.Errors))
		return bytes / float64(status.Errors) * attemptsInADay / megabyte
	})
}

func TestAMeteredLinkDownwards(t *testing.T) {
	if *meteredFor == 0 {
		t.Skip("it only measures; give -metered")
	}
	const count = 50
	centre := harness.NewTLSBroker(t).Started()
	commands := centre.DeclareStream(t, harness.UplinkQueue, nil)
	s := startMeteredSite(t, centre, "guest:guest", centre.AMQPSAddr, "direction = 'pull'")
	login, bodyBytes := s.awaitSent(0), 0
	for i := range count {
		body := fmt.Appendf(nil, `{"valve":"v%02d","open":%v,"for":%d}`, rand.N(50), rand.N(2) == 0, rand.N(3600))
		bodyBytes += len(body)
		commands.Client().Route("", harness.UplinkQueue, message{ContentType: readings.ContentType, Body: body})
		s.awaitSent(i + 1)
	}
	t.Logf("a pull's login takes %.0f bytes, and each lone command of %d bytes %.0f", login, bodyBytes/count, (s.awaitSent(count)-login)/count)
}
