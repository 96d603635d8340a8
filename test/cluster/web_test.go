package cluster

import (
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/harness"
	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

// startWithMeter gives the follower a port for TLS, and returns the certificate of a user without tags.
func (p pair) startWithMeter(t *testing.T, key string) (addr string, meter *tls.Config) {
	files, addr := etcdtest.NewCertificates(t, "meter"), etcdtest.FreeAddr(t)
	p.follower.set(key, addr).set("tls.cert_file", files.Cert).set("tls.key_file", files.Key).set("tls.client_ca_file", files.CA)
	p.start()
	p.leader.put(api.RouteUser.Path("meter"), api.UserSettings{Password: new("unused")})
	p.leader.put(api.RoutePermission.Path("/", "meter"), api.Permission{Write: ".*"})
	return addr, files.ClientConfig(t)
}

func TestAFollowerPassesWebSocketsOn(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.leader.set("websocket.origins", "https://dash.example") // it has no such port itself
	addr, meter := p.startWithMeter(t, "websocket.tls_addr")
	options := &websocket.DialOptions{
		HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: meter}}, HTTPHeader: http.Header{"Origin": {"https://dash.example"}},
	}
	conn, err := amqp.Open(harness.DialWebSocket(t, "wss://"+addr, options), amqp.Config{SASL: []amqp.Authentication{&amqp.ExternalAuth{}}, Vhost: "/"})
	must(t, err)
	defer conn.Close()
	if listed := get[[]api.Connection](p.leader, api.RouteConnections.Path()); len(listed) != 1 || listed[0].User != "meter" || !listed[0].SSL || !listed[0].WebSocket {
		t.Fatalf("the leader sees %+v", listed)
	}
	options.HTTPHeader.Set("Origin", "https://other.example")
	if _, _, err := websocket.Dial(t.Context(), "wss://"+addr, options); err == nil || !strings.Contains(err.Error(), "403") { //nolint:bodyclose // the library owns it
		t.Fatalf("another site got %v", err)
	}
}

func TestAFollowerPassesOnWhatADevicePublishes(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	addr, meter := p.startWithMeter(t, "http.tls_addr")
	p.leader.dial().declareStream("events")
	device := &http.Client{Transport: &http.Transport{TLSClientConfig: meter}, Timeout: testenv.Patience}
	post := func(origin, key, body string) string {
		response, err := device.Post(origin+api.RouteIngest.Path("/", api.DefaultExchange, key), "application/x-ndjson", strings.NewReader(body))
		must(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		must(t, err)
		return response.Status + " " + string(answer)
	}
	expect := func(got string, patterns ...string) {
		t.Helper()
		if !harness.MatchesAll(got, patterns) {
			t.Errorf("got %s, want %q", got, patterns)
		}
	}
	eventually(t, "the follower to know the user", func() bool { return strings.HasPrefix(post("https://"+addr, "events", ""), "200") })
	expect(post("https://"+addr, "events", "1\n2\n"), "^200", `"published":2`)
	expect(post("http://guest:guest@"+p.follower.httpAddr, "events", "3"), "^200", `"published":1`)
	expect(post("https://"+addr, "missing", strings.Repeat("4\n", 50_000)), "^404", "no queue takes")
	p.leader.kill()
	p.follower.mustRun("promote")
	expect(post("https://"+addr, "events", "5"), "^200")
	expectEqual(t, "the messages", []int{len(p.follower.read("events"))}, []int{4})
}
