package admin

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unicode/utf16"

	"runnel/internal/api"
	"runnel/internal/config"
	"runnel/internal/front/admin/convert"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
)

const toQueue = "POST /api/publish/%2F/amq.default/q"

var asLines = withHeader("Content-Type", "application/x-ndjson; charset=utf-8")

func newIngestRig(t *testing.T, arguments string, changes ...func(*config.Config)) *rig {
	t.Parallel()
	r := newRig(t, changes...)
	r.send("PUT /api/queues/%2F/q", `{"durable":true,"arguments":{`+arguments+`}}`).expect(201)
	return r
}

// expectBodies takes all that the queue holds.
func (r *rig) expectBodies(want ...string) {
	r.Helper()
	taken := decoded[[]api.Message](r.send("POST /api/queues/%2F/q/get", `{"count":1000,"ackmode":"ack_requeue_false"}`))
	if got := convert.Map(taken, func(m *api.Message) string { return m.Payload }); !slices.Equal(got, want) {
		r.Errorf("the queue holds %q, want %q", got, want)
	}
}

func (a answer) failure() (refusal api.Error) {
	a.Helper()
	if err := json.Unmarshal(a.Body.Bytes(), &refusal); err != nil || refusal.Published == nil {
		a.Fatalf("%s: %s does not say what was stored", a.asked, a.Body)
	}
	return refusal
}

func TestADeviceStoresItsBodyAsItIs(t *testing.T) {
	r := newIngestRig(t, "")
	r.send("POST /api/bindings/%2F/e/amq.topic/q/q", `{"routing_key":"hall.*"}`).expect(201)
	r.send("POST /api/publish/%2F/amq.topic/hall.a%2Fb", "\xef\xbb\xbf\xff\r\n", withHeader("Content-Type", "application/cbor")).expectJSON(`{"published":1,"routed":true}`)
	r.send("POST /api/queues/%2F/q/get", `{"ackmode":"ack_requeue_false"}`).
		expect(200, `"routing_key":"hall.a/b"`, `"properties":{"content_type":"application/cbor","delivery_mode":2}`, `"payload":"77u//w0K"`)
	r.send(toQueue, "").expect(200)
	r.send(toQueue, "a\nb\n", unknownLength).expect(200)
	r.expectBodies("", "a\nb\n")

	r.send("POST /api/publish/%2F/amq.topic/yard", "x").expectJSON(`{"published":1,"routed":false}`)
	r.send("POST /api/publish/%2F/amq.topic/yard?mandatory", "x").expect(404, `no queue takes the key "yard"`)
	r.send("POST /api/publish/%2F/amq.default/typo", "x").expect(404, `"typo"`)
	r.send("POST /api/publish/%2F/missing/q", "x").expect(404, "no exchange")
	r.send("POST /api/publish/%2F/amq.topic/hall/a", "x").expect(404, "%2F")
	r.send("POST /api/publish/%2F/amq.topic/"+strings.Repeat("k", 256), "x").expect(400, "255")
	r.send(toQueue, "x", withHeader("Content-Type", strings.Repeat("t", 256))).expect(400, "255")
	r.expectBodies()
}

func TestADevicesUnknownParameterIsRefused(t *testing.T) {
	r := newIngestRig(t, "")
	r.send(toQueue+"?line", "1\n2\n").expect(400, `no parameter "line"`, "lines, mandatory")
	r.send(toQueue+"?lines&retain=true", "3\n").expect(400, `no parameter "retain"`)
	r.send(toQueue+"?lines&mandatory=true&", "4\n5\n").expect(200)
	r.expectBodies("4", "5")
}

func TestADeviceNeedsOnlyTheWritePermission(t *testing.T) {
	r := newIngestRig(t, "")
	r.send("POST /api/bindings/%2F/e/amq.topic/q/q", `{"routing_key":"#"}`).expect(201)
	r.addUser("meter", "")
	const own, other = "POST /api/publish/%2F/amq.topic/meter.watts", "POST /api/publish/%2F/amq.topic/pump.watts"
	r.send(own, "1", as("meter")).expect(403, "no permission")
	r.send("PUT /api/permissions/%2F/meter", `{"configure":"","write":"^amq\\.topic$","read":""}`).expect(201)
	r.send(toQueue, "2", as("meter")).expect(403, "write access")
	r.send(other, "3", as("meter")).expect(200)
	r.send("PUT /api/topic-permissions/%2F/meter", `{"exchange":"amq.topic","write":"^{username}\\.","read":""}`).expect(201)
	r.send(other, "4", as("meter")).expect(403, "topic 'pump.watts'")
	r.send(other, "5", as("meter"), asLines).expect(403, "topic 'pump.watts'")
	r.send(own, "6", as("meter")).expect(200)
	for name, value := range map[string]string{"Sec-Fetch-Site": "cross-site", "Origin": "https://other.example"} {
		r.send(own, "7", as("meter"), withHeader(name, value)).expect(403, "another site")
	}
	r.expectBodies("3", "6")
}

