package admin

import (
	"fmt"
	"strings"
	"testing"

	"runnel/internal/api"
)

func TestThePageServesOnlyItsOwnFilesWithoutALogin(t *testing.T) {
	r := newRig(t)
	r.send("GET /", "", anonymous).expect(200, `id="login"`)
	r.send("GET /page/main.js", "", anonymous).expect(200)
	for _, path := range []string{"/page/missing.js", "/page/..%2Fpage.go", "/page/%2E%2E", "/page/%2E"} {
		r.send("GET "+path, "").expect(404)
	}
}

func TestThePageShowsATenantOnlyItsOwn(t *testing.T) {
	r := newBusyRig(t)
	r.addUser("tenant", "management")
	r.send("PUT /api/vhosts/own", "").expect(201)
	r.send("PUT /api/permissions/own/tenant", `{"configure":"","write":"","read":"^mine$"}`).expect(201)
	r.send("POST /api/bindings/%2F/e/amq.topic/q/meter", "").expect(201)
	r.send("PUT /api/exchanges/%2F/meters", `{"type":"topic"}`).expect(201)
	r.send("PUT /api/policies/%2F/meters", `{"pattern":"^none$","definition":{"max-length":1}}`).expect(201)
	r.send("PUT /api/queues/own/mine", `{"type":"stream"}`).expect(201)
	r.send("PUT /api/queues/own/unreadable", `{"type":"stream"}`).expect(201)
	for _, view := range []string{"overview", "streams", "queues", "connections", "queue&vhost=%2F&queue=meter", "queue&queue=meter",
		"exchanges", "policies", "exchange&vhost=%2F&exchange=amq.topic", "exchange&exchange=amq.topic", "queues&name=e"} {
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

// shown is the part of a snapshot that these tests read.
type shown struct {
	Streams, Queues api.Page[shownQueue]
	Queue           shownQueue
	Exchange        struct{ May map[string]bool }
	Bindings        api.Page[struct {
		ID  string
		May map[string]bool
	}]
	CreateIn []string `json:"create_in"`
}

type shownQueue struct {
	api.Queue
	May     map[string]bool
	Readers []struct {
		Name        string
		Lag, Missed int64
	}
}

func (r *rig) publishLines(queue string, count int) {
	r.Helper()
	r.send("POST /api/publish/%2F/amq.default/"+queue+"?lines", strings.Repeat("1\n", count)).expect(200)
}

func TestThePageListsTheWorstReaderFirst(t *testing.T) {
	r := newRig(t)
	for name, lags := range map[string][]int{"a": {1100}, "b": {1100, 1100, 1100, 1100, 1100, 1101, 9900}} {
		r.send("PUT /api/queues/%2F/"+name, `{"type":"stream"}`).expect(201)
		r.publishLines(name, 9900)
		for i, lag := range lags {
			r.send(fmt.Sprintf("PUT /api/queues/%%2F/%s/bookmarks/reader-%d", name, i), fmt.Sprintf(`{"offset":%d}`, -lag)).expect(200)
		}
	}
	first := decoded[shown](r.send("GET /page/snapshot", "")).Streams.Items[0]
	if got := fmt.Sprint(first.Name, first.Readers[:3]); got != "b[{reader-6 9900 0} {reader-5 1101 0} {reader-0 1100 0}]" {
		t.Errorf("first come %s", got)
	}
}

func TestWhatAnOvertakenReaderMissedOutlastsARestart(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/s", `{"type":"stream","arguments":{"x-max-length":10,"x-stream-max-segment-size-bytes":1024}}`).expect(201)
	r.publishLines("s", 5)
	r.send("PUT /api/queues/%2F/s/bookmarks/away", `{"offset":4}`).expect(200, `"missed":0`)
	published := int64(5)
	for range 3 {
		for range 10 {
			r.publishLines("s", 200)
			published += 200
		}
		r.broker.Close()
		r.open()
		q := decoded[shown](r.send("GET /page/snapshot?view=queue&vhost=%2F&queue=s", "")).Queue
		if want := published - 3 - q.Messages; want < 1000 || q.Readers[0].Missed != want || q.Stream.DroppedUnread != want {
			t.Fatalf("the reader has missed %d, and %d were dropped unread; want %d", q.Readers[0].Missed, q.Stream.DroppedUnread, want)
		}
	}
	r.send("PUT /api/queues/%2F/s/bookmarks/away", `{"offset":"first"}`).expect(200, `"missed":0`)
	r.send("GET /metrics", "").expect(200, "\nrunnel_dropped_unread_total 0\n") // or each restart would raise its alert again
}

func TestThePageOffersExactlyWhatItsRoutesAllow(t *testing.T) {
	const queue, exchange = "vhost=%2F&queue=q", "vhost=%2F&exchange=x"
	r := newRig(t)
	for _, role := range []string{"administrator", "management", "policymaker", "monitoring"} {
		r.addUser(role, role)
		for rights := range 16 {
			pattern := func(bit int) string { return []string{"", ".*"}[rights>>bit&1] }
			r.send("PUT /api/permissions/%2F/"+role, fmt.Sprintf(`{"configure":%q,"write":%q,"read":%q}`, pattern(0), pattern(1), pattern(2)))
			queueType := []string{"classic", "stream"}[rights>>3]
			r.send("PUT /api/queues/%2F/q", `{"type":"`+queueType+`"}`).expect(201)
			r.send("PUT /api/exchanges/%2F/x", `{"type":"topic"}`).expect(201)
			r.send("POST /api/bindings/%2F/e/x/q/q", `{"routing_key":"a/b ~"}`).expect(201)

			view := func(query string) shown {
				return decoded[shown](r.send("GET /page/snapshot?view="+query, "", as(role)))
			}
			q, x := view("queue&"+queue), view("exchange&"+exchange)
			binding := x.Bindings.Items[0]
			for _, action := range []struct {
				offered    bool
				line, body string
			}{
				{len(view("queues").CreateIn) > 0, "PUT /page/queue?vhost=%2F&queue=new", ""},
				{len(view("policies").CreateIn) > 0, "PUT /page/policy?vhost=%2F&name=p", `{"pattern":"^none$","definition":{"max-length":1}}`},
				{q.Queue.May["browse"], "GET /page/messages?" + queue, ""},
				{q.Queue.May["publish"], "POST /page/publish?vhost=%2F&exchange=amq.default", `{"routing_key":"q","payload":""}`},
				{q.Queue.May["retention"], "PATCH /page/retention?" + queue, `{"max_length":5}`},
				{q.Queue.May["bookmarks"], "PUT /page/bookmark?bookmark=b&" + queue, `{"offset":1}`},
				{q.Queue.May["pause"], "PUT /page/pause?" + queue, ""},
				{q.Queue.May["purge"], "DELETE /page/contents?" + queue, ""},
				{x.Exchange.May["publish"], "POST /page/publish?" + exchange, `{"payload":""}`},
				{q.Queue.May["bind"] && x.Exchange.May["bind"], "POST /page/bindings?kind=q&destination=q&" + exchange, ""},
				{binding.May["unbind"], "DELETE /page/binding?" + binding.ID, ""},
				{x.Exchange.May["delete"], "DELETE /page/exchange?" + exchange, ""},
				{q.Queue.May["delete"], "DELETE /page/queue?" + queue, ""},
			} {
				if got := r.send(action.line, action.body, as(role)); action.offered != (got.Code < 300) {
					t.Errorf("%s with the rights %03b and a %s: %s is offered: %v, and gets %d %s", role, rights&7, queueType, action.line, action.offered, got.Code, got.Body)
				}
			}
			r.send("DELETE /api/queues/%2F/q", "")
			r.send("DELETE /api/exchanges/%2F/x", "")
		}
	}
}

func TestAnActionWithoutANameDoesNotMeanAll(t *testing.T) {
	r := newRig(t)
	r.send("DELETE /page/connection", "").expect(400, "connection must be given")
	r.send("DELETE /page/queue?queue=q", "").expect(400, "vhost must be given")
}
