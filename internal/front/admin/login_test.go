package admin

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/internal/front/admin/web"
)

// filled returns a request line for a route, with a name in each place.
func filled(to *web.Route) string {
	return to.Method + " " + to.Path.Path("/", "x", "q", "x", "x")
}

func TestEveryRouteButHealthzAndTheLoginFormNeedsALogin(t *testing.T) {
	r := newRig(t)
	r.addUser("sensor", "")
	var public []string
	for _, to := range routes() {
		if to.Needs&web.Public != 0 {
			public = append(public, to.Method+" "+string(to.Path))
			continue
		}
		if got := r.send(filled(&to), "", anonymous).expect(401).Header().Get("WWW-Authenticate"); !strings.HasPrefix(got, "Basic ") {
			t.Errorf("%s: the challenge is %q", filled(&to), got)
		}
		switch {
		case to.Needs&web.Device != 0:
			r.send(filled(&to), "", as("sensor")).expect(403, "no permission")
		case to.Needs&web.SocketOnly != 0:
			r.send(filled(&to), "").expect(403, "Unix socket")
		default:
			r.send(filled(&to), "", as("sensor")).expect(401, "may only publish")
		}
	}
	if got := strings.Join(public, ", "); got != "GET /healthz, POST /page/session, DELETE /page/session, GET /, GET /page/{file}" {
		t.Errorf("the routes without a login are %s", got)
	}
	r.send("GET /healthz", "", anonymous).expect(200, "ok")
	r.send("GET /api/whoami", "", func(r *http.Request) { r.SetBasicAuth("guest", "wrong") }).expect(401, "wrong name or password")
	r.send("GET /api/whoami", "", onSocket).expect(200, "administrator")
}

func TestGuestIsLetInOnlyOnItsOwnBehalfFromLoopback(t *testing.T) {
	r := newRig(t)
	r.addUser("ops", "administrator")
	from := func(addr string) func(*http.Request) { return func(r *http.Request) { r.RemoteAddr = addr } }
	host := func(name string) func(*http.Request) { return func(r *http.Request) { r.Host = name } }
	for _, local := range []func(*http.Request){
		from("[::1]:1"), from("[::ffff:127.0.0.1]:1"), host("127.0.0.1:15672"), host("[::1]:15672"), host("LOCALHOST."), host(""),
	} {
		r.send("GET /api/whoami", "", local).expect(200, `"guest"`)
	}
	for _, foreign := range []func(*http.Request){
		from("192.0.2.7:1"), from("nonsense"), host("rebound.example:15672"), host("localhost.example"), host("127.0.0.1.example"),
		withHeader("X-Forwarded-For", "192.0.2.7"), withHeader("Forwarded", "for=192.0.2.7"), withHeader("X-Real-IP", "192.0.2.7"),
	} {
		r.send("GET /api/whoami", "", foreign).expect(401, "runnel users add NAME")
		r.send("GET /api/whoami", "", foreign, as("ops")).expect(200, `"ops"`)
	}
}

func TestAnotherSiteCannotActThroughABrowser(t *testing.T) {
	r := newRig(t)
	for _, to := range routes() {
		if to.Needs&web.Public != 0 {
			continue
		}
		r.send(filled(&to), "{}", withHeader("Sec-Fetch-Site", "cross-site"), withHeader("Sec-Fetch-Dest", "image")).expect(403, "another site")
		if to.Method != http.MethodGet {
			// A form's target, another port of this host, and plain HTTP on a LAN, where only Origin is sent.
			r.send(filled(&to), "{}", withHeader("Sec-Fetch-Site", "same-site"), withHeader("Sec-Fetch-Dest", "document")).expect(403, "another site")
			r.send(filled(&to), "{}", withHeader("Origin", "http://localhost:8080")).expect(403, "another site")
			r.send(filled(&to), "{}", withHeader("Origin", "null")).expect(403, "another site")
		}
	}
	r.send("PUT /api/queues/%2F/a", "", withHeader("Sec-Fetch-Site", "same-origin")).expect(201)
	r.send("PUT /api/queues/%2F/b", "", withHeader("Origin", "http://localhost:15672")).expect(201)
	link := r.send("GET /api/queues", "", withHeader("Sec-Fetch-Site", "cross-site"), withHeader("Sec-Fetch-Dest", "document")).expect(200)
	if header := link.Header(); header.Get("Access-Control-Allow-Origin") != "" || header.Get("X-Content-Type-Options") != "nosniff" || header.Get("X-Frame-Options") != "DENY" {
		t.Errorf("the headers are %v", header)
	}
}

func TestMonitoringSeesEverythingButSecretsAndChangesNothing(t *testing.T) {
	r := newRig(t)
	r.addUser("watcher", "monitoring")
	r.send("PUT /api/queues/%2F/x", "").expect(201)
	r.send("GET /api/queues", "", as("watcher")).expect(200, `"name":"x"`)
	r.send("GET /api/queues/%2F/x/messages", "", as("watcher")).expect(403, "read access")
	r.send("PUT /api/permissions/%2F/watcher", `{"configure":".*","write":".*","read":".*"}`).expect(201)
	r.send("GET /api/queues/%2F/x/messages", "", as("watcher")).expect(200)
	for _, to := range routes() {
		if to.Needs&(web.Device|web.Public) != 0 {
			continue // it goes by permissions alone, or by nothing
		}
		path := string(to.Path)
		if to.Method != http.MethodGet || strings.Contains(path, "/users") || strings.Contains(path, "permissions") || strings.Contains(path, "definitions") {
			r.send(filled(&to), "{}", as("watcher")).expect(403)
		}
	}
}

