package mqtt

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// Return codes of CONNACK before version 5.
const (
	unacceptableVersion = 1
	identifierRejected  = 2
	serverUnavailable   = 3
	badLogin            = 4
	notAuthorized       = 5
)

func expectLoginRefused(t *testing.T, o mq.Options) {
	t.Helper()
	_, answer := o.TryConnect(t)
	answer.Expect(t, o.Version.Pick(badLogin, mq.BadLogin), o.Version.Pick(notAuthorized, mq.NotAuthorized))
}

func TestMQTTIsOffUntilItIsAskedFor(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	if b.MQTTAddr != "off" || b.MQTTSAddr != "" {
		t.Fatalf("the broker listens on %q and %q", b.MQTTAddr, b.MQTTSAddr)
	}
	b.Stop()
	b.Start("--mqtt-addr", "127.0.0.1:0")
	siteOf(b).client().ExpectNoMore()
	b.Stop()
	b.Configure("[mqtt]\naddr = '127.0.0.1:0'\n")
	b.Start()
	siteOf(b).client().ExpectNoMore()
}

func TestLoginsAreThoseOfAMQP(t *testing.T) {
	start(t).inAllVersions(func(t *testing.T, s site) {
		o, _ := s.newUser()
		o.Connect(t).ExpectNoMore()
		expectLoginRefused(t, s.as("guest", "wrong"))
		expectLoginRefused(t, s.as("guest", ""))
		expectLoginRefused(t, s.as("nobody", "guest"))
		o.User = strings.TrimPrefix(o.User, s.vhost+":") // it has no permission in "/"
		expectLoginRefused(t, o)
		o.User = "missing:" + o.User
		expectLoginRefused(t, o)
		o.User, o.Password = "", ""
		expectLoginRefused(t, o)
	})
}

func TestVirtualHostsShareNothing(t *testing.T) {
	here := start(t)
	there := here.newVhost(t)
	far := there.session("same").Subscribe("#", 1)
	near := here.session("same").ExpectPresent(false).Subscribe("#", 1)
	o := here.guest()
	o.User = "/:guest"
	o.Connect(t).Retain("a", "here")
	near.Expect("here")
	far.Subscribe("a", 1).ExpectNoMore()
}

func TestAnonymousClientsCountAsTheNamedUser(t *testing.T) {
	s := start(t, "RUNNEL_MQTT_ANONYMOUS_USER=sensors")
	expectLoginRefused(t, s.as("", ""))
	s.MustCallAPI(t, "PUT", "users/sensors", table{"password": "unused", "tags": ""})
	s.Grant(t, "sensors", "/", "", `^amq\.topic$`, "")
	reader := s.client().Subscribe("a", 1)
	for _, v := range []mq.Version{mq.V31, mq.V311, mq.V5} {
		c := s.in(v).as("", "").Connect(t).Put("a", 1, "anonymous")
		reader.Expect("anonymous")
		c.TrySubscribe(subscription{Filter: "a"}).Expect(t, v.Pick(mq.Failure, mq.NotAuthorized))
		expectLoginRefused(t, s.in(v).as("guest", "wrong"))

		// Some firmware sets both flags, and sends two empty strings.
		r := s.in(v).guest().Dial(t)
		r.Send(mq.Frame(byte(mq.CONNECT), v.Greeting(), []byte{0xc2, 0, 0}, v.Properties(), mq.Text("small"), mq.Text(""), mq.Text("")))
		r.Expect(mq.CONNACK).Expect(t, 0)
	}
}

