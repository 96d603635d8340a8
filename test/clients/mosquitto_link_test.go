//go:build clients

package clients

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"runnel/internal/api"
	"runnel/test/harness"
	"runnel/test/support/etcdtest"
	mq "runnel/test/support/mqtttest"
	"runnel/test/support/testenv"
)

// cloud is a Mosquitto behind a relay.
type cloud struct {
	t       *testing.T
	addr    string
	config  string
	relay   *testenv.Relay
	process *harness.Process
}

// startCloud takes more of its config, which follows its plain listener.
func startCloud(t *testing.T, more string) *cloud {
	c := &cloud{t: t, addr: etcdtest.FreeAddr(t), relay: testenv.NewRelay(t, "")}
	c.config = harness.WriteTemporary(t, "user root\nallow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 0\n"+listenerAt(c.addr)+more)
	c.start()
	return c
}

func listenerAt(addr string) string {
	host, port, _ := strings.Cut(addr, ":")
	return "listener " + port + " " + host + "\n"
}

func (c *cloud) start() {
	c.process = harness.StartProcess(c.t, command(c.t, requireMosquitto(c.t, "usr/sbin/mosquitto"), "-c", c.config))
	testenv.Eventually(c.t, "Mosquitto to listen", func() bool {
		socket, err := net.Dial("tcp", c.addr)
		return err == nil && socket.Close() == nil
	})
	c.relay.Point(c.addr)
}

func (c *cloud) stop(how syscall.Signal) {
	c.relay.Point("")
	c.process.Signal(c.t, how)
	c.process.AwaitExit(c.t)
}

func (c *cloud) client(id string) *mq.Client { return asGuest(c.addr, id).Connect(c.t) }

// link returns an entry for the cloud, to which more keys can be added.
func (c *cloud) link(name, queue, version string) string {
	return fmt.Sprintf("[[forward]]\nname = %q\nqueue = %q\nurl = \"mqtt://%s\"\nmqtt_version = %q\n", name, queue, c.relay.Addr(), version)
}

const pulling = "direction = \"pull\"\n"

// startSite returns a broker whose stream "log" records all of amq.topic.
func startSite(t *testing.T, links string) *harness.Broker {
	site := harness.StartUplinkEdge(t, links, withMQTT)
	must(t, site.DeclareStream(t, "log", nil).Client().QueueBind("log", "#", "amq.topic", false, nil))
	return site
}

func awaitLink(t *testing.T, site *harness.Broker, name, state, reason string) {
	t.Helper()
	testenv.Eventually(t, name+" to be "+state+" with "+reason, func() bool {
		var links []api.Uplink
		printed, _ := site.Shell(t).Command("uplinks", "--json").Output() // it fails while a link does
		must(t, json.Unmarshal(printed, &links))
		for _, link := range links {
			if link.Name == name && link.State == state && strings.Contains(link.LastError, reason) {
				return true
			}
		}
		return false
	})
}

// sequence checks that each number first comes straight after the one before it.
type sequence struct {
	*mq.Client
	highest int
}

func (s *sequence) readTo(last int) {
	s.T.Helper()
	for s.highest < last {
		number, _ := strconv.Atoi(s.Next().Payload)
		if number > s.highest+1 {
			s.T.Fatalf("message %d came after %d", number, s.highest)
		}
		s.highest = max(s.highest, number)
	}
}

func putNumbers(t *testing.T, site *harness.Broker, key string, first, last int) {
	site.Confirming(t).Route("amq.topic", key, harness.PersistentEach(mq.Numbers(first, last))...)
}

func inBothVersions(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range []string{"3.1.1", "5"} {
		harness.Parallel(t, version, func(t *testing.T) { test(t, version) })
	}
}

var slowLink = testenv.Link{Delay: 5 * time.Millisecond}

func TestAPushToMosquittoOutlastsABadLinkAndKills(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version string) {
		const waiting = 10_000
		c := startCloud(t, "max_inflight_messages 100\n")
		screen := &sequence{Client: c.client("screen").Subscribe("up/#", 1)}
		c.relay.Point("")
		site := startSite(t, c.link("up", "log", version)+"heartbeat = \"1s\"\n")
		putNumbers(t, site, "up.a", 1, waiting)
		c.relay.Set(slowLink)
		c.relay.Point(c.addr)
		screen.readTo(500)
		c.relay.Set(testenv.Link{Stalled: true})
		awaitLink(t, site, "up", "down", "silent")
		c.relay.Set(slowLink)
		screen.readTo(3000)
		c.relay.Cut()
		screen.readTo(5000)
		site.KillAndRestart()
		screen.readTo(waiting)

		// Mosquitto forgets at a kill what it has acknowledged, but not what waits here.
		c.stop(syscall.SIGKILL)
		putNumbers(t, site, "up.a", waiting+1, waiting+10)
		c.relay.Set(testenv.Link{Stalled: true})
		c.start()
		screen.Client = c.client("screen").Subscribe("up/#", 1)
		c.relay.Set(testenv.Link{})
		screen.readTo(waiting + 10)
	})
}