func TestLinesReadAlikeHoweverTheyWereSaved(t *testing.T) {
	r := newIngestRig(t, "")
	const clean = "{\"room\":\"kök\"}\n[1, 2]\n3\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(clean, "\n", "\r\n"))) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{
		clean, "\ufeff" + clean, string(wide), strings.TrimSuffix(clean, "\n"), strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		strings.ReplaceAll(clean, "\n", " \t\n\n  "), strings.ReplaceAll(clean, "\n", "\n\ufeff"),
	} {
		r.send(toQueue+"?lines", text).expectJSON(`{"published":3,"routed":true}`)
		r.expectBodies(`{"room":"kök"}`, "[1, 2]", "3")
	}
	r.send(toQueue, "\n", asLines).expectJSON(`{"published":0,"routed":true}`)
	r.send(toQueue, "1", asLines).expect(200)
	r.send("GET /api/queues/%2F/q/messages", "").expect(200, `"content_type":"application/json"`)
}

func TestABadLineRefusesTheWholeBatch(t *testing.T) {
	r := newIngestRig(t, "", func(c *config.Config) { c.Limits.MaxMessageSize, c.Limits.Memory = 1024, 32<<20 })
	large := `"` + strings.Repeat("x", 1023) + `"`
	r.send(toQueue, "1\r\n\r\n{\"cut\":", asLines).expect(400, "line 3", "nothing was stored")
	r.send(toQueue, "1\n{\n\"a\": 1\n}", asLines).expect(400, "line 2", "one whole JSON value")
	r.send(toQueue, "1\n\"k\xf6k\"", asLines).expect(400, "line 2", "not UTF-8")
	r.send(toQueue, "1\n"+large, asLines).expect(413, "line 2", "limits.max_message_size")
	r.send(toQueue, large).expect(413, "limits.max_message_size")
	r.send(toQueue, large, unknownLength).expect(413, "1 KiB")
	r.send(toQueue, strings.Repeat("1\n", 1<<20), asLines, unknownLength).expect(413, "limits.memory")
	r.expectBodies()
}

func TestABatchThatFailsInPartSaysWhichLines(t *testing.T) {
	r := newIngestRig(t, `"x-max-length":2,"x-overflow":"reject-publish"`)
	const lines = 10_000
	got := r.send(toQueue, "1\n\n2\n\n"+strings.Repeat("3\n", lines-4), asLines).expect(503, "a queue was full", "2 lines were stored", "line 5 ")
	if refusal := got.failure(); *refusal.Published != 2 || !slices.Equal(refusal.FailedLines, []api.LineRange{{First: 5, Last: lines}}) {
		t.Errorf("got %s", got.Body)
	}
	r.send(toQueue, "4").expect(503, "a queue was full")
	r.expectBodies("1", "2")
}

func TestADiskAlarmEndsABatch(t *testing.T) {
	r := newIngestRig(t, "", func(c *config.Config) { c.Storage.Budget = 512 << 10 })
	const lines = 4000
	got := r.send(toQueue, strings.Repeat(fmt.Sprintf("\"%01000d\"\n", 0), lines), asLines).expect(503, "storage.budget")
	refusal := got.failure()
	if stored := *refusal.Published; stored == 0 || stored > 1000 || !slices.Equal(refusal.FailedLines, []api.LineRange{{First: stored + 1, Last: lines}}) {
		t.Errorf("got %s", got.Body)
	}
	r.send("GET /api/queues/%2F/q?columns=messages", "").expectJSON(fmt.Sprintf(`{"messages":%d}`, *refusal.Published))
	if r.send(toQueue, "1").expect(503, "storage.budget").Header().Get("Retry-After") == "" {
		t.Error("the device is not told when to try again")
	}
	r.send("DELETE /api/queues/%2F/q/contents", "").expect(204)
	testenv.Eventually(t, "the alarm to end", func() bool { return r.send(toQueue, "1").Code == http.StatusOK })
}

func TestDevicesWaitForTheSyncAndHoldUpNobody(t *testing.T) {
	r := newIngestRig(t, "", func(c *config.Config) { c.Limits.Memory = 32 << 20 })
	r.send(toQueue, "0").expect(200)
	path := filepath.Join(t.TempDir(), "s")
	r.serveSocket(path, 12)
	ask := func(line string) *http.Response {
		conn, err := net.Dial("unix", path)
		r.must(err)
		defer conn.Close()
		fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n1", line)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		r.must(err)
		response.Body.Close()
		return response
	}
	synced := make(chan struct{})
	r.fs.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			<-synced
		}
		return nil
	})
	const devices = 10
	var all sync.WaitGroup
	var stored, toldToClose atomic.Int64
	for range devices {
		all.Go(func() {
			response := ask(toQueue) //nolint:bodyclose // ask has
			if response.StatusCode == http.StatusOK {
				stored.Add(1)
			}
			if response.Close {
				toldToClose.Add(1)
			}
		})
	}
	testenv.Eventually(t, "all to be written", func() bool { return r.broker.Totals().Published == 1+devices })
	if status := ask("GET /api/whoami").StatusCode; status != http.StatusOK || stored.Load() != 0 { //nolint:bodyclose // ask has
		t.Errorf("before the sync an operator got %d, and %d devices their answers", status, stored.Load())
	}
	close(synced)
	all.Wait()
	if stored.Load() != devices || toldToClose.Load() == 0 {
		t.Errorf("%d were stored, and %d told to free their connections", stored.Load(), toldToClose.Load())
	}
}
