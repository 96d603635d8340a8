package admin

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"unicode/utf16"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/definitions"
	"runnel/test/support/memfs"
)

// rabbitExport was made by RabbitMQ 4.2.5. The password of ops is "ops-secret".
func rabbitExport(t testing.TB) string {
	text, err := os.ReadFile("testdata/rabbitmq-4.2-definitions.json")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func (r *rig) export() string {
	r.Helper()
	return r.send("GET /api/definitions", "", onSocket).expect(200).Body.String()
}

func (r *rig) importFile(query, text string) answer {
	return r.send("POST /api/definitions"+query, text, onSocket)
}

// countOperations counts what reaches the file system from now on.
func (r *rig) countOperations() *atomic.Int64 {
	count := new(atomic.Int64)
	r.fs.SetHook(func(memfs.Op) error {
		count.Add(1)
		return nil
	})
	return count
}

// cutPower restarts the broker on what was synced.
func (r *rig) cutPower(seed uint64) {
	left := r.fs.PowerCut(rand.New(rand.NewPCG(seed, 0)))
	r.broker.Close()
	r.fs = left
	r.open()
}

func TestImportOfRabbitMQsExport(t *testing.T) {
	r, file := newRig(t), rabbitExport(t)
	empty := r.export()
	r.importFile("?strict", file).expect(400, "nothing was imported", "mätare")
	rehearsed := decoded[api.ImportReport](r.importFile("?dry-run", file))
	if r.export() != empty {
		t.Fatal("a dry run changed something")
	}
	report := decoded[api.ImportReport](r.importFile("", file))
	if rehearsed.DryRun = false; string(convert.MustMarshal(rehearsed)) != string(convert.MustMarshal(report)) {
		t.Errorf("the dry run said %+v, and the import %+v", rehearsed, report)
	}
	if got, want := fmt.Sprint(report.Users, report.VHosts, report.Permissions, report.Queues, report.Exchanges, report.Bindings),
		"{4 1 0 0} {1 1 0 0} {4 0 1 0} {5 0 0 0} {3 0 0 0} {4 0 0 0}"; got != want {
		t.Errorf("the counts are %s, want %s", got, want)
	}
	unsupported := convert.Map(report.Unsupported, func(u *api.Unsupported) string { return u.Kind + " " + u.Name })
	if want := []string{
		"queue mätare/1",
	}; !slices.Equal(unsupported, want) {
		t.Errorf("unsupported are %q, want %q", unsupported, want)
	}
	r.send("GET /api/whoami", "", func(r *http.Request) { r.SetBasicAuth("ops", "ops-secret") }).expect(200, "monitoring")
	r.send("POST /api/exchanges/plant%2Fnorth/readings/publish", `{"routing_key":"a b/~ä.1","payload":""}`).expectJSON(`{"routed":true}`)
	r.send("GET /api/queues/%2F/jobs", "").expect(200, `"policy":"ttl","operator_policy":"cap","effective_policy_definition":{"max-length":100}`)
	r.send("GET /api/vhost-limits", "").expectJSON(`[{"vhost":"plant/north","value":{"max-queues":30}}]`)
	r.send("GET /api/user-limits", "").expect(200, `"user":"sensor"`)
	// RabbitMQ gives the binding this key.
	r.send("GET /api/queues/plant%2Fnorth/m%C3%A4tare%2F1/bindings", "").expect(200, `"a+b%2F%7E%C3%A4.%23"`)

	imported, operations := r.export(), r.countOperations()
	r.importFile("", file).expect(200, `"queues":{"created":0,"updated":0,"unchanged":5`)
	if operations.Load() != 0 || r.export() != imported {
		t.Errorf("a second import made %d file operations, and left %s", operations.Load(), r.export())
	}
	other := newRig(t)
	other.importFile("", imported).expect(200)
	if got := other.export(); got != imported {
		t.Errorf("after a round trip:\n got %s\nwant %s", got, imported)
	}
}

func TestAFaultyFileChangesNothingAndEachFaultIsNamed(t *testing.T) {
	r := newRig(t, func(c *config.Config) {
		c.Limits.MaxQueues, c.Limits.MaxExchanges, c.Limits.MaxBindings, c.Limits.MaxUsers, c.Limits.MaxVHosts = 2, 1, 1, 2, 2
	})
	before := r.export()
	queue := func(name, more string) string { return `{"vhost":"/","name":"` + name + `"` + more + "}" }
	bind := func(source, key, more string) string {
		return `{"vhost":"/","source":"` + source + `","destination":"amq.direct","destination_type":"exchange","routing_key":"` + key + `"` + more + "}"
	}
	for fault, cause := range map[string]string{
		`"users":[{"name":"u","password_hash":"AAAA"}]`:                                             `users[0], user "u": password_hash has 3 bytes`,
		`"users":[{"name":"u","tags":"a"},{"name":"u","tags":"b"}]`:                                 "listed twice",
		`"users":[{"name":"u"},{"name":"w"}]`:                                                       "limits.max_users",
		`"users":[{"tags":7}]`:                                                                      "tags must be",
		`"users":[null]`:                                                                            "must not be empty",
		`"permissions":[{"user":"u","vhost":"/","read":"","write":"","configure":""}]`:              "no user 'u'",
		`"queues":[` + queue("a", "") + "," + queue("b", "") + "," + queue("c", "") + "]":           `queues[2], queue "c" in vhost "/": the broker would have more than 2 queues`,
		`"queues":[` + queue("a", "") + "," + queue("a", `,"durable":false`) + "]":                  "listed twice",
		`"queues":[` + queue("a", `,"durable":"yes"`) + "]":                                         "durable must be true or false",
		`"queues":[` + queue("a", `,"arguments":{"x-message-ttl":-1}`) + "]":                        "x-message-ttl",
		`"queues":[` + queue("a", `,"type":"stream","durable":false`) + "]":                         "must be durable",
		`"queues":[` + queue("a", `,"x":"`+strings.Repeat("x", 128<<10)+`"`) + "]":                  "larger than the limit",
		`"queues":[{"name":"a","vhost":"elsewhere"}]`:                                               "no vhost 'elsewhere'",
		`"queues":[{"name":"a"}]`:                                                                   "names no vhost",
		`"queues":{}`:                                                                               "queues must be a list",
		`"queues":[],"queues":[]`:                                                                   "queues twice",
		`"queues":[],`:                                                                              "line 1, column 40",
		`"exchanges":[` + queue("x", `,"type":"topci"`) + "]":                                       "unknown exchange type",
		`"exchanges":[` + queue("x", `,"type":"topic"`) + "," + queue("y", `,"type":"topic"`) + "]": "limits.max_exchanges",
		`"bindings":[` + bind("missing", "", "") + "]":                                              "no exchange 'missing'",
		`"bindings":[` + bind("", "", "") + "]":                                                     "default exchange",
		`"bindings":[` + bind("amq.match", "", `,"arguments":{"x-match":"some"}`) + "]":             "x-match",
		`"bindings":[` + bind("amq.topic", "a", "") + "," + bind("amq.topic", "b", "") + "]":        "limits.max_bindings",
	} {
		r.importFile("", `{"vhosts":[{"name":"new"}],`+fault+"}").expect(400, "nothing was imported", cause)
	}
	for file, cause := range map[string]string{
		"": "empty", "null": "no definitions", "[]": "must be an object", `{"error":"not_authorized"}`: "no definitions",
		`{"vhosts":[{"name":"a"},{"name":"b"}]}`:                "limits.max_vhosts",
		`{"policies":[` + strings.Repeat("0,", 500_000) + "0]}": "more than 500000 entries",
		`{"queues":[` + strings.Repeat("0,", 2*1000) + "0]}":    "and 995 more",
	} {
		r.importFile("", file).expect(400, cause)
	}
	if after := r.export(); after != before {
		t.Errorf("the definitions changed to %s", after)
	}
}

func TestAnImportNeverReplacesAQueue(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/q", `{"durable":true}`).expect(201)
	r.publishTo("q", `"payload":""`)
	r.importFile("?force", `{"queues":[{"vhost":"/","name":"q","type":"stream"}],"Exchanges":[{}],
		"bindings":[{"vhost":"/","source":"amq.topic","destination":"q","destination_type":"queue"},
		{"vhost":"/","source":"amq.rabbitmq.trace","destination":"q","destination_type":"queue"}]}`).
		expect(200, "it exists with another x-queue-type", `"name":"Exchanges"`, `"bindings":{"created":1,"updated":0,"unchanged":0,"skipped":1}`)
	r.send("GET /api/queues?columns=type,messages", "").expectJSON(`[{"messages":1,"type":"classic"}]`)
}

func TestAMisspeltFieldIsReported(t *testing.T) {
	r := newRig(t)
	const file = `{"queues":[{"vhost":"/","durabel":true,"name":"q"}]}`
	r.importFile("?strict", file).expect(400, `queue "q" in vhost "/": the field "durabel" is not known`)
	r.importFile("", file).expect(200, "durabel", `"queues":{"created":1`)
}

func TestOneVHostIsCopiedToAnother(t *testing.T) {
	r := newRig(t)
	r.importFile("", rabbitExport(t)).expect(200)
	file := r.send("GET /api/definitions/plant%2Fnorth", "").expect(200).Body.String()
	if strings.Contains(file, `"vhost"`) || strings.Contains(file, "password") {
		t.Errorf("the file is %s", file)
	}
	r.importFile("/south", file).expect(404)
	r.send("PUT /api/vhosts/south", "").expect(201)
	form := "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"d.json\"\r\n\r\n" + file + "\r\n--b--\r\n"
	r.send("POST /api/definitions/south", form, withHeader("Content-Type", "multipart/form-data; boundary=b")).expect(200)
	r.send("GET /api/definitions/south", "").expectJSON(strings.TrimSpace(file))
}

func TestFilesSavedOnWindowsAreRead(t *testing.T) {
	const file = "{\r\n\"vhosts\":[{\"name\":\"mätare 🌡\"}]}\r\n"
	wide := func(order binary.AppendByteOrder, text string) string {
		var encoded []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			encoded = order.AppendUint16(encoded, unit)
		}
		return string(encoded)
	}
	for _, saved := range []string{"\uFEFF" + file, wide(binary.LittleEndian, "\uFEFF"+file), wide(binary.BigEndian, "\uFEFF"+file)} {
		r := newRig(t)
		r.importFile("", saved).expect(200)
		r.send("GET "+api.RouteVHost.Path("mätare 🌡"), "").expect(200)
	}
	newRig(t).importFile("", wide(binary.LittleEndian, file)).expect(400, "line 1, column 2: the text is not UTF-8")
	newRig(t).importFile("", "{\n\"vhosts\":[{\"name\":\"m\xe4tare\"}]}").expect(400, "line 2, column 21: the text is not UTF-8")
}