func TestAPullFromMosquittoOutlastsABadLinkAndKills(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version string) {
		const waiting = 1000
		c := startCloud(t, "")
		site := startSite(t, c.link("down", "cmd/#", version)+pulling)
		awaitLink(t, site, "down", "running", "")
		site.Kill()
		c.client("operator").Put("cmd/a", 1, mq.Numbers(1, waiting)).Put("other", 1, "0")
		c.relay.Set(slowLink)
		site.Start()
		log := new(sequence)
		for _, fault := range []func(){c.relay.Cut, site.KillAndRestart, c.relay.Cut} {
			log.Client = asGuest(site.MQTTAddr, "reader").Connect(t).Subscribe("$stream/log@first", 1)
			log.readTo(log.highest + 100)
			fault()
		}
		log.readTo(waiting)

		c.stop(syscall.SIGKILL)
		awaitLink(t, site, "down", "down", "cannot connect")
		c.start()
		awaitLink(t, site, "down", "running", "")
		c.client("operator").Put("cmd/a", 1, strconv.Itoa(waiting+1))
		log.readTo(waiting + 1)
	})
}

func TestWhatMosquittoRefusesIsDeadLettered(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version string) {
		c := startCloud(t, "max_packet_size 2000\nretain_available false\nacl_file "+harness.WriteTemporary(t, "pattern readwrite up/#\n")+"\n")
		screen := c.client("screen").Subscribe("up/#", 1)
		site := startSite(t, c.link("up", "log", version)+"dead_letter = \"dead\"\n")
		client := site.Confirming(t)
		must(t, client.DeclareQueue("dead", harness.QueueFlags{}, nil))
		client.Route("amq.topic", "up.a", harness.Persistent(strings.Repeat("x", 2000)))
		client.Route("amq.topic", "forbidden", harness.Persistent("no"))
		want := 1
		if version == "5" { // in 3.1.1 it acknowledges the forbidden one, and cannot say that it retains nothing
			asGuest(site.MQTTAddr, "sensor").Connect(t).Retain("up/b", "retained")
			screen.Expect("retained")
			want++
		}
		client.Route("amq.topic", "up.a", harness.Persistent("last"))
		screen.Expect("last")
		(&harness.Queue{Client: client, Name: "dead"}).AwaitReady(want)
	})
}

func TestNothingLoopsThroughMosquittoOverTLS(t *testing.T) {
	inBothVersions(t, func(t *testing.T, version string) {
		authority := harness.IssueCertificate(t, nil, "authority", time.Now())
		ca, _ := writeCertificate(t, authority)
		cert, key := writeCertificate(t, harness.IssueCertificate(t, authority, "cloud", time.Now()))
		secure := etcdtest.FreeAddr(t)
		c := startCloud(t, listenerAt(secure)+fmt.Sprintf("cafile %s\ncertfile %s\nkeyfile %s\nrequire_certificate true\nuse_identity_as_username true\n", ca, cert, key))
		c.relay.Point(secure)
		link := func(name, queue string) string {
			return strings.Replace(c.link(name, queue, version), "mqtt://", "mqtts://", 1) + fmt.Sprintf("ca_file = %q\n", ca)
		}
		cert, key = writeCertificate(t, harness.IssueCertificate(t, authority, "site7", time.Now()))
		login := fmt.Sprintf("cert_file = %q\nkey_file = %q\n", cert, key)
		site := startSite(t, link("up", "log")+login+link("down", "#")+pulling+login+link("stranger", "log"))
		awaitLink(t, site, "stranger", "down", "certificate")
		awaitLink(t, site, "down", "running", "")

		there, here := c.client("there").Subscribe("#", 1), asGuest(site.MQTTAddr, "here").Connect(t).Subscribe("#", 1)
		for _, payload := range []string{"1", "2"} { // an echo would come between them
			here.Put("both/a", 1, "up"+payload).Expect("up" + payload)
			if version != "5" {
				here.Expect("up" + payload)
			}
			there.Expect("up" + payload)
			there.Put("both/a", 1, "down"+payload).Expect("down" + payload)
			here.Expect("down" + payload)
		}
	})
}

func writeCertificate(t *testing.T, certificate *tls.Certificate) (certFile, keyFile string) {
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	must(t, err)
	write := func(kind string, der []byte) string {
		return harness.WriteTemporary(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return write("CERTIFICATE", certificate.Certificate[0]), write("PRIVATE KEY", key)
}
