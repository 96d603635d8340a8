package admin

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"runnel/internal/api"
	"runnel/internal/broker/schema"
	"runnel/test/support/memfs"
)

// apply checks that a dry run changes nothing and says the same, and returns the changes.
func (r *rig) apply(query, file string, unapplied int) string {
	r.Helper()
	before := r.export()
	rehearsed := decoded[api.ImportReport](r.importFile("?apply&dry-run"+query, file))
	if r.export() != before {
		r.Fatal("a dry run changed something")
	}
	report := decoded[api.ImportReport](r.importFile("?apply"+query, file))
	if !slices.Equal(rehearsed.Changes, report.Changes) || report.Unapplied != unapplied || rehearsed.Unapplied != unapplied {
		r.Errorf("the dry run said %+v, and the run %+v; want %d unapplied", rehearsed, report, unapplied)
	}
	var changes []string
	for _, c := range report.Changes {
		changes = append(changes, strings.TrimSpace(fmt.Sprint(c.Action, " ", c.Kind, " ", c.Name, " ", c.Detail)))
	}
	return strings.Join(changes, "\n")
}

func (r *rig) expectApply(query, file string, unapplied int, want ...string) {
	r.Helper()
	if got := r.apply(query, file, unapplied); got != strings.Join(want, "\n") {
		r.Errorf("the changes are\n%s\nwant\n%s", got, strings.Join(want, "\n"))
	}
}

func bindingJSON(source, queue, key string) string {
	return fmt.Sprintf(`{"vhost":"/","source":%q,"destination":%q,"destination_type":"queue","routing_key":%q}`, source, queue, key)
}

func TestApplyChangesQueuesInPlaceAndReplacesTheirBindings(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declareWith("jobs", `"x-message-ttl":3600000`)
	r.declareWith("other", "")
	r.send("PUT /api/exchanges/%2F/x", `{"type":"topic","durable":true}`).expect(201)
	for _, queue := range []string{"jobs", "other"} {
		r.send("POST /api/bindings/%2F/e/x/q/"+queue, `{"routing_key":"old"}`).expect(201)
	}
	r.fill("jobs", 3)
	file := `{"exchanges":[{"vhost":"/","name":"x","type":"topic","arguments":{"alternate-exchange":"spill"}},{"vhost":"/","name":"spill","type":"fanout"}],
		"queues":[{"vhost":"/","name":"jobs","arguments":{"x-max-length":1,"x-dead-letter-exchange":"spill"}},{"vhost":"/","name":"dead"}],
		"bindings":[` + bindingJSON("x", "jobs", "new") + "," + bindingJSON("spill", "dead", "") + "]}"
	r.expectApply("", file, 0,
		`update exchange x alternate-exchange: null -> "spill"`, "create exchange spill",
		`update queue jobs x-max-length: null -> 1, x-message-ttl: 3600000 -> null, x-dead-letter-exchange: null -> "spill"`, "create queue dead",
		`create binding x -> jobs routing key "new"`, `create binding spill -> dead routing key ""`, `delete binding x -> jobs routing key "old"`)
	r.awaitMessages("dead", 2)
	r.awaitMessages("jobs", 1)
	applied := r.export()
	r.cutPower(0)
	if r.expectApply("", file, 0); r.export() != applied || !strings.Contains(applied, `"destination":"other"`) {
		t.Errorf("before a power cut: %s\nafter it: %s", applied, r.export())
	}
	r.send("POST /api/exchanges/%2F/x/publish", `{"routing_key":"unmatched","payload":""}`).expectJSON(`{"routed":true}`)
	// A program that has not heard of the change goes on.
	r.send("PUT /api/queues/%2F/jobs", `{"durable":true,"arguments":{"x-message-ttl":3600000}}`).expect(204)
	r.send("PUT /api/exchanges/%2F/x", `{"type":"topic","durable":true}`).expect(204)
}

func TestApplyReportsWhatCannotChangeInPlace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declareWith("q", "")
	r.send("POST /api/bindings/%2F/e/amq.topic/q/q", `{"routing_key":"old"}`).expect(201)
	r.expectApply("", `{"queues":[{"vhost":"/","name":"q","arguments":{"x-max-priority":3,"x-max-length":9}}]}`, 1, "update queue q x-max-length: null -> 9")
	r.importFile("?apply", `{"queues":[{"vhost":"/","name":"q","type":"stream"}]}`).expect(400, "x-queue-type")
	// A queue keeps its old bindings while one of its new ones is left out.
	r.expectApply("", `{"queues":[{"vhost":"/","name":"q","arguments":{"x-max-length":9}}],"exchanges":[{"vhost":"/","name":"p","type":"x-plugin"}],
		"bindings":[`+bindingJSON("p", "q", "new")+"]}", 2)
	r.importFile("?prune", `{"queues":[]}`).expect(400, "needs apply")
}

