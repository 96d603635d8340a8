package admin

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker/schema"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

func TestAnyNameWorksInEveryPlace(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"a/b", "//", ".", "..", "%2F", "a b+c", "?#&;", "mätare 🌡", "<b>\"'", "~", "a:b", "contents", strings.Repeat("é", 127)} {
		r.send("PUT "+api.RouteVHost.Path(name), "").expect(201)
		r.send("GET "+api.RouteAliveness.Path(name), "").expectJSON(`{"status":"ok"}`)
		r.send("PUT "+api.RouteQueue.Path(name, name), `{"type":"stream"}`).expect(201)
		r.send("PUT "+api.RouteExchange.Path(name, name), `{"type":"direct"}`).expect(201)
		between := api.RouteBindingsBetween.Path(name, name, "q", name)
		location := r.send("POST "+between, `{"routing_key":`+string(convert.MustMarshal(name))+"}").expect(201).Header().Get("Location")
		r.send("POST "+api.RoutePublish.Path(name, name), `{"payload":"","routing_key":`+string(convert.MustMarshal(name))+"}").expectJSON(`{"routed":true}`)
		bookmark := decoded[api.Bookmark](r.send("PUT "+api.RouteBookmark.Path(name, name, name), `{"offset":"first"}`))
		if bookmark.VHost != name || bookmark.Stream != name || bookmark.Name != name || bookmark.Lag != 1 {
			t.Errorf("%q: the bookmark is %+v", name, bookmark)
		}
		binding := decoded[[]api.Binding](r.send("GET "+between, ""))[0]
		if key, _ := url.PathUnescape(location[strings.Index(location, "/")+1:]); key != binding.PropertiesKey {
			t.Errorf("%q: Location is %q, and the key %q", name, location, binding.PropertiesKey)
		}
		r.send("DELETE "+api.RouteBinding.Path(name, name, "q", name, binding.PropertiesKey), "").expect(204)
		r.send("GET "+between, "").expectJSON("[]")
		r.send("DELETE "+api.RouteQueue.Path(name, name), "").expect(204)
		r.send("DELETE "+api.RouteVHost.Path(name), "").expect(204)
	}
	// curl sends these bytes as they are, beside the escaped slash.
	r.send("PUT /api/queues/%2F/mätare[1]", "").expect(201)
	r.send("GET /api/queues/%2f/?columns=name", "").expectJSON(`[{"name":"mätare[1]"}]`)
}

