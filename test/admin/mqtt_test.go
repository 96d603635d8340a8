package admin

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/test/harness"
	"runnel/test/support/mqtttest"
)

func startMQTT(t *testing.T, settings ...string) *harness.Broker {
	t.Helper()
	return harness.StartBroker(t, append(settings, "RUNNEL_MQTT_ADDR=127.0.0.1:0")...)
}

// mqttAs logs in with the user's name as its password.
func mqttAs(b *harness.Broker, user string) mqtttest.Options {
	return mqtttest.Options{Addr: b.MQTTAddr, Version: mqtttest.V5, User: user, Password: user}
}

// leaveSubscribed makes a session that is away.
func leaveSubscribed(t *testing.T, b *harness.Broker, user, id, filter string) {
	t.Helper()
	mqttAs(b, user).Persistent(id).Connect(t).Subscribe(filter, 1).Disconnect()
	eventually(t, "the session to be away", func() bool {
		return !ask[api.Session](t, b, "guest", api.RouteSession.Path("/", api.ShownClientID(id))).Connected
	})
}

func callAs(t *testing.T, b *harness.Broker, user, method, path string, want int, patterns ...string) string {
	t.Helper()
	request, err := http.NewRequest(method, "http://"+b.HTTPAddr+path, nil)
	must(t, err)
	request.SetBasicAuth(user, user)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != want || !harness.MatchesAll(string(body), patterns) {
		t.Fatalf("%s %.200s as %s: got %d %.3000s, want %d and %q", method, path, user, response.StatusCode, body, want, patterns)
	}
	return string(body)
}

func ask[T any](t *testing.T, b *harness.Broker, user, path string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(callAs(t, b, user, "GET", path, 200)), &value))
	return value
}

func TestOperatorsSeeASessionsBacklogAndDeleteIt(t *testing.T) {
	t.Parallel()
	b := startMQTT(t, harness.WithWebSocket)
	sh := b.Shell(t)
	sh.Ok("sessions").Is("No MQTT sessions.\n")
	sh.Ok("status").Shows("mqtt "+b.MQTTAddr, "ws 127").Lacks("MQTT")
	leaveSubscribed(t, b, "guest", "archive", "hall/#")
	leaveSubscribed(t, b, "guest", "lamp", "hall/light")
	sensor := mqttAs(b, "guest").Named("sensor").Connect(t).Put("hall/light", 1, "on").Put("hall/watts", 1, mqtttest.Numbers(1, 99))

	sh.Ok("sessions").Shows(`^archive guest 1 100 [1-9].*B 0 away for \d+s$`, `^lamp guest 1 1 `, `^sensor guest 0 0 0 B 0 connected$`)
	sh.Ok("sessions", "show", "archive").Shows(`^Lasts until it is deleted`, `^Waiting 100 messages`, `^ hall/# 1`)
	sh.Ok("connections").Shows(`guest running MQTT 5.0 .* sensor$`)
	sh.Ok("status").Shows(`^MQTT 3 sessions, 1 connected; 101 messages waiting`, `most disk\n.*\n archive .*\n lamp .*\n\z`)
	callAs(t, b, "guest", "GET", "/metrics", 200, `runnel_mqtt_clients 1\n`, `runnel_mqtt_backlog 101\n`, `runnel_connections 1\n`,
		`runnel_mqtt_session_backlog\{vhost="/",client_id="archive"\} 100\n`)

	sh.Fails(4, `no MQTT session "nobody"`, "sessions", "delete", "nobody")
	sh.Ok("sessions", "delete", "archive").Is("Deleted the session \"archive\", which held 100 messages.\n")
	sh.Ok("sessions", "delete", "sensor")
	sensor.ExpectClosed(mqtttest.AdministrativeAction)
	b.KillAndRestart()
	mqttAs(b, "guest").Persistent("archive").Connect(t).ExpectPresent(false)
	mqttAs(b, "guest").Persistent("lamp").Connect(t).ExpectPresent(true).Expect("on")
}