func TestPruneSparesMessagesConnectionsAndWhatTheFileDoesNotSpeakOf(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.importFile("", `{"vhosts":[{"name":"full"},{"name":"void"}],"users":[{"name":"ann"}],
		"permissions":[{"user":"ann","vhost":"/","configure":"","write":"","read":""}],
		"exchanges":[{"vhost":"/","name":"x","type":"topic"}],
		"queues":[{"vhost":"/","name":"empty"},{"vhost":"/","name":"held"},{"vhost":"full","name":"q"}],
		"policies":[{"vhost":"/","name":"a","pattern":"","priority":2,"definition":{"max-length":9}},{"vhost":"/","name":"b","pattern":"","definition":{"max-length":0}}],
		"global_parameters":[{"name":"cluster_name","value":"north"}],
		"bindings":[`+bindingJSON("amq.topic", "held", "k")+","+bindingJSON("x", "empty", "k")+"]}").expect(200)
	r.fill("held", 1)
	r.send("POST /api/exchanges/full/amq.default/publish", `{"routing_key":"q","payload":""}`).expect(200)
	v, _ := r.broker.VHost("/")
	session := v.NewSession()
	defer session.Close()
	_, err := session.DeclareQueue(&schema.QueueSpec{Name: "own", Exclusive: true})
	r.must(err)
	r.must(session.Bind(&schema.Binding{Source: "amq.topic", Destination: "own"}))

	r.expectApply("&prune", `{"queues":[],"bindings":[],"policies":[]}`, 1, "delete queue empty", "delete policy a", "delete policy b")
	r.awaitMessages("held", 1)
	const bare = `{"vhosts":[{"name":"/"}],"users":[],"exchanges":[],"queues":[],"bindings":[],"global_parameters":[]}`
	r.send("POST /api/definitions?apply&prune&dry-run", bare).expect(200, "the user that applies the file")
	r.expectApply("&prune", bare, 2, "delete exchange x", "delete global parameter cluster_name", "delete user ann", "delete user guest", "delete vhost void")
	r.send("GET /api/bindings?columns=source,destination", "", onSocket).expect(200, `{"destination":"held","source":"amq.topic"}`, `{"destination":"own","source":"amq.topic"}`)
	r.expectApply("&prune&delete-messages", bare, 0, "delete queue held with its messages (1)", "delete vhost full with its messages (1)")
}

func TestPruneSparesWhatDelayedMessagesAreOnTheirWayTo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const later = `{"vhost":"/","name":"later","type":"x-delayed-message","arguments":{"x-delayed-type":"fanout"}}`
	r.importFile("", `{"exchanges":[`+later+`,{"vhost":"/","name":"x","type":"fanout"}],"queues":[{"vhost":"/","name":"due"},{"vhost":"/","name":"idle"}],
		"bindings":[{"vhost":"/","source":"later","destination":"x","destination_type":"exchange"},`+bindingJSON("x", "due", "")+"]}").expect(200)
	r.send("POST /api/exchanges/%2F/later/publish", `{"routing_key":"","payload":"","properties":{"headers":{"x-delay":3600000}}}`).expect(200)
	r.expectApply("&prune", `{"exchanges":[],"queues":[],"bindings":[]}`, 3, "delete queue idle")
	const file = `{"exchanges":[` + later + `],"queues":[],"bindings":[]}`
	r.expectApply("&prune", file, 2)
	r.expectApply("&prune&delete-messages", file, 0, "delete queue due", "delete exchange x")
}

func TestPruneKeepsAShovelsQueuesUntilTheShovelHasGone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declareWith("from", "")
	r.declareWith("to", "")
	const file = `{"queues":[],"parameters":[{"vhost":"/","component":"shovel","name":"s",
		"value":{"src-uri":"amqp://","src-queue":"from","dest-uri":"amqp://","dest-queue":"to"}}]}`
	r.expectApply("&prune", file, 0, "create shovel parameter s")
	r.expectApply("&prune", `{"queues":[]}`, 0)
	r.expectApply("&prune", `{"queues":[],"parameters":[]}`, 0, "delete shovel parameter s", "delete queue from", "delete queue to")
}