func TestBadRequestsNameTheirCauseAndChangeNothing(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/q", "").expect(201)
	r.send("PUT /api/queues/%2F/s", `{"type":"stream"}`).expect(201)
	const publish = "POST /api/exchanges/%2F/amq.default/publish"
	r.send(publish, `{"routing_key":"q","payload":"x"}`).expect(200)
	before := r.send("GET /api/definitions", "").Body.String()
	for _, c := range []struct {
		line, body string
		status     int
		cause      string
	}{
		{"GET /api/queues///q", "", 404, "%2F"},
		{"GET /api/queues/nowhere", "", 404, `no vhost "nowhere"`},
		{"GET /api/aliveness-test/nowhere", "", 404, "no vhost"},
		{"DELETE /api/connections//", "", 404, "no route"},
		{"DELETE /api/queues", "", 405, "takes GET"},
		{"DELETE /api/queues/%2F/none", "", 404, "no queue"},
		{"DELETE /api/queues/%2F/q?if-empty=true", "", 400, "not empty"},
		{"DELETE /api/queues/%2F/q?if-empty=yes", "", 400, "true or false"},
		{"DELETE /api/queues/%2F/q?if-empty=true;x", "", 400, "malformed"},
		{"PUT /api/queues/%2F/q", `{"durable":true}`, 400, "inequivalent arg 'durable'"},
		{"PUT /api/queues/%2F/n", "{\n \"durable\": tru}", 400, "line 2, column 16"},
		{"PUT /api/queues/%2F/n", `{"durable":"yes"}`, 400, "durable must be true or false, not a string"},
		{"PUT /api/queues/%2F/n", `[1]`, 400, "must be an object, not a list"},
		{"PUT /api/queues/%2F/n", `{"arguments":[1]}`, 400, "arguments must be an object"},
		{"PUT /api/queues/%2F/n", `{} {}`, 400, "not valid JSON"},
		{"PUT /api/queues/%2F/n", "{\"x\":\"\xe4\"}", 400, "not UTF-8"},
		{"PUT /api/queues/%2F/n", `{"exclusive":true}`, 400, "exclusive"},
		{"PUT /api/queues/%2F/n", `{"arguments":{"x-max-length":99999999999999999999}}`, 400, "64 bits"},
		{"PUT /api/queues/%2F/n", `{"arguments":{"a":` + strings.Repeat("[", 40) + strings.Repeat("]", 40) + "}}", 400, "nested"},
		{"PUT /api/queues/%2F/n", `{"arguments":{"` + strings.Repeat("k", 256) + `":1}}`, 400, "256 bytes"},
		{"PUT /api/queues/%2F/n", `{"type":"stream","arguments":{"x-max-age":"1 week"}}`, 400, "x-max-age"},
		{"PUT /api/queues/%2F/" + strings.Repeat("n", 256), "", 400, "256 bytes"},
		{"PUT /api/queues/%2F/%FF", "", 400, "not UTF-8"},
		{"PUT /api/exchanges/%2F/x", "{}", 400, "type must be given"},
		{"DELETE /api/exchanges/%2F/amq.topic", "", 403, "system exchange"},
		{"POST /api/bindings/%2F/e/amq.topic/z/q", "", 404, "leads to q"},
		{"POST /api/bindings/%2F/e/amq.topic/q/q", `{"routing_key":"` + strings.Repeat("k", 256) + `"}`, 400, "routing key"},
		{"DELETE /api/bindings/%2F/e/amq.topic/q/q/~", "", 404, "no binding"},
		{publish, `{"routing_key":"q"}`, 400, "payload must be given"},
		{publish, `{"routing_key":"q","payload":"!","payload_encoding":"base64"}`, 400, "base64"},
		{publish, `{"routing_key":"q","payload":"","properties":{"priority":256}}`, 400, "priority must be a whole number from 0 to 255"},
		{publish, `{"routing_key":"q","payload":"","properties":{"expiration":"soon"}}`, 400, "expiration"},
		{publish, `{"routing_key":"q","payload":"","properties":{"type":"` + strings.Repeat("t", 256) + `"}}`, 400, "256 bytes"},
		{"POST /api/queues/%2F/q/get", `{"count":1}`, 400, "ackmode"},
		{"POST /api/queues/%2F/q/get", `{"count":-1,"ackmode":"ack_requeue_false"}`, 400, "count"},
		{"POST /api/queues/%2F/s/get", `{"ackmode":"ack_requeue_false"}`, 400, "/api/queues/%2F/s/messages"},
		{"GET /api/queues/%2F/s/messages?time=yesterday", "", 400, "time is"},
		{"GET /api/queues/%2F/s/messages?filter=%7B", "", 400, "filter: line 1"},
		{"GET /api/queues/%2F/s/messages?count=1001", "", 400, "1 to 1000"},
		{"PATCH /api/queues/%2F/s/retention", `{"max_age":"1D","max_size":5}`, 400, "max_size"},
		{"PATCH /api/queues/%2F/q/retention", `{"max_length":5}`, 400, "not a stream"},
		{"PUT /api/queues/%2F/s/bookmarks/b", `{}`, 400, "no offset"},
		{"PUT /api/vhosts/v", `{"default_queue_type":"lazy"}`, 400, "default_queue_type"},
		{"PUT /api/users/u", `{"password":"a","password_hash":"b"}`, 400, "not both"},
		{"PUT /api/users/guest?if-absent", `{"tags":""}`, 409, "exists already"},
		{"PUT /api/users/u?if-exists", `{"tags":""}`, 404, "no user"},
		{"PUT /api/permissions/%2F/guest", `{"read":".*"}`, 400, "must all be given"},
		{"PUT /api/permissions/%2F/guest", `{"read":"(","write":"","configure":""}`, 400, "read pattern"},
		{"GET /api/queues?page=2", "", 400, "only 1 pages"},
		{"GET /api/queues?name=(&use_regex=true", "", 400, "regular expression"},
	} {
		r.send(c.line, c.body).expect(c.status, c.cause)
	}
	if after := r.send("GET /api/definitions", "").Body.String(); after != before {
		t.Errorf("the definitions changed to %s", after)
	}
	r.send("GET /api/queues?columns=messages", "").expectJSON(`[{"messages":1},{"messages":0}]`)
}