func TestExportLeavesOutWhatCouldNotBeImported(t *testing.T) {
	r := newRig(t)
	v, _ := r.broker.VHost("/")
	session := v.NewSession()
	defer session.Close()
	for _, declare := range []schema.QueueSpec{{Name: "own", Exclusive: true}, {}, {Name: "\xff"}} {
		q, err := session.DeclareQueue(&declare)
		r.must(err)
		r.must(session.Bind(&schema.Binding{Source: "amq.topic", Destination: q.Name()}))
	}
	r.send("GET /api/definitions", "").expect(200, `"queues":[],"exchanges":[],"bindings":[]`, "is left out, since its name is not UTF-8")
	r.send("DELETE /api/queues/%2F/own", "").expect(204)
	r.send("DELETE /api/queues/%2F/%FF", "").expect(204)
}

// fleet defines a user, a queue and a binding for each device.
func fleet(devices int) string {
	var file api.Definitions
	file.VHosts = []api.VHostDefinition{{Name: "fleet"}}
	file.Exchanges = []api.ExchangeDefinition{{Name: "x", VHost: "fleet", ExchangeSettings: api.ExchangeSettings{Type: "topic", Durable: true}}}
	for i := range devices {
		name := fmt.Sprint("device-", i)
		if i < 1000 {
			file.Users = append(file.Users, api.User{Name: name})
			file.Permissions = append(file.Permissions, api.Permission{User: name, VHost: "fleet", Read: "^" + name + "$"})
		}
		file.Queues = append(file.Queues, api.QueueDefinition{Name: name, VHost: "fleet", QueueSettings: api.QueueSettings{Durable: new(true)}})
		file.Bindings = append(file.Bindings, api.Binding{Source: "x", VHost: "fleet", Destination: name, DestinationType: "queue", RoutingKey: name})
	}
	return string(convert.MustMarshal(file))
}