func TestAMisspeltFieldTakesNoArgumentOrBindingAway(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const file = `{"exchanges":[{"vhost":"/","name":"x","type":"topic","arguments":{"alternate-exchange":"amq.fanout"}}],
		"queues":[{"vhost":"/","name":"q","arguments":{"x-dead-letter-exchange":"amq.fanout"}}],
		"bindings":[{"vhost":"/","source":"x","destination":"q","destination_type":"queue","routing_key":"k"}]}`
	r.importFile("", file).expect(200)
	r.expectApply("", strings.NewReplacer("arguments", "args", "routing_key", "routing-key").Replace(file), 5, `create binding x -> q routing key ""`)
	r.expectApply("", file, 0, `delete binding x -> q routing key ""`)
}

func TestPruningOneVHostLeavesTheOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.importFile("", `{"vhosts":[{"name":"a"},{"name":"b"}],"queues":[{"vhost":"a","name":"q"},{"vhost":"b","name":"q"}]}`).expect(200)
	r.importFile("/a?apply&prune", `{"vhosts":[{"name":"b"}],"users":[],"queues":[]}`).expect(200)
	r.send("GET /api/queues?columns=vhost", "").expectJSON(`[{"vhost":"b"}]`)
}

// randomSite has every list. Whatever cannot change in place follows from a thing's name.
func randomSite(rng *rand.Rand) string {
	lists := map[string][]string{"users": {`{"name":"guest","tags":"administrator"}`}, "vhosts": {`{"name":"/"}`}}
	maybe := func(list, format string, values ...any) bool {
		chosen := rng.IntN(3) > 0
		if chosen {
			lists[list] = append(lists[list], fmt.Sprintf(format, values...))
		}
		return chosen
	}
	oneOf := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	maybe("vhosts", `{"name":"v","default_queue_type":%q,"limits":{%s}}`, oneOf("", "quorum"), oneOf("", `"max-queues":1`))
	if maybe("users", `{"name":"u"%s}`, oneOf("", `,"limits":{"max-channels":2}`)) {
		maybe("permissions", `{"user":"u","vhost":"/","configure":%q,"write":"","read":""}`, oneOf("a", "b"))
		maybe("topic_permissions", `{"user":"u","vhost":"/","exchange":%q,"write":"","read":""}`, oneOf("a", "b"))
	}
	sources := []string{"amq.topic"}
	if maybe("exchanges", `{"vhost":"/","name":"x","type":"topic","arguments":{%s}}`, oneOf("", `"alternate-exchange":"a"`, `"alternate-exchange":"b"`)) {
		sources = append(sources, "x")
	}
	for _, q := range [][2]string{
		{"q", oneOf("", `"x-max-length":1`, `"x-max-length":2,"x-dead-letter-exchange":"x","x-dead-letter-routing-key":"k"`, `"x-overflow":"reject-publish"`)},
		{"s", asStream + oneOf("", `,"x-max-age":"1D"`, `,"x-stream-keep-last":true`, `,"x-max-age":"2D","x-stream-retain-for":"r"`)},
	} {
		if maybe("queues", `{"vhost":"/","name":%q,"arguments":{%s}}`, q[0], q[1]) {
			maybe("bindings", "%s", bindingJSON(oneOf(sources...), q[0], oneOf("a", "b")))
		}
	}
	maybe("policies", `{"vhost":"/","name":%q,"pattern":"","definition":{"max-length-bytes":%s}}`, oneOf("a", "b"), oneOf("1000", "2000"))
	maybe("parameters", `{"vhost":"/","component":"operator_policy","name":"a","value":%s}`, policyJSON(oneOf("q", "s"), "all", 0, `"max-length-bytes":1500`))
	maybe("global_parameters", `{"name":"cluster_name","value":%q}`, oneOf("a", "b"))
	var file []string
	for list := range strings.FieldsSeq("vhosts users permissions topic_permissions exchanges queues bindings policies parameters global_parameters") {
		file = append(file, fmt.Sprintf("%q:[%s]", list, strings.Join(lists[list], ",")))
	}
	return "{" + strings.Join(file, ",") + "}"
}

func TestAnyFileLeadsToTheSameBrokerFromAnyOther(t *testing.T) {
	t.Parallel()
	state := func(r *rig) string {
		text := r.export()
		for _, q := range decoded[[]api.Queue](r.send("GET /api/queues", "")) {
			for _, s := range r.queueNamed(q.Name).Settings {
				text += fmt.Sprintf("%s %s=%s\n", q.Name, s.Name, s.Value)
			}
		}
		return text
	}
	rng, r := rand.New(rand.NewPCG(16, 4)), newRig(t)
	for round := range 30 {
		file, fresh := randomSite(rng), newRig(t)
		r.apply("&prune", file, 0)
		fresh.apply("&prune", file, 0)
		if round%2 == 0 {
			r.cutPower(uint64(round))
		}
		if got, want := state(r), state(fresh); got != want {
			t.Fatalf("round %d, after %s:\n got %s\nwant %s", round, file, got, want)
		}
		r.expectApply("&prune", file, 0)
		r.expectApply("&prune", r.export(), 0)
	}
}