func TestClientIDsOfAnyLengthAndSpellingLast(t *testing.T) {
	s := start(t)
	longest := strings.Repeat("x", 65535)
	ids := []string{"a", "A", " ", "../../up", "a/b+#", "mätare 7 ✓", "$id", `"<b>%s\`, strings.Repeat("x", 256), longest, longest[1:] + "y"}
	versions := []mq.Version{mq.V31, mq.V311, mq.V5}
	for i, id := range ids {
		s.in(versions[i%3]).session(id).ExpectPresent(false).Subscribe("for/"+mq.Numbers(i, i), 1).Disconnect()
		s.client().Put("for/"+mq.Numbers(i, i), 1, mq.Numbers(i, i))
	}
	s.KillAndRestart()
	for i, id := range ids {
		s.in(versions[i%3]).session(id).ExpectPresent(true).Expect(mq.Numbers(i, i))
	}
}

func TestEmptyClientID(t *testing.T) {
	s := start(t)
	s.in(mq.V311).run("3.1.1 takes it for a clean session", func(t *testing.T, s site) {
		first, second := s.guest().Named("").ConnectRaw(t), s.guest().Named("").ConnectRaw(t)
		first.Ping()
		second.Ping()
		r := s.guest().Dial(t)
		r.Send(s.guest().Persistent("").ConnectPacket())
		r.Expect(mq.CONNACK).Expect(t, identifierRejected)
		r.ExpectClosed()
	})
	s.run("5 assigns one that resumes", func(t *testing.T, s site) {
		first, second := s.session("").Subscribe("a", 1), s.session("")
		id := first.Granted.AssignedClientID
		if id == "" || id == second.Granted.AssignedClientID {
			t.Fatalf("the IDs are %q and %q", id, second.Granted.AssignedClientID)
		}
		first.Disconnect()
		second.Put("a", 1, "waiting")
		s.session(id).ExpectPresent(true).Expect("waiting")
	})
}

func TestAnyKeepAliveIsTakenAsItIs(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		for _, seconds := range []uint16{0, 60, 65535} {
			o := s.guest()
			o.KeepAlive = seconds
			r := o.ConnectRaw(t)
			if imposed, found := r.Connack.Numbers[mq.ServerKeepAlive]; found {
				t.Errorf("a keep-alive of %d became %d", seconds, imposed)
			}
			r.Ping()
		}
	})
}

// [MQTT-3.1.2-22]
func TestSilenceForOneAndAHalfKeepAlivesEndsTheConnection(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		watcher, patient := s.client().Subscribe("will", 1), s.raw()
		o := s.guest().WithWill("will", "silent")
		o.KeepAlive = 1
		began := time.Now()
		r := o.ConnectRaw(t)
		for _, p := range r.AwaitHangUp() {
			p.Expect(t, mq.KeepAliveTimeout)
		}
		expectAtLeast(t, began, 1500*time.Millisecond)
		watcher.Expect("silent")
		patient.Ping()
	})
}

// expectAtLeast has no upper bound, which a busy machine would break.
func expectAtLeast(t *testing.T, since time.Time, least time.Duration) {
	t.Helper()
	const rounding = 10 * time.Millisecond
	if took := time.Since(since); took < least-rounding {
		t.Fatalf("it happened after %v, want at least %v", took, least)
	}
}

func TestAnyPacketCountsAsASignOfLife(t *testing.T) {
	s := start(t)
	o := s.guest()
	o.KeepAlive = 2
	r := o.ConnectRaw(t)
	for range 14 {
		time.Sleep(250 * time.Millisecond)
		r.Publish(message{Topic: "a"})
	}
	r.Ping()
}

func TestAClientThatNeverLogsInIsClosed(t *testing.T) {
	s := start(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=200ms")
	silent, halfway := s.guest().Dial(t), s.guest().Dial(t)
	halfway.Send(s.guest().ConnectPacket()[:9])
	silent.ExpectRefused()
	halfway.ExpectRefused()
}

// [MQTT-3.1.4-6]
func TestPacketsMayFollowConnectAtOnce(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		watcher := s.client().Subscribe("a", 1)
		for _, password := range []string{"wrong", "guest"} {
			o := s.as("guest", password)
			r := o.Dial(t)
			r.Send(o.ConnectPacket(), s.version.PublishPacket(message{Topic: "a", Payload: password}), mq.Frame(byte(mq.DISCONNECT)))
			r.AwaitHangUp()
		}
		watcher.Expect("guest")
	})
}

func TestPacketsMayArriveAByteAtATime(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		o, long := s.guest(), strings.Repeat("x", 200)
		r := o.Dial(t)
		all := slices.Concat(o.ConnectPacket(), s.version.SubscribePacket(1, subscription{Filter: "a"}), s.version.PublishPacket(message{Topic: "a", Payload: long}))
		for _, b := range all {
			r.Send([]byte{b})
			time.Sleep(200 * time.Microsecond)
		}
		r.Expect(mq.CONNACK)
		r.Expect(mq.SUBACK)
		r.ExpectMessage(long)
	})
}

func TestEnhancedAuthenticationIsRefusedByItsCode(t *testing.T) {
	o := start(t).guest()
	o.AuthMethod = "SCRAM-SHA-1"
	_, answer := o.TryConnect(t)
	answer.Expect(t, mq.BadAuthenticationMethod)
}

func TestAStoppingBrokerSaysSo(t *testing.T) {
	s := start(t)
	c := s.client()
	s.Stop()
	c.ExpectClosed(mq.ServerShuttingDown)
}

func startSecured(t *testing.T, settings ...string) *harness.TLSBroker {
	t.Helper()
	t.Parallel()
	return harness.NewTLSBroker(t, append(settings, listening, "RUNNEL_MQTT_TLS_ADDR=127.0.0.1:0")...).Started()
}

func overTLS(b *harness.TLSBroker, o mq.Options, own *tls.Certificate) mq.Options {
	o.Addr, o.TLS = b.MQTTSAddr, b.ClientConfig(own)
	return o
}

func TestPayloadsOfEverySizeArriveWhole(t *testing.T) {
	b := startSecured(t)
	siteOf(b.Broker).inVersions(func(t *testing.T, s site) {
		secured := overTLS(b, s.guest(), nil).Connect(t).Subscribe("a", 1)
		plain := s.client().Subscribe("a", 1)
		// A packet's length takes one more byte at 128, 16,384 and 2,097,152.
		for i, size := range []int{0, 1, 121, 122, 123, 4096, 16377, 16378, 16379, 300 << 10, 2 << 20, 3} {
			sent := message{Topic: "a", Payload: string(harness.Noise(size)), QoS: byte(i / 2 % 2)}
			[]*mq.Client{secured, plain}[i%2].Publish(sent)
			mq.ExpectSame(t, secured.Next(), sent)
			mq.ExpectSame(t, plain.Next(), sent)
		}
	})
}

func TestACertificateIsALogin(t *testing.T) {
	b := startSecured(t, "RUNNEL_TLS_REQUIRE_CLIENT_CERT=true")
	s, now := siteOf(b.Broker), time.Now()
	s.MustCallAPI(t, "PUT", "users/pump", table{"password": "unused", "tags": ""})
	s.Grant(t, "pump", "/", "", ".*", ".*")
	s.limitTopics("pump", `^{username}\.`, "")
	watcher := s.client().Subscribe("#", 1)
	for _, v := range []mq.Version{mq.V311, mq.V5} {
		o := s.in(v).as("", "")
		c := overTLS(b, o, harness.IssueCertificate(t, b.Authority, "pump", now)).Connect(t).Put("pump/1", 1, "certified")
		watcher.Expect("certified")
		c.ExpectRefusal(message{Topic: "other/1", QoS: 1}, mq.NotAuthorized)
		expectLoginRefused(t, overTLS(b, o, harness.IssueCertificate(t, b.Authority, "stranger", now)))
		// A name is not a proof, with or without another's certificate.
		expectLoginRefused(t, s.in(v).as("pump", ""))
		expectLoginRefused(t, overTLS(b, s.in(v).as("pump", ""), harness.IssueCertificate(t, b.Authority, "stranger", now)))
	}
	for _, own := range []*tls.Certificate{
		nil,
		harness.IssueCertificate(t, harness.IssueCertificate(t, nil, "authority", now), "pump", now),
		harness.IssueCertificate(t, b.Authority, "pump", now.AddDate(-1, 0, 0)),
	} {
		r := overTLS(b, s.guest(), own).Dial(t)
		r.SendInBackground(s.guest().ConnectPacket())
		r.ExpectRefused()
	}
}

func TestTheWrongPortIsExplained(t *testing.T) {
	b := startSecured(t)
	o := siteOf(b.Broker).in(mq.V311).guest()
	o.Addr = b.MQTTSAddr
	plain := o.Dial(t)
	plain.Send(o.ConnectPacket())
	plain.ExpectRefused(unacceptableVersion, serverUnavailable, notAuthorized)
	b.AwaitLine(t, "the client does not use TLS")
	if tls.Client(harness.DialSocket(t, b.MQTTAddr), b.ClientConfig(nil)).Handshake() == nil {
		t.Fatal("the plain port spoke TLS")
	}
	b.AwaitLine(t, "the client uses TLS, and this port does not")
}