func TestBodiesAreBounded(t *testing.T) {
	r := newRig(t)
	padded := func(size int) string { return "{}" + strings.Repeat(" ", size-2) }
	for _, length := range []func(*http.Request){func(*http.Request) {}, unknownLength} {
		r.send("PUT /api/vhosts/%2F", padded(web.MaxBodyBytes), length).expect(204)
		r.send("PUT /api/vhosts/%2F", padded(web.MaxBodyBytes+1), length).expect(413, "128")
		r.send("POST /api/exchanges/%2F/amq.topic/publish", padded(32<<20+1), length).expect(413, "32")
	}
	// Only two large requests run at once, so the third shows that each gives up its turn.
	for range 3 {
		r.send("POST /api/exchanges/%2F/amq.topic/publish", padded(web.MaxBodyBytes+1)).expect(400, "payload must be given")
	}
}

func TestListsAreFilteredSortedAndPaged(t *testing.T) {
	r := newRig(t)
	for i, name := range []string{"Beta", "alpha", "gamma", "alphabet"} {
		r.send("PUT /api/queues/%2F/"+name, "").expect(201)
		for range i * 4 {
			r.send("POST /api/exchanges/%2F//publish", `{"payload":"","routing_key":"`+name+`"}`).expect(200)
		}
	}
	for query, want := range map[string]string{
		"name=BET":                        `[{"name":"Beta"},{"name":"alphabet"}]`,
		"name=a$&use_regex=true":          `[{"name":"Beta"},{"name":"alpha"},{"name":"gamma"}]`,
		"sort=messages&sort_reverse=true": `[{"name":"alphabet"},{"name":"gamma"},{"name":"alpha"},{"name":"Beta"}]`,
		"page=2&page_size=3":              `{"items":[{"name":"gamma"}],"page":2,"page_count":2,"page_size":3,"item_count":1,"filtered_count":4,"total_count":4}`,
		"page=1&name=none":                `{"items":[],"page":1,"page_count":0,"page_size":100,"item_count":0,"filtered_count":0,"total_count":4}`,
	} {
		r.send("GET /api/queues?columns=name&"+query, "").expectJSON(want)
	}
	r.send("GET /api/queues/%2F/gamma?columns=message_stats.publish,name.x,nothing", "").expectJSON(`{"message_stats":{"publish":8}}`)
}

func TestABindingIsTheSameWhateverTheWidthOfItsNumbers(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/q", "").expect(201)
	v, _ := r.broker.VHost("/")
	r.must(v.NewSession().Bind(&schema.Binding{Source: "amq.headers", Destination: "q", Arguments: amqp.Table(nil).With("n", amqp.Int32(1))}))
	const between = "/api/bindings/%2F/e/amq.headers/q/q"
	r.send("POST "+between, `{"arguments":{"n":1.0}}`).expect(201)
	r.send("POST /api/definitions", r.send("GET /api/definitions", "").Body.String()).expect(200, `"bindings":{"created":0,"updated":0,"unchanged":1`)
	bindings := decoded[[]api.Binding](r.send("GET "+between, ""))
	if len(bindings) != 1 {
		t.Fatalf("there are %d bindings", len(bindings))
	}
	r.send("DELETE "+between+"/"+bindings[0].PropertiesKey, "").expect(204)
	r.send("GET "+between, "").expectJSON("[]")
}

func TestChangingAUserKeepsWhatIsLeftOut(t *testing.T) {
	r := newRig(t)
	login := func(r *http.Request) { r.SetBasicAuth("ölf", "p:ä ss") }
	r.send("PUT /api/users/%C3%B6lf", `{"password":"p:ä ss","tags":"monitoring, impersonator"}`).expect(201)
	r.send("GET /api/whoami", "", login).expectJSON(`{"name":"ölf","tags":["monitoring","impersonator"]}`)
	r.send("PUT /api/users/%C3%B6lf", `{"tags":["administrator"]}`).expect(204)
	r.send("GET /api/users/%C3%B6lf", "", login).expect(200, "pbkdf2")
	r.send("GET /api/definitions", "").expect(200, `RabbitMQ cannot check this hash`)
	r.send("PUT /api/users/%C3%B6lf", `{"password_hash":""}`).expect(204)
	r.send("GET /api/whoami", "", login).expect(401)
	r.send("GET /api/users/%C3%B6lf?columns=tags", "").expectJSON(`{"tags":["administrator"]}`)
}