func TestALargeImportSyncsNoMoreThanASmallOne(t *testing.T) {
	syncs := func(devices int) int64 {
		r := newRig(t)
		var count atomic.Int64
		r.fs.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync || op.Kind == memfs.OpSyncDir {
				count.Add(1)
			}
			return nil
		})
		r.importFile("", fleet(devices)).expect(200, fmt.Sprintf(`"queues":{"created":%d,`, devices))
		return count.Load()
	}
	if small, large := syncs(1), syncs(10_000); small == 0 || large != small {
		t.Errorf("one queue took %d syncs, and 10,000 took %d", small, large)
	}
}

func TestAnImportIsAllOrNothingWhenTheDiskFails(t *testing.T) {
	file := fleet(3)
	whole := newRig(t)
	before := whole.export()
	whole.importFile("", file).expect(200)
	after := whole.export()
	for working := int64(0); ; working++ {
		r := newRig(t)
		var count atomic.Int64
		r.fs.SetHook(func(memfs.Op) error {
			if count.Add(1) > working {
				return syscall.EIO
			}
			return nil
		})
		succeeded := r.importFile("", file).Code == 200
		if got := r.export(); succeeded && got != after || !succeeded && got != before {
			t.Fatalf("failing after %d operations, success is %v and there is %s", working, succeeded, got)
		}
		r.cutPower(uint64(working))
		if got := r.export(); got != after && (succeeded || got != before) {
			t.Fatalf("failing after %d operations, success is %v and a power cut leaves %s", working, succeeded, got)
		}
		if succeeded {
			// Imported queues have IDs of their own, or they would share a folder.
			r.send("PUT /api/queues/fleet/later", `{"durable":true}`).expect(201)
			for _, key := range []string{"device-0", "device-2", "device-2"} {
				r.send("POST /api/exchanges/fleet/x/publish", `{"routing_key":"`+key+`","payload":"","properties":{"delivery_mode":2}}`).expect(200)
			}
			r.cutPower(0)
			r.send("GET /api/queues?columns=messages", "").expectJSON(`[{"messages":1},{"messages":0},{"messages":2},{"messages":0}]`)
			return
		}
	}
}