func TestManagementWorksWithinItsPermissions(t *testing.T) {
	r := newRig(t)
	r.addUser("dev", "management")
	r.send("PUT /api/vhosts/own", "").expect(201)
	r.send("PUT /api/permissions/own/dev", `{"configure":"^dev","write":"^(dev|amq.default)","read":"^dev"}`).expect(201)
	for _, queue := range []string{"%2F/secret", "own/other"} {
		r.send("PUT /api/queues/"+queue, `{"type":"stream"}`).expect(201)
		r.send("PUT /api/queues/"+queue+"/bookmarks/b", `{"offset":1}`).expect(200)
	}
	dev := as("dev")
	r.send("PUT /api/queues/own/dev1", "", dev).expect(201)
	r.send("POST /api/exchanges/own/amq.default/publish", `{"routing_key":"dev1","payload":"x"}`, dev).expect(200, "true")
	r.send("POST /api/queues/own/dev1/get", `{"ackmode":"ack_requeue_false"}`, dev).expect(200, `"payload":"x"`)
	r.send("GET /api/queues?columns=name", "", dev).expectJSON(`[{"name":"dev1"},{"name":"other"}]`)
	r.send("GET /api/bookmarks?columns=stream", "", dev).expectJSON(`[{"stream":"other"}]`)
	r.send("GET /api/vhosts?columns=name", "", dev).expectJSON(`[{"name":"own"}]`)
	r.send("GET /api/overview?columns=object_totals.queues", "", dev).expectJSON(`{"object_totals":{"queues":2}}`)
	for _, refused := range []struct{ line, body string }{
		{"GET /api/queues/%2F", ""}, {"GET /api/queues/%2F/secret", ""}, {"GET /api/bindings/%2F", ""}, {"GET /api/queues/missing", ""},
		{"PUT /api/queues/own/new", ""}, {"DELETE /api/queues/own/other", ""}, {"DELETE /api/queues/own/other/contents", ""},
		{"GET /api/queues/own/other/messages", ""}, {"PATCH /api/queues/own/other/retention", `{"max_length":1}`},
		{"PUT /api/queues/own/other/bookmarks/b", `{"offset":1}`}, {"DELETE /api/queues/own/other/bookmarks/b", ""},
		{"PUT /api/exchanges/own/new", `{"type":"topic"}`}, {"POST /api/bindings/own/e/amq.topic/q/dev1", ""},
		{"POST /api/exchanges/own/amq.topic/publish", `{"payload":""}`},
		{"GET /api/users", ""}, {"PUT /api/users/dev", `{"tags":"administrator"}`}, {"GET /api/definitions/own", ""}, {"GET /api/nodes", ""},
	} {
		r.send(refused.line, refused.body, dev).expect(403, "'dev'")
	}
	r.send("POST /api/exchanges/own/amq.default/publish", `{"payload":"","properties":{"user_id":"guest"}}`, dev).expect(400, "user_id")
}

func TestAFollowerShowsItselfAndNamesTheLeader(t *testing.T) {
	r := newRig(t)
	r.backend = Backend{
		Directory: r.broker.Access(), Health: errors.New("<catching up>"),
		Replication: &api.Replication{Role: api.RoleFollower, Leader: "box-a:5680", Epoch: 3},
	}
	for _, to := range routes() {
		if got := r.send(filled(&to), "", onSocket); to.Needs&web.OnFollower == 0 {
			got.expect(503, "box-a:5680")
		}
	}
	r.send("GET /api/status", "").expect(200, `"role":"follower"`, `"epoch":3`, `"followers":[]`, `"healthy":false`)
	r.send("GET /api/health/checks/alarms", "").expect(503, "catching up")
	if got := r.send("GET /healthz", "").expect(503, "<catching up>").Header().Get("Content-Type"); !strings.HasPrefix(got, "text/plain") {
		t.Errorf("/healthz is %s", got)
	}
	r.backend.Directory = nil
	r.send("GET /api/status", "").expect(503, "does not know the users")
	r.send("GET /api/status", "", onSocket).expect(200, `"leader":"box-a:5680"`)
}

func TestPurgingAStreamNeedsConfigureToo(t *testing.T) {
	r := newRig(t)
	r.addUser("dev", "management")
	r.send("PUT /api/queues/%2F/stream", `{"type":"stream"}`).expect(201)
	r.send("PUT /api/queues/%2F/classic", "").expect(201)
	r.send("PUT /api/permissions/%2F/dev", `{"configure":"","write":"","read":".*"}`).expect(201)
	r.send("DELETE /api/queues/%2F/classic/contents", "", as("dev")).expect(204)
	r.send("DELETE /api/queues/%2F/stream/contents", "", as("dev")).expect(403, "configure")
	r.send("PUT /api/permissions/%2F/dev", `{"configure":".*","write":"","read":".*"}`).expect(204)
	r.send("DELETE /api/queues/%2F/stream/contents", "", as("dev")).expect(204)
}

func TestSettingTheSamePasswordReplacesAFastHash(t *testing.T) {
	r := newRig(t)
	r.addUser("ann", "monitoring")
	r.send("GET /api/users/ann", "").expect(200, "rabbit_password_hashing")
	r.send("PUT /api/users/ann", `{"password":"guest"}`).expect(204)
	slow := decoded[api.User](r.send("GET /api/users/ann", "").expect(200, "pbkdf2"))
	r.send("PUT /api/users/ann", `{"password":"guest"}`).expect(204)
	r.send("GET /api/users/ann", "").expect(200, slow.PasswordHash)
}
