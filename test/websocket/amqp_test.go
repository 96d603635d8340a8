package websocket

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/test/harness"
)

func TestAMQPCarriesBodiesOfAnySize(t *testing.T) {
	b, url := start(t)
	c := logIn(t, b, dial(t, url+"/ws", "amqp"))
	q := c.NewQueue(nil)
	deliveries := c.Subscribe(q)
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{0, 1, 125, 4096, 20 << 10, 65536, 3 << 20} {
		body := make([]byte, size)
		_, _ = random.Read(body)
		q.PutMessages(harness.Message{Body: body})
		if got := deliveries.Next().Body; !bytes.Equal(got, body) {
			t.Fatalf("a body of %d bytes came back as another, of %d", size, len(got))
		}
	}
	must(t, c.Conn.Close())
}

func TestAMQPWithOneByteInEachFrameOrTenMessages(t *testing.T) {
	b, url := start(t)
	socket := dial(t, url, "amqp")
	q := logIn(t, b, byteByByte{socket}).NewQueue(nil).Put("1 2")
	q.Drain("1 2")

	socket = dial(t, url, "amqp")
	_, err := b.LogInOver(t, socket, guest, "/")
	must(t, err)
	var ten []byte
	for n := range 10 {
		ten = append(ten, harness.PublishFrames(q.Name, nil, []byte(strconv.Itoa(n)))...)
	}
	_, err = socket.Write(ten)
	must(t, err)
	q.AwaitAndDrain("0 1 2 3 4 5 6 7 8 9")
}

func TestFragmentsPingsAndEmptyMessages(t *testing.T) {
	_, url := start(t)
	const header = amqp.ProtocolHeader
	u := upgrade(t, url, "/")
	u.send(t, frame(wholeBinary, ""), frame(ping, "first"), frame(firstFragment, header[:3]), frame(middleFragment, ""), frame(ping, "second"))
	u.expect(t, pong, "first")
	u.expect(t, pong, "second")
	u.send(t, frame(lastFragment, header[3:]))
	u.expect(t, wholeBinary, "PLAIN")
	u.send(t, frame(closeFrame, "\x03\xe8"))
	u.expect(t, closeFrame, "\x03\xe8")

	// What has come is handled, though the next frame is not whole.
	for _, next := range []string{"\x82", frame(wholeBinary, strings.Repeat("\x01", 100))[:6], frame(pong, strings.Repeat("x", 20))} {
		u = upgrade(t, url, "/")
		u.send(t, frame(wholeBinary, header), next)
		u.expect(t, wholeBinary, "PLAIN")
	}
}

func TestBadFramesCloseOnlyTheirConnection(t *testing.T) {
	b, url := start(t)
	other := logIn(t, b, dial(t, url))
	u := upgrade(t, url, "/")
	u.send(t, frame(wholeText, amqp.ProtocolHeader))
	u.expect(t, closeFrame, "must be binary")
	for _, bad := range []string{"\x82\x01x", frame(0x83, "x"), frame(0xc2, "x"), frame(lastFragment, "x"), "\x82\xff" + strings.Repeat("\xff", 12)} {
		u = upgrade(t, url, "/")
		u.send(t, bad)
		if _, err := io.Copy(io.Discard, u.in); err != nil && !harness.IsHangUp(err) {
			t.Errorf("after %q: %v", bad, err)
		}
	}
	other.RoundTrip()
}

func TestOnlyListedOriginsAreLetInAndAReloadChangesThem(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t, harness.WithWebSocket)
	b.Configure("")
	b.Start()
	url, _ := b.WebSocketURLs()
	expect := func(origin string, want int) {
		t.Helper()
		u := upgrade(t, url, "/", "Origin: "+origin)
		if u.status != want || want == http.StatusForbidden && !harness.MatchesAll(u.body, []string{`websocket\.origins`, origin}) {
			t.Errorf("%s got %d %s, want %d", origin, u.status, u.body, want)
		}
	}
	// The second is what a page has whose name was pointed at this machine.
	for _, origin := range []string{"https://dash.example", "http" + strings.TrimPrefix(url, "ws"), "null", ""} {
		expect(origin, http.StatusForbidden)
	}
	b.AwaitLine(t, "refusing a WebSocket", "dash.example", `websocket\.origins`)

	must(t, os.WriteFile(b.ConfigFile, []byte(`websocket.origins = ["https://dash.example"]`), 0o600))
	b.Signal(t, syscall.SIGHUP)
	b.AwaitLine(t, `"reloaded"`)
	expect("https://dash.example", http.StatusSwitchingProtocols)
	expect("http://dash.example", http.StatusForbidden)
	if strings.Contains(b.Text(), "only after a restart") {
		t.Error("the reload asks for a restart")
	}
}