func TestAnyClientIDStaysTextAndCanBeNamed(t *testing.T) {
	t.Parallel()
	b := startMQTT(t)
	long := strings.Repeat("é", 30_000)
	ids := []string{"..", "a/b?c#d%2F", "\"} 1 \\\u202e", long + "1", long + "2", api.ShownClientID(long + "1")}
	for _, id := range ids {
		leaveSubscribed(t, b, "guest", id, "t")
	}
	mqttAs(b, "guest").Connect(t).Put("t", 1, "x").Disconnect()
	sh := b.Shell(t)
	listed := sh.Ok("sessions").Shows(`\\u202e`)
	listed.Lacks("\u202e", long[:1000])
	if metrics := callAs(t, b, "guest", "GET", "/metrics", 200, `client_id="\\"\} 1 \\\\`); strings.Count(metrics, "runnel_mqtt_session_backlog{") != len(ids) {
		t.Errorf("not every session has a series:\n%s", metrics)
	}
	// The last looks like the short form of another, and has a short form of its own.
	for _, id := range []string{ids[0], ids[1], ids[2], ids[3], api.ShownClientID(ids[4]), ids[5]} {
		sh.Ok("sessions", "delete", "--", id)
	}
	eventually(t, "no session to be left", func() bool { return len(ask[[]api.Session](t, b, "guest", api.RouteSessions.Path())) == 0 })
}

func TestRetainedMessagesAreListedInPagesAndDeleted(t *testing.T) {
	t.Parallel()
	b := startMQTT(t)
	sh := b.Shell(t)
	sh.Ok("retained").Is("No retained messages.\n")
	sh.Fails(4, "no retained message", "retained", "delete", "a")
	callAs(t, b, "guest", "DELETE", api.RouteRetained.Path("/", "a"), 404)
	var many []mqtttest.Message
	for n := range api.MaxRetainedPage + 5 {
		many = append(many, mqtttest.Message{Topic: fmt.Sprint("meter/", n), Payload: "0", Retain: true})
	}
	mqttAs(b, "guest").Connect(t).Publish(many...).Retain("/hall/a.b/", "on\x1b").Retain("$site/map", strings.Repeat("é", 5000)).Retain("raw", "\xff").Retain("meter/0", "7")

	sh.Ok("retained", "list", "+/hall/#").Shows(`\A.*\n/hall/a.b/ 1 3 B \d+s ago on\\x1b\n\z`)
	sh.Ok("retained").Shows(`^meter/1000 `, `^There are more`).Lacks("meter/1001")
	all := harness.PrintedJSON[api.RetainedPage](sh.Ok("retained", "list", "--limit", "2000", "--json"))
	if got := all.Messages; len(got) != len(many)+3 || !all.End || got[len(got)-1].Payload != "7" || len(got[len(got)-3].Payload) != 256 {
		t.Fatalf("got %d messages, which end with %+v", len(got), got[len(got)-3:])
	}
	sh.Ok("retained", "show", "$site/map").Shows(`^Payload (é{1000}){1}é+$`)
	sh.Ok("retained", "show", "raw").Shows(`not text`)
	sh.Fails(1, "no MQTT filter", "retained", "list", "a/#/b")
	sh.Fails(1, "no MQTT topic", "retained", "delete", "meter/#")
	callAs(t, b, "guest", "GET", api.RouteRetainedIn.Path("/")+"?after=999999", 200, `"messages":\[\],"after":999999,"end":true`)
	callAs(t, b, "guest", "GET", api.RouteRetainedIn.Path("/")+"?count=1001", 400, "1 to 1000")

	sh.Ok("retained", "delete", "/hall/a.b/")
	b.KillAndRestart()
	mqttAs(b, "guest").Connect(t).Subscribe("/hall/#", 1).Subscribe("meter/0", 1).Expect("7")
	b.Shell(t).Ok("status").Shows(fmt.Sprintf(` %d retained`, len(many)+2))
}

