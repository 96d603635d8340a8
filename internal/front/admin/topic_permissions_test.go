package admin

import (
	"fmt"
	"strings"
	"testing"

	"runnel/internal/broker/access"
)

const allRights = `{"configure":".*","write":".*","read":".*"}`

func (r *rig) publishAs(user, key, more string) answer {
	return r.send("POST /api/exchanges/%2F/amq.topic/publish", `{"payload":"","routing_key":"`+key+`"`+more+"}", as(user))
}

func TestTopicPermissionsOverHTTP(t *testing.T) {
	const path, body = "/api/topic-permissions/v/ann", `{"exchange":"x","write":"^a","read":""}`
	const listed = `[{"user":"ann","vhost":"v","exchange":"x","write":"^a","read":""}]`
	r := newRig(t)
	r.send("PUT "+path, body).expect(404, "no user")
	r.addUser("ann", "management")
	r.send("PUT "+path, body).expect(404, "no vhost")
	r.send("PUT /api/vhosts/v", "").expect(201)
	r.send("PUT "+path, body, as("ann")).expect(403)
	r.send("PUT "+path, `{"exchange":"x","write":""}`).expect(400, "must all be given")
	r.send("PUT "+path, `{"exchange":"x","write":"","read":"({username}"}`).expect(400, `read pattern "({username}"`)
	r.send("PUT "+path, `{"exchange":"`+strings.Repeat("x", 256)+`","write":"","read":""}`).expect(400, "255")
	r.send("PUT "+path+"/y", body).expect(400, "the path names")
	r.send("GET "+path, "").expect(404)
	r.send("PUT "+path, body).expect(201)
	r.send("PUT "+path, body).expect(204)
	r.cutPower(0)
	for _, route := range []string{"/api/topic-permissions", "/api/users/ann/topic-permissions", "/api/vhosts/v/topic-permissions", path, path + "/x"} {
		r.send("GET "+route, "").expectJSON(listed)
	}
	r.send("GET /api/users/guest/topic-permissions", "").expectJSON("[]")
	r.send("GET /api/vhosts/%2F/topic-permissions", "").expectJSON("[]")

	r.send("PUT "+path+"/y", `{"write":"","read":""}`).expect(201)
	r.send("DELETE "+path+"/y", "").expect(204)
	r.send("DELETE "+path+"/y", "").expect(404)
	r.send("PUT /api/permissions/v/ann", allRights).expect(201)
	r.send("DELETE /api/permissions/v/ann", "").expect(204)
	r.send("GET "+path, "").expectJSON(listed)
	for _, deleted := range []string{path, "/api/vhosts/v", "/api/users/ann"} {
		r.send("DELETE "+deleted, "").expect(204)
		r.send("GET /api/topic-permissions", "").expectJSON("[]")
		r.send("PUT /api/vhosts/v", "")
		r.send("PUT /api/users/ann", "")
		r.send("PUT "+path, body).expect(201)
	}
}

func TestImportedTopicPermissionsAreEnforced(t *testing.T) {
	const listed = `"topic_permissions":[{"user":"a.n","vhost":"/","exchange":"amq.topic","write":"^{username}$","read":"^news"}]`
	r := newRig(t)
	r.addUser("a.n", "management")
	r.send("PUT /api/topic-permissions/%2F/guest/amq.topic", `{"write":"^a","read":""}`).expect(201)
	r.publishAs("guest", "b", "").expect(403, "topic 'b'") // an administrator too
	r.send("DELETE /api/topic-permissions/%2F/guest", "").expect(204)
	r.send("PUT /api/permissions/%2F/a.n", allRights).expect(201)
	r.send("PUT /api/queues/%2F/q", `{"durable":true}`).expect(201)
	r.importFile("?strict", "{"+listed+"}").expect(200, `"topic_permissions":{"created":1`)
	for range 2 {
		r.publishAs("a.n", "a.n", "").expect(200)
		r.publishAs("a.n", "ann", "").expect(403, "write access to topic 'ann'")
		r.send("POST /api/bindings/%2F/e/amq.topic/q/q", `{"routing_key":"news.#"}`, as("a.n")).expect(201)
		r.send("POST /api/bindings/%2F/e/amq.topic/q/q", `{"routing_key":"#"}`, as("a.n")).expect(403, "read access to topic '#'")
		r.send("GET /api/definitions", "").expect(200, listed)
		r.cutPower(0)
	}
	r.importFile("", "{"+strings.Replace(listed, "{username}", "ann", 1)+"}").expect(200, `"topic_permissions":{"created":0,"updated":1`)
	r.publishAs("a.n", "ann", "").expect(200)
}

func TestFaultyTopicPermissionsRefuseTheFile(t *testing.T) {
	r := newRig(t)
	entry := func(exchange any, write string) string {
		return fmt.Sprintf(`{"user":"guest","vhost":"/","exchange":"%v","write":"%s","read":""}`, exchange, write)
	}
	var most []string
	for i := range access.MaxTopicPermissions {
		most = append(most, entry(i, ""))
	}
	r.importFile("", `{"topic_permissions":[`+strings.Join(most, ",")+"]}").expect(200)
	r.send("PUT /api/topic-permissions/%2F/guest", entry("x", "")).expect(400, "at most 256")
	for entries, cause := range map[string]string{
		entry("x", ""):                      "at most 256",
		entry(1, "(?=a)"):                   "look-around",
		entry(1, "a") + "," + entry(1, "b"): "listed twice",
		`{"user":"guest","vhost":"/","write":"","read":""}`:              "must all be given",
		`{"user":"ann","vhost":"/","exchange":"x","write":"","read":""}`: "no user",
	} {
		r.importFile("", `{"topic_permissions":[`+entries+"]}").expect(400, cause)
	}
}

func TestAnImpersonatorPublishesOverHTTPWithAnothersUserID(t *testing.T) {
	r := newRig(t)
	for user, status := range map[string]int{"management": 400, "management,impersonator": 200} {
		r.addUser(user, user)
		r.send("PUT /api/permissions/%2F/"+user, allRights).expect(201)
		r.publishAs(user, "k", `,"properties":{"user_id":"guest"}`).expect(status)
	}
}

func TestImportedQueuesAndExchangesAreDurableUnlessTheFileSaysNot(t *testing.T) {
	r := newRig(t)
	r.importFile("", `{"queues":[{"name":"q","vhost":"/"},{"name":"r","vhost":"/","durable":null},{"name":"t","vhost":"/","durable":false}],
		"exchanges":[{"name":"x","vhost":"/","type":"fanout"},{"name":"t","vhost":"/","type":"fanout","durable":false}],
		"bindings":[{"vhost":"/","source":"x","destination":"q","destination_type":"queue"}]}`).expect(200)
	r.publishTo("q", `"payload":"","properties":{"delivery_mode":2}`)
	r.cutPower(0)
	r.send("POST /api/exchanges/%2F/x/publish", `{"payload":""}`).expectJSON(`{"routed":true}`)
	r.send("GET /api/queues?columns=name,messages", "").expectJSON(`[{"messages":2,"name":"q"},{"messages":0,"name":"r"}]`)
	r.send("GET /api/exchanges/%2F/t", "").expect(404)
}