func FuzzImport(f *testing.F) {
	f.Add(rabbitExport(f))
	f.Add(fleet(2))
	f.Add(randomSite(rand.New(rand.NewPCG(1, 2))))
	f.Add(`{"queues":[{"vhost":"/","name":"s","type":"stream","arguments":{"x-max-age":"1D","n":[1e3,{"a":null}]}}]}`)
	f.Add(`{"bindings":[{"vhost":"/","source":"amq.match","destination":"amq.topic","destination_type":"exchange","arguments":{"a":0.5}}]}`)
	for _, depth := range []int{amqp.MaxTableDepth - 2, amqp.MaxTableDepth - 1} {
		f.Add(`{"queues":[{"vhost":"/","name":"q","durable":true,"arguments":{"a":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + "}}]}")
	}
	f.Fuzz(func(t *testing.T, file string) {
		r := newRig(t)
		before := r.export()
		if got := r.importFile("", file); got.Code != 200 {
			got.expect(400)
			if after := r.export(); after != before {
				t.Fatalf("a refused file left %s", after)
			}
			return
		}
		imported := r.export()
		r.importFile("", file).expect(200)
		other := newRig(t)
		other.importFile("", imported).expect(200)
		if again, copied := r.export(), other.export(); again != imported || copied != imported {
			t.Fatalf("imported: %s\nagain: %s\ncopied: %s", imported, again, copied)
		}
		// Whatever was stored must be understood at the next start.
		r.cutPower(0)
		r.send("GET /api/status", "", onSocket).expect(200, `"damage":[]`)
	})
}

func BenchmarkImport10000Queues(b *testing.B) {
	file := []byte(fleet(10_000))
	for b.Loop() {
		b.StopTimer()
		cfg := config.Default()
		cfg.DataDir = b.TempDir()
		target, err := broker.Open(broker.Options{Config: cfg, Logger: discard})
		if err != nil {
			b.Fatal(err)
		}
		b.StartTimer()
		if _, err := definitions.Import(target, file, definitions.ImportOptions{}); err != nil {
			b.Fatal(err)
		}
		b.StopTimer()
		target.Close()
		b.StartTimer()
	}
}