func TestPermissionsApplyToSessionsAndRetainedMessages(t *testing.T) {
	t.Parallel()
	b := startMQTT(t)
	for user, tags := range map[string]string{"ann": "management", "watcher": "monitoring"} {
		b.MustCallAPI(t, "PUT", "users/"+user, table{"password": user, "tags": tags})
	}
	b.Grant(t, "ann", "/", "", ".*", ".*")
	b.MustCallAPI(t, "PUT", "topic-permissions/%2F/ann", table{"exchange": "amq.topic", "write": `^ann\.`, "read": `^(ann|public)\.`})
	b.MustCallAPI(t, "PUT", "vhosts/other", table{})
	leaveSubscribed(t, b, "ann", "hers", "ann/x")
	leaveSubscribed(t, b, "guest", "his", "#")
	mqttAs(b, "guest").Named("sensor").Connect(t).Retain("secret/x", "1").Retain("ann/x", "2").Retain("public/x", "3")

	sessionsOf := func(user string) (ids []string) {
		for _, s := range ask[[]api.Session](t, b, user, api.RouteSessions.Path()) {
			ids = append(ids, s.ClientID)
		}
		return ids
	}
	if hers, all := sessionsOf("ann"), sessionsOf("watcher"); !slices.Equal(hers, []string{"hers"}) || len(all) != 3 {
		t.Errorf("ann sees %q, and the watcher %q", hers, all)
	}
	harness.ExpectEqual(t, "ann's totals", *ask[api.Status](t, b, "ann", api.RouteStatus.Path()).MQTT, api.MQTT{Sessions: 1, Subscriptions: 1, Backlog: 1})
	callAs(t, b, "ann", "GET", api.RouteSessionsIn.Path("other"), 403)
	callAs(t, b, "ann", "DELETE", api.RouteSession.Path("/", "his"), 404)
	callAs(t, b, "watcher", "DELETE", api.RouteSession.Path("/", "his"), 403)
	callAs(t, b, "ann", "DELETE", api.RouteSession.Path("/", "hers"), 204)

	for _, path := range []string{api.RouteRetainedIn.Path("/"), "/page/snapshot?view=retained"} {
		if seen := callAs(t, b, "ann", "GET", path, 200, "ann/x", "public/x"); strings.Contains(seen, "secret") {
			t.Errorf("ann sees %s", seen)
		}
	}
	callAs(t, b, "watcher", "GET", api.RouteRetainedIn.Path("/"), 403, "read access")
	callAs(t, b, "watcher", "GET", "/page/snapshot?view=retained", 200, `"messages":\[\],"more":false,"refusal":"read access`)
	callAs(t, b, "ann", "GET", api.RouteRetained.Path("/", "secret/x"), 403, "read access to topic")
	callAs(t, b, "ann", "DELETE", api.RouteRetained.Path("/", "public/x"), 403, "write access to topic")
	callAs(t, b, "ann", "DELETE", api.RouteRetained.Path("/", "ann/x"), 204)
	callAs(t, b, "ann", "GET", api.RouteRetained.Path("/", "ann/x"), 404)
}

func TestDeliveriesThatWereNotMadeAreCounted(t *testing.T) {
	t.Parallel()
	b := startMQTT(t)
	small := mqttAs(b, "guest")
	small.MaxPacketSize = 200
	subscriber := small.Connect(t).Subscribe("t", 1)
	mqttAs(b, "guest").Connect(t).Put("t", 1, strings.Repeat("x", 500)+" fits")
	subscriber.Expect("fits")
	b.Shell(t).Ok("status").Shows(`^MQTT dropped 1 too large for their clients$`)
	callAs(t, b, "guest", "GET", "/metrics", 200, `runnel_mqtt_dropped_total\{cause="too_large"\} 1\n`)
}

func TestMQTTDeliveriesAreInTheBrokersTotals(t *testing.T) {
	t.Parallel()
	b := startMQTT(t)
	b.DeclareStream(t, "history", nil)
	must(t, b.Connect(t).QueueBind("history", "#", "amq.topic", false, nil))
	subscriber := mqttAs(b, "guest").Connect(t).Subscribe("t", 1)
	mqttAs(b, "guest").Connect(t).Put("t", 0, "a bb").Put("t", 1, "ccc")
	subscriber.Expect("a bb ccc")
	subscriber.Subscribe("$stream/history@first", 1).Expect("a bb ccc")
	eventually(t, "each delivery to be counted once", func() bool {
		totals := ask[api.Status](t, b, "guest", api.RouteStatus.Path()).Totals
		return totals.Delivered == 6 && totals.DeliveredBytes == 12
	})
}

