package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/harness"
	"runnel/test/support/etcdtest"
)

// pair is two boxes, without etcd. The follower reaches the leader through link.
type pair struct {
	leader, follower *node
	link             *etcdtest.Relay
}

func newPair(t testing.TB) pair {
	leader := newNode(t, "first").set("storage.segment_size", "256KiB")
	link := etcdtest.NewRelay(t, leader.replicationAddr)
	return pair{leader, newNode(t, "second").set("storage.segment_size", "256KiB").follow(link.Addr), link}
}

func (p pair) start() pair {
	p.leader.t.Helper()
	p.follower.launch() // a leader that starts waits for it
	p.leader.start()
	p.follower.start()
	p.leader.awaitInSync(p.follower)
	return p
}

func TestNewFollowerCopiesEverythingUnderLoad(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.leader.start().dial().declareStream("old").publish("old", 4<<10, labels("m", 1, 2000)...)
	load := startTraffic(p.leader)
	load.awaitConfirms()
	p.follower.start()
	p.leader.awaitInSync(p.follower)
	load.awaitConfirms()
	load.finish(p.leader)
	expectSameFolders(p.leader, p.follower)
}

func TestReturningFollowerCopiesOnlyWhatItLacks(t *testing.T) {
	t.Parallel()
	const stored = 8 << 20
	p := newPair(t).start()
	c := p.leader.dial().declareStream("events").declare("jobs", nil)
	for _, queue := range []string{"events", "jobs"} {
		c.publish(queue, 4<<10, labels("m", 1, stored/2/(4<<10))...)
	}
	for _, outage := range []struct {
		name  string
		begin func()
	}{
		{"stopped", p.follower.stop},
		{"killed", p.follower.kill},
		{"leader-stopped", p.leader.stop},
		{"leader-killed", p.leader.kill},
	} {
		p.leader.awaitInSync(p.follower)
		before := p.link.Replied.Load()
		outage.begin()
		p.leader.start().dial().publish("events", 100, labels(outage.name, 1, 100)...)
		p.follower.start()
		p.leader.awaitInSync(p.follower)
		if copied := p.link.Replied.Load() - before; copied > stored/8 {
			t.Errorf("%s: %d bytes were copied, of %d that the follower had", outage.name, copied, stored)
		}
	}
	expectSameFolders(p.leader, p.follower)
}

func TestFollowerIsHealthyOnlyWhileInSync(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.follower.launch()
	p.follower.awaitHealth(http.StatusServiceUnavailable)
	p.start()
	p.link.Cut()
	p.follower.awaitHealth(http.StatusServiceUnavailable)
	p.leader.awaitDropped(p.follower)
	p.leader.awaitHealth(http.StatusOK)
	p.link.Mend()
	p.follower.awaitHealth(http.StatusOK)
	p.leader.kill()
	p.follower.awaitHealth(http.StatusServiceUnavailable)
}

func TestIdlePairWritesNothing(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	p.leader.dial().declareStream("events").publish("events", 10, "m")
	harness.ExpectIdle(t, func() string { return fmt.Sprint(p.leader.changeTimes(), p.follower.changeTimes()) })
}

func TestClientCertificateCountsThroughAFollower(t *testing.T) {
	t.Parallel()
	files, tlsAddr := etcdtest.NewCertificates(t, "meter"), etcdtest.FreeAddr(t)
	p := newPair(t)
	p.follower.set("amqp.tls_addr", tlsAddr).set("tls.cert_file", files.Cert).set("tls.key_file", files.Key).set("tls.client_ca_file", files.CA)
	p.start()
	password := "unused"
	p.leader.put(api.RouteUser.Path("meter"), api.UserSettings{Password: &password})
	p.leader.put(api.RoutePermission.Path("/", "meter"), api.Permission{Configure: ".*", Write: ".*", Read: ".*"})

	config := files.ClientConfig(t)
	conn, err := amqp.DialTLS_ExternalAuth("amqps://"+tlsAddr, config)
	must(t, err)
	defer conn.Close()
	if connections := get[[]api.Connection](p.leader, api.RouteConnections.Path()); len(connections) != 1 || connections[0].User != "meter" || !connections[0].SSL {
		t.Fatalf("the leader sees %+v", connections)
	}
	config = config.Clone()
	config.Certificates = nil
	if _, err := amqp.DialTLS_ExternalAuth("amqps://"+tlsAddr, config); err == nil {
		t.Fatal("EXTERNAL worked without a certificate")
	}
}

func TestLinkIsEncrypted(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	var exposed atomic.Bool
	p.link.Tap(func(data []byte) {
		for _, text := range []string{secret, "confidential", "guest"} {
			if bytes.Contains(data, []byte(text)) {
				exposed.Store(true)
			}
		}
	})
	p.start()
	p.follower.dial().declareStream("confidential").publish("confidential", 10, labels("confidential", 1, 10)...)
	if exposed.Load() || p.link.Replied.Load() == 0 {
		t.Fatalf("of %d bytes from the leader, some were readable: %v", p.link.Replied.Load(), exposed.Load())
	}
}

func TestRoleEpochAndLagAreShown(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	epoch := p.leader.replication().Epoch
	for role, n := range map[string]*node{api.RoleLeader: p.leader, api.RoleFollower: p.follower} {
		var status api.Status
		must(t, json.Unmarshal([]byte(n.mustRun("status", "--json")), &status))
		if r := status.Replication; r == nil || r.Role != role || r.Epoch != epoch || r.Leader != p.leader.name {
			t.Errorf("the %s says %+v", role, r)
		}
		if text := n.mustRun("status"); !strings.Contains(text, role) || !strings.Contains(text, p.leader.name) {
			t.Errorf("the %s says:\n%s", role, text)
		}
	}
	c := p.leader.dial().declareStream("events")
	p.follower.freeze()
	_, err := c.send("events", "waits", 100<<10, nil)
	must(t, err)
	eventually(t, "the lag to show", func() bool {
		followers := p.leader.replication().Followers
		return len(followers) == 1 && followers[0].LagBytes > 0
	})
	if metrics := p.leader.metrics(); !strings.Contains(metrics, `"`+p.follower.name+`"`) || !strings.Contains(metrics, "epoch") {
		t.Errorf("the metrics lack the follower or the epoch:\n%s", metrics)
	}
}
