//go:build clients

package admin

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/mqtttest"
)

// TestBrowsers runs other people's libraries, and the pages of docs/browsers.md, in Chromium.
func TestBrowsers(t *testing.T) {
	browser := startChromium(t)
	for name, test := range map[string]func(*site, *tab){
		"the dashboard of the manual": dashboardShowsValuesAtOnceAndThenLive,
		"the manual's AMQP client":    amqpExampleShowsMatchingKeys,
		"amqp-client":                 amqpClientWorksFromAPage,
		"MQTT.js":                     mqttJSWorksFromAPage,
		"a site that is not listed":   anotherSiteGetsNoWebSocket,
	} {
		t.Run(name, func(t *testing.T) { test(newSite(t), browser.newTab(t)) })
	}
}

// example returns the manual's block of code in a language.
func example(t *testing.T, language string) string {
	t.Helper()
	manual, err := os.ReadFile(filepath.Join(harness.ModuleRoot, "docs/browsers.md"))
	must(t, err)
	found := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(manual)
	if found == nil {
		t.Fatalf("the manual has no example in %s", language)
	}
	return string(found[1])
}

// site is a web server with the manual's pages, and a broker that is set up as the manual says.
type site struct {
	*harness.Broker
	origin, socket string
}

func newSite(t *testing.T) *site {
	const libraries = harness.ModuleRoot + "/test/clients/node"
	if _, err := os.Stat(libraries + "/node_modules/mqtt"); err != nil {
		t.Fatalf("MQTT.js is missing: run %q", "npm ci --prefix test/clients/node")
	}
	routes := http.NewServeMux()
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	s := &site{Broker: harness.StartBroker(t, harness.WithWebSocket, "RUNNEL_WEBSOCKET_ORIGINS="+server.URL), origin: server.URL}
	s.socket, _ = s.WebSocketURLs()

	routes.Handle("/node_modules/", http.FileServer(http.Dir(libraries)))
	const logToPage = `<!doctype html><meta charset="utf-8"><pre></pre><script>console.log = (...words) => document.querySelector("pre").append(words.join(" "), ";")</script>`
	for path, page := range map[string]string{
		"/{$}": example(t, "html"), "/amqp": logToPage + `<script type="module">` + example(t, "js") + "</script>", "/blank": "<!doctype html><title>blank</title>",
	} {
		routes.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, strings.ReplaceAll(page, "ws://localhost:15670", s.socket))
		})
	}
	sh := s.Shell(t)
	sh.Feeding(example(t, "json")).Ok("definitions", "import", "-", "--strict")
	sh.Feeding("PASSWORD\n").Ok("users", "add", "dashboard", "--read", "^sensors$")
	return s
}

// report is a sensor that only has HTTP.
func (s *site) report(key, value string) {
	s.T.Helper()
	response, err := http.Post("http://guest:guest@"+s.HTTPAddr+"/api/publish/%2F/amq.topic/"+key, "text/plain", strings.NewReader(value))
	must(s.T, err)
	response.Body.Close()
	harness.ExpectEqual(s.T, "the status", response.StatusCode, http.StatusOK)
}

func dashboardShowsValuesAtOnceAndThenLive(s *site, p *tab) {
	t := p.t
	if lines := strings.Count(example(t, "html"), "\n"); lines > 35 {
		t.Errorf("the dashboard has grown to %d lines", lines)
	}
	sensor := mqtttest.Options{Socket: harness.DialWebSocket(t, s.socket+"/mqtt", nil), Version: mqtttest.V311, User: "guest", Password: "guest"}.Connect(t)
	sensor.Put("kitchen/temperature", 1, "19 20 21")
	s.report("cellar.humidity", "70")
	s.Confirming(t).Route("amq.topic", "garage.door", message{Body: []byte("open")}, message{Body: []byte("shut")})

	p.visit(s.origin)
	p.shows("#state", "^Live$")
	p.shows("tr", "^kitchen/temperature 21\ncellar/humidity 70\ngarage/door shut$")
	sensor.Put("kitchen/temperature", 1, "22")
	s.report("cellar.humidity", "")
	s.report("%3Cb%3Eattic", "<img src=x>")
	p.shows("tr", "^kitchen/temperature 22\ngarage/door shut\n<b>attic <img src=x>$")
	p.screenshot("dashboard", 300)

	s.Shell(t).Ok("connections", "close", "--user", "dashboard")
	s.report("garage.door", "ajar")
	p.shows("tr", "^kitchen/temperature 22\n<b>attic <img src=x>\ngarage/door ajar$")
	p.shows("#state", "^Live$")
}