func pageShowsMQTT(t *testing.T, browser *chromium) {
	b := startMQTT(t)
	const markup = `<img src=x onerror=alert(1)>`
	leaveSubscribed(t, b, "guest", "archive", "hall/#")
	leaveSubscribed(t, b, "guest", markup, markup)
	display := mqttAs(b, "guest").Named("display")
	display.SessionExpiry = 3600
	display.Connect(t).Subscribe("hall/+/temperature", 1).Subscribe("alarms/#", 2)
	sensor := mqttAs(b, "guest").Named("sensor-17").Connect(t).Put("hall/watts", 1, mqtttest.Numbers(1, 200))
	sensor.Retain("hall/east/temperature", `{"celsius":21.5}`).Retain(markup, markup).Retain("yard/camera", "\xff\xd8")
	for n := range 60 {
		sensor.Retain(fmt.Sprint("meter/", n), "0")
	}

	p := browser.openPage(t, b, "")
	p.shows(`[data-key="MQTT"] .facts`, "(?i)connected 2 of 4", "(?i)retained 63")
	p.shows(`[data-key="MQTT"] tbody tr`, `^archive hall/# away .* guest 201 .* never`)
	p.shows(`[data-key="Connections"] tr`, "sensor-17 .* MQTT 5.0")
	p.screenshot("mqtt-overview", 1200)
	p.click(`nav a[href="#/sessions"]`)
	p.fill("#search input", "<img")
	p.shows("tbody tr", `^<img src=x onerror=alert\(1\)> <img src=x onerror=alert\(1\)> away[^\n]*$`)
	p.click(`nav a[href="#/retained"]`)
	p.shows("#view", `hall/east/temperature \{"celsius":21.5\}`, `alert\(1\)> <img`, "yard/camera not text", "the 50 oldest")
	harness.ExpectEqual(t, "the images in the view", p.eval(`document.querySelectorAll("#view img").length`), "0")
	p.screenshot("mqtt-retained", 600)
	p.fill("#search input", "hall")
	p.shows("tbody tr", `^hall/east/temperature[^\n]*$`)
	p.fill("#search input", "#/x")
	p.shows("#view", "no MQTT filter")
	p.resize(phoneWidth, 740)
	p.click(`nav a[href="#/sessions"]`)
	p.shows("tbody tr", "archive", "display")
	harness.ExpectEqual(t, "whether the page fits a phone", p.eval(`document.documentElement.scrollWidth <= innerWidth`), "true")
	p.screenshot("mqtt-phone", 900)
	p.choose("tbody tr:first-child", "Delete")
	p.shows("dialog", "session archive.* 201 waiting messages")
	p.choose("dialog", "Delete")
	p.shows("#outcome", "archive was deleted")
	callAs(t, b, "guest", "GET", api.RouteSession.Path("/", "archive"), 404)
}

func TestDeletingTheSessionThatFillsTheDiskEndsTheAlarm(t *testing.T) {
	t.Parallel()
	b := startMQTT(t, "RUNNEL_STORAGE_BUDGET=1MiB")
	leaveSubscribed(t, b, "guest", "forgotten", "#")
	report := func() int {
		response, err := http.Post("http://guest:guest@"+b.HTTPAddr+api.RouteIngest.Path("/", "amq.topic", "t"), "", strings.NewReader(strings.Repeat("x", 50<<10)))
		must(t, err)
		response.Body.Close()
		return response.StatusCode
	}
	eventually(t, "the disk to fill", func() bool { return report() == http.StatusServiceUnavailable })
	sh := b.Shell(t)
	sh.Fails(1, "", "status").Shows(`publishers are blocked`, `most disk\n.*\n forgotten guest 1 \d+ [\d.]+ [KM]iB`)
	sh.Ok("sessions", "delete", "forgotten")
	eventually(t, "the alarm to end", func() bool { return report() == http.StatusOK })
}
