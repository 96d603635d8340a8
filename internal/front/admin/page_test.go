package admin

import (
	"net/http"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/internal/front/admin/page"
)

func TestThePageNeedsALoginAndServesOnlyItsOwnFiles(t *testing.T) {
	r := newRig(t)
	for _, path := range []string{"/", "/page/main.js", "/page/snapshot", "/page/messages"} {
		r.send("GET "+path, "", func(r *http.Request) { r.Header.Del("Authorization") }).expect(401)
	}
	for _, path := range []string{"/page/missing.js", "/page/..%2Fpage.go", "/page/%2E%2E", "/page/%2E"} {
		r.send("GET "+path, "").expect(404)
	}
	for _, route := range page.Routes {
		if route.Method != http.MethodGet {
			t.Errorf("%s %s lets the page change something", route.Method, route.Path)
		}
	}
}

func TestThePageShowsATenantOnlyItsOwn(t *testing.T) {
	r := newBusyRig(t)
	r.addUser("tenant", "management")
	r.send("PUT /api/vhosts/own", "").expect(201)
	r.send("PUT /api/permissions/own/tenant", `{"configure":"","write":"","read":"^mine$"}`).expect(201)
	r.send("PUT /api/queues/own/mine", `{"type":"stream"}`).expect(201)
	r.send("PUT /api/queues/own/unreadable", `{"type":"stream"}`).expect(201)
	for _, view := range []string{"overview", "streams", "queues", "connections", "queue&vhost=%2F&queue=meter", "queue&queue=meter"} {
		text := r.send("GET /page/snapshot?view="+view, "", as("tenant")).expect(200).Body.String()
		for _, secret := range []string{"meter", "jobs", "archive", "centre"} {
			if strings.Contains(text, secret) {
				t.Errorf("the view %s shows %q: %s", view, secret, text)
			}
		}
	}
	r.send("GET /page/snapshot", "", as("tenant")).expect(200, `"mine"`)
	r.send("GET /page/messages?vhost=own&queue=mine", "", as("tenant")).expect(200)
	r.send("GET /page/messages?vhost=own&queue=unreadable", "", as("tenant")).expect(403)
	r.send("GET /page/messages?vhost=%2F&queue=meter", "", as("tenant")).expect(403)
}

func TestAPagePastTheEndIsTheLast(t *testing.T) {
	r := newRig(t)
	r.declareQueues(51) // one more than a page
	queues := decoded[struct{ Queues api.Page[api.Queue] }](r.send("GET /page/snapshot?view=queues&page=2147483647", "")).Queues
	if queues.Page != 2 || len(queues.Items) != 1 || queues.Items[0].Name != "q00050" {
		t.Errorf("got %+v", queues)
	}
	r.send("GET /page/snapshot?view=queues&page=0", "").expect(400, "page")
}