func TestAnApplyThatTheDiskCutsShortLeavesARouteAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	site := func(key, limit string) string {
		return `{"queues":[{"vhost":"/","name":"q","arguments":{"x-max-length":` + limit + `}}],"bindings":[` + bindingJSON("amq.topic", "q", key) + `],
			"policies":[{"vhost":"/","name":"p` + limit + `","pattern":"","definition":{"max-length-bytes":` + limit + `}}]}`
	}
	for working, succeeded := int64(0), false; !succeeded; working++ {
		r := newRig(t)
		r.importFile("", site("a.*", "10")).expect(200)
		var count atomic.Int64
		r.fs.SetHook(func(memfs.Op) error {
			if count.Add(1) > working {
				return syscall.EIO
			}
			return nil
		})
		succeeded = r.importFile("?apply&prune", site("*.b", "20")).Code == http.StatusOK
		r.cutPower(uint64(working))
		r.send("POST /api/exchanges/%2F/amq.topic/publish", `{"routing_key":"a.b","payload":""}`).expectJSON(`{"routed":true}`)
		if s := r.queueNamed("q").Settings; string(s[0].Value) != string(s[1].Value) {
			t.Fatalf("failing after %d operations leaves half of the settings: %s", working, s)
		}
		if changes := r.apply("&prune", site("*.b", "20"), 0); succeeded && changes != "" {
			t.Fatalf("a power cut undid %s", changes)
		}
	}
}

func TestExportsWithLooseEndsAreImportedAndThoseReported(t *testing.T) {
	t.Parallel()
	const loose = `"queues":[{"vhost":"/","name":"q"}],"bindings":[
		{"vhost":"/","source":"amq.topic","destination":"hidden","destination_type":"exchange"},
		{"vhost":"/","source":"hidden","destination":"q","destination_type":"queue"},
		{"vhost":"/","source":"amq.topic","destination":"amq.gen-JzTY20BRgKO","destination_type":"queue"}]}`
	r := newRig(t)
	r.importFile("", "{"+loose).expect(400, "no exchange 'hidden'") // in a file that somebody wrote, it is a slip
	r.importFile("", `{"rabbitmq_version":"4.2.5",`+loose).expect(200, `"queues":{"created":1`, `"skipped":3`, "no exchange 'hidden'", "no queue 'amq.gen-")

	// The hash is that of "secret".
	const hash = "c2FsdL7ekDhtRQzqi3e4IviIcGXk5avxMsL53M/Mf71Mul41"
	r.importFile("", `{"lavinmq_version":"2.9.1",
		"users":[{"name":"old","hashing_algorithm":"lavinmq_bcrypt","password_hash":"$2a$04$`+strings.Repeat("a", 53)+`","tags":["management"]},
			{"name":"short","hashing_algorithm":"SHA256","password_hash":"`+hash+`","tags":["management"]}],
		"permissions":[{"user":"old","vhost":"/","configure":"","write":"","read":""}],
		"queues":[{"vhost":"/","name":"mqtt.pump","arguments":{"x-queue-type":"mqtt"}},{"vhost":"/","name":"s","arguments":{`+asStream+`}}],
		"bindings":[`+bindingJSON("mqtt.default", "mqtt.pump", "a/#")+`],
		"policies":[{"vhost":"/","name":"p","pattern":"","apply-to":"queues","priority":0,"definition":{"delivery-limit":3,"max-age":"7D","max-length":9,"colour":1}}]}`).
		expect(200, `"users":{"created":2`, `"permissions":{"created":1`, "bcrypt", "MQTT sessions", `"name":"mqtt.default -\u003e mqtt.pump"`, "colour")
	r.send("GET /api/whoami", "", func(r *http.Request) { r.SetBasicAuth("short", "secret") }).expect(200)
	r.send("GET /api/users/old", "").expect(200, `"password_hash":""`)
	// In RabbitMQ this policy would match no queue at all.
	other := newRig(t)
	other.importFile("", r.export()).expect(200)
	other.expectSettings("q", "x-delivery-limit=3 policy 'p'", "x-max-length=9 policy 'p'")
	other.expectSettings("s", `x-max-age="7D" policy 'p'`, "x-max-length=9 policy 'p'")
}
