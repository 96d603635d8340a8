package admin

import (
	"fmt"
	"net/url"
	"slices"
	"testing"

	"runnel/internal/api"
	"runnel/internal/config"
	"runnel/internal/front/admin/convert"
	"runnel/test/support/testenv"
)

func (r *rig) publishTo(queue, fields string) {
	r.Helper()
	r.send("POST /api/exchanges/%2F/amq.default/publish", `{"routing_key":"`+queue+`",`+fields+"}").expectJSON(`{"routed":true}`)
}

func TestGetReturnsWhatWasPublished(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/dead", "").expect(201)
	r.send("PUT /api/queues/%2F/q", `{"arguments":{"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead"}}`).expect(201)
	const properties = `{"content_type":"text/plain","headers":{"big":9007199254740993,"deep":{"list":[1.5,null,true,"x"]}},"delivery_mode":2,"expiration":"600000","timestamp":1700000000}`
	r.publishTo("q", `"payload":"né","properties":`+properties)
	r.publishTo("q", `"payload":"/wA=","payload_encoding":"base64","properties":[]`)
	r.send("POST /api/exchanges/%2F/amq.topic/publish", `{"payload":""}`).expectJSON(`{"routed":false}`)

	get := func(fields string) answer { return r.send("POST /api/queues/%2F/q/get", "{"+fields+"}") }
	get(`"count":"99999","ackmode":"ack_requeue_true"`).expectJSON(
		`[{"exchange":"","routing_key":"q","redelivered":false,"properties":` + properties + `,"message_count":1,"payload_bytes":3,"payload":"né","payload_encoding":"string"},` +
			`{"exchange":"","routing_key":"q","redelivered":false,"properties":{},"message_count":0,"payload_bytes":2,"payload":"/wA=","payload_encoding":"base64"}]`)
	get(`"ackmode":"reject_requeue_true","encoding":"base64"`).expect(200, `"redelivered":true`, `"payload":"bsOp"`)
	get(`"ackmode":"ack_requeue_false","truncate":2`).expect(200, `"message_count":1,"payload_bytes":3,"payload":"n","payload_encoding":"string","truncated":true`)
	get(`"ackmode":"reject_requeue_false"`).expect(200, `"payload":"/wA="`)
	get(`"ackmode":"ack_requeue_false"`).expectJSON("[]")
	testenv.Eventually(t, "the dead letter", func() bool { return r.broker.Totals().DeadLetters == 0 })
	r.send("GET /api/queues/%2F/dead?columns=messages", "").expectJSON(`{"messages":1}`)
}

func TestPublishIsRefusedWhileTheDiskIsLow(t *testing.T) {
	r := newRig(t, func(c *config.Config) { c.Storage.Budget = 64 << 10 })
	r.send("PUT /api/queues/%2F/q", `{"durable":true}`).expect(201)
	r.publishTo("q", fmt.Sprintf(`"payload":"%070000d"`, 0))
	r.send("POST /api/exchanges/%2F/amq.default/publish", `{"routing_key":"q","payload":""}`).expect(503, "storage.budget")
	if status := decoded[api.Status](r.send("GET /api/status", "")); len(status.Alarms) != 1 || status.Disk.BudgetBytes != 64<<10 || status.Totals.Messages != 1 {
		t.Errorf("the status is %+v", status)
	}
	r.send("DELETE /api/queues/%2F/q", "").expect(204)
	r.send("GET /api/status", "").expect(200, `"alarms":[]`)
}

func TestBrowsingByOffsetTimeAndFilter(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/s", `{"type":"stream"}`).expect(201)
	for n, label := range []string{"a", "b", "a,b", "", "c"} {
		headers := fmt.Sprintf(`"n":%d`, n+1)
		if label != "" {
			headers += `,"x-stream-filter-value":"` + label + `"`
		}
		r.publishTo("s", `"payload":"x","properties":{"headers":{`+headers+"}}")
	}
	for query, want := range map[string][]int64{
		"":                                     {1, 2, 3, 4, 5},
		"offset=2&count=2":                     {2, 3},
		"offset=-2":                            {4, 5},
		"offset=next":                          {},
		"offset=1h":                            {1, 2, 3, 4, 5},
		"time=2001-01-01T00:00:00+01:00":       {1, 2, 3, 4, 5},
		"time=2999-01-01T00:00:00Z":            {},
		"filter=a,c":                           {1, 3, 5},
		"filter=a,b&match=all":                 {3},
		"filter=c&unfiltered=true":             {4, 5},
		"filter=" + url.QueryEscape(`{"n":2}`): {2},
	} {
		page := decoded[api.Messages](r.send("GET /api/queues/%2F/s/messages?"+query, ""))
		if got := convert.Map(page.Messages, func(m *api.Message) int64 { return m.Offset }); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", query, got, want)
		}
	}
	r.send("GET /api/queues/%2F/s/messages?count=2", "").expect(200, `"next_offset":3,"end":false`)
}

func TestRetentionAndBookmarksAreChangedInPlace(t *testing.T) {
	r := newRig(t)
	const stream = "/api/queues/%2F/s"
	r.send("PUT "+stream, `{"type":"stream","arguments":{"x-max-age":"48h","x-max-length":100}}`).expect(201)
	declared := r.send("GET /api/definitions", "").Body.String()
	for range 3 {
		r.publishTo("s", `"payload":""`)
	}
	r.send("PATCH "+stream+"/retention", `{"max_length":null,"max_length_bytes":5000000000,"retain_for":"billing"}`).
		expectJSON(`{"max_age":"2D","max_length":null,"max_length_bytes":5000000000,"retain_for":["billing"]}`)
	r.send("GET /api/definitions", "").expect(200, `"x-max-length-bytes":5000000000`)
	// A definitions_file that is loaded again must not undo the operator's change.
	r.send("POST /api/definitions", declared).expect(200, `"unsupported":[]`)
	r.send("GET "+stream+"/retention", "").expect(200, `"max_length":null`)

	r.send("GET "+stream+"/bookmarks/billing", "").expect(200, `"lag":3`, `"retained":true`, "no consumer has used it yet")
	r.send("PUT "+stream+"/bookmarks/billing", `{"offset":-1}`).expect(200, `"offset":3,"lag":1`, `"state":"absent"`)
	r.send("PUT "+stream+"/bookmarks/forward:up", `{"time":"2001-01-01T00:00:00Z"}`).expect(200, `"offset":1,"lag":3`)
	r.backend.Uplinks = []api.Uplink{{Name: "up", VHost: "/", Queue: "s", State: "down", LastError: "connection refused"}}
	r.send("GET /api/bookmarks", "").expect(200, "its uplink is down: connection refused")
	r.send("DELETE "+stream+"/bookmarks/forward:up", "").expect(204)
	r.send("GET "+stream+"/bookmarks/forward:up", "").expect(404)
}