func TestOtherRequestsAreToldWhatThePortIsFor(t *testing.T) {
	_, url := start(t)
	if u := upgrade(t, url, "/ws", "Sec-WebSocket-Protocol: v12.stomp"); u.status != http.StatusBadRequest || !strings.Contains(u.body, "ask for amqp") {
		t.Errorf("STOMP got %d %s", u.status, u.body)
	}
	u := upgrade(t, url, "/mqtt", "Sec-WebSocket-Protocol: v12.stomp, amqp, mqtt", "Sec-WebSocket-Extensions: permessage-deflate")
	harness.ExpectEqual(t, "the subprotocol", u.header.Get("Sec-WebSocket-Protocol"), "amqp")
	harness.ExpectEqual(t, "the extensions", u.header.Get("Sec-WebSocket-Extensions"), "")
	response, err := http.Get("http" + strings.TrimPrefix(url, "ws"))
	must(t, err)
	response.Body.Close()
	harness.ExpectEqual(t, "the status of a plain request", response.StatusCode, http.StatusUpgradeRequired)
}

func TestGuestIsRefusedThroughAReverseProxy(t *testing.T) {
	b, url := start(t)
	proxied := &websocket.DialOptions{HTTPHeader: http.Header{"X-Forwarded-For": {"192.0.2.7"}}}
	if _, err := b.LogInOver(t, harness.DialWebSocket(t, url, proxied), guest, "/"); err == nil {
		t.Fatal("guest was let in")
	}
	b.AwaitLine(t, "own machine")
	n := b.NewTenant(t)
	_, err := b.LogInOver(t, harness.DialWebSocket(t, url, proxied), &amqp091.PlainAuth{Username: n.User, Password: n.Password}, n.Vhost)
	must(t, err)
}

func TestAClientCertificateLogsInOverTLS(t *testing.T) {
	t.Parallel()
	b := harness.NewTLSBroker(t, "RUNNEL_WEBSOCKET_TLS_ADDR=127.0.0.1:0").Started()
	_, url := b.WebSocketURLs()
	n := b.NewTenant(t)
	config := b.ClientConfig(harness.IssueCertificate(t, b.Authority, n.User, time.Now()))
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: config}}}
	_, err := b.LogInOver(t, harness.DialWebSocket(t, url, options), &amqp091.ExternalAuth{}, n.Vhost)
	must(t, err)
	listed := harness.PrintedJSON[[]api.Connection](b.Shell(t).Ok("connections", "--json"))
	if len(listed) != 1 || listed[0].User != n.User || !listed[0].SSL || !listed[0].WebSocket {
		t.Errorf("the connections are %+v", listed)
	}
	if u := upgrade(t, strings.Replace(url, "wss", "ws", 1), "/"); !strings.Contains(u.body, "wss://") {
		t.Errorf("a client without TLS got %d %s", u.status, u.body)
	}
}

func TestAClientIsToldWhyItIsClosed(t *testing.T) {
	b, url := start(t)
	c := logIn(t, b, dial(t, url))
	sh := b.Shell(t)
	sh.Ok("status").Shows(`ws ` + strings.TrimPrefix(url, "ws://"))
	sh.Ok("connections").Shows(`guest running AMQP 0-9-1 \(WebSocket\)`)
	sh.Ok("connections", "close", "--all", "--reason", "maintenance")
	c.ExpectClosed(amqp091.ConnectionForced, "maintenance")

	c = logIn(t, b, dial(t, url))
	harness.DialSocket(t, strings.TrimPrefix(url, "ws://")) // which never asks for anything
	b.Stop()
	c.ExpectClosed(amqp091.ConnectionForced, "shutting down")
}

func TestWebSocketsCountTowardsTheLimitOfConnections(t *testing.T) {
	b, url := start(t, "RUNNEL_LIMITS_MAX_CONNECTIONS=2")
	// Refused upgrades give their places back.
	for range 10 {
		u := upgrade(t, url, "/", "Origin: https://other.example")
		_, _ = io.Copy(io.Discard, u.in)
	}
	var last *harness.Client
	for range 2 {
		eventually(t, "a place", func() bool {
			var err error
			last, err = b.LogInOver(t, dial(t, url), guest, "/")
			return err == nil
		})
	}
	if _, err := b.LogInOver(t, dial(t, url), guest, "/"); err == nil {
		t.Fatal("a third was let in")
	}
	b.AwaitLine(t, `limits\.max_connections`)
	if _, err := b.LogIn(t, "guest", "guest", "/"); err == nil {
		t.Fatal("a third was let in on the AMQP port")
	}
	must(t, last.Conn.Close())
	b.AwaitRoomToConnect(t)
}

func TestSilentClientsAreDropped(t *testing.T) {
	_, url := start(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=1s")
	beforeUpgrade, inAFrame := harness.DialSocket(t, strings.TrimPrefix(url, "ws://")), upgrade(t, url, "/")
	inAFrame.send(t, "\x82")
	for _, socket := range []io.Reader{beforeUpgrade, inAFrame.in} {
		_, err := io.Copy(io.Discard, socket)
		must(t, err)
	}
}