func amqpExampleShowsMatchingKeys(s *site, p *tab) {
	s.report("kitchen.temperature", "19")
	s.report("kitchen.temperature", "20")
	s.report("cellar.humidity", "70")
	p.visit(s.origin + "/amqp")
	p.shows("pre", "^kitchen.temperature 20;$")
	s.report("cellar.humidity", "71")
	s.report("attic.temperature", "30")
	p.shows("pre", "^kitchen.temperature 20;attic.temperature 30;$")
}

// run evaluates the body of an async function in an empty page of the site. It has the broker's address in url.
func (s *site) run(p *tab, body string) string {
	p.t.Helper()
	p.visit(s.origin + "/blank")
	p.await("document.title", "blank")
	return p.eval(fmt.Sprintf("(async (url) => {%s})(%q)", body, s.socket))
}

func amqpClientWorksFromAPage(s *site, p *tab) {
	got := s.run(p, `
		const { AMQPWebSocketClient } = await import("/node_modules/@cloudamqp/amqp-client/dist/amqp-websocket-client.mjs");
		const connection = await new AMQPWebSocketClient(url, "/", "guest", "guest").connect();
		const channel = await connection.channel();
		await channel.confirmSelect();
		await channel.prefetch(10);
		const bodies = [0, 1, 8184, 20000, 1 << 20, 5].map((size) => "0123456".repeat(size).slice(0, size));
		const results = [];
		for (const type of ["classic", "stream"]) {
			const queue = await channel.queue(type, { durable: true }, { "x-queue-type": type });
			await Promise.all(bodies.map((body) => queue.publish(body)));
			const got = [];
			await new Promise((done) => queue.subscribe({ noAck: false, args: type === "stream" ? { "x-stream-offset": 2 } : {} }, (message) => {
				message.ack();
				got.push(bodies.indexOf(message.bodyToString()));
				if (got.at(-1) === bodies.length - 1) done();
			}));
			results.push(got.join(""));
		}
		const { socket } = connection;
		const closed = new Promise((done) => socket.addEventListener("close", done));
		await connection.close();
		return [...results, (await closed).wasClean].join(" ");`)
	harness.ExpectEqual(p.t, "what the page read, and whether it closed cleanly", got, "012345 12345 true")
}

func mqttJSWorksFromAPage(s *site, p *tab) {
	for _, level := range []int{3, 4, 5} {
		got := s.run(p, fmt.Sprintf("const protocolVersion = %d;", level)+`
			const { default: mqtt } = await import("/node_modules/mqtt/dist/mqtt.esm.js");
			const options = { username: "guest", password: "guest", protocolVersion, protocolId: protocolVersion === 3 ? "MQIsdp" : "MQTT", reconnectPeriod: 0 };
			const client = await mqtt.connectAsync(url, options);
			const topic = "v" + protocolVersion + "/a.b";
			const bodies = [1, 200, 20000, 1 << 20].map((size) => "0123456".repeat(size).slice(0, size));
			const read = (count) => new Promise((done) => {
				const got = [];
				client.on("message", (from, body) => got.push(from === topic && bodies.indexOf(body.toString())) === count && done(got.join("")));
			});
			const live = read(4);
			await client.subscribeAsync(topic, { qos: 2 });
			for (const [i, body] of bodies.entries()) await client.publishAsync(topic, body, { qos: [0, 1, 1, 2][i] });
			await live;
			await client.unsubscribeAsync(topic);
			const replayed = read(4);
			await client.subscribeAsync("$stream/sensors@first/" + topic, { qos: 1 });
			const result = await live + " " + await replayed;
			await client.endAsync();
			return result;`)
		harness.ExpectEqual(p.t, fmt.Sprint("what the page read at level ", level), got, "0123 0123")
	}
}

func anotherSiteGetsNoWebSocket(s *site, p *tab) {
	const open = `return new Promise((done) => Object.assign(new WebSocket(url, "mqtt"), { onopen: () => done("open"), onerror: () => done("refused") }))`
	harness.ExpectEqual(p.t, "the listed site's socket", s.run(p, open), "open")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<title>blank</title>") }))
	defer other.Close()
	s.origin = other.URL
	harness.ExpectEqual(p.t, "the other site's socket", s.run(p.sibling(), open), "refused")
	s.AwaitLine(p.t, regexp.QuoteMeta(other.URL), `websocket\.origins`)
}
