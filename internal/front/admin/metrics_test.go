package admin

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/test/support/testenv"
)

const monitoringDoc = "../../../docs/monitoring.md"

// scraped maps each series, as written, to its value.
type scraped map[string]string

func (r *rig) scrape() scraped {
	r.Helper()
	series := scraped{}
	for line := range strings.Lines(r.send("GET /metrics", "").expect(200).Body.String()) {
		if line[0] == '#' {
			continue
		}
		space := strings.LastIndexByte(line, ' ')
		if _, seen := series[line[:space]]; seen {
			r.Errorf("a series comes twice: %s", line)
		}
		series[line[:space]] = strings.TrimSpace(line[space:])
	}
	return series
}

// expect takes lines as they are in a scrape.
func (s scraped) expect(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		space := strings.LastIndexByte(line, ' ')
		if got := s[line[:space]]; got != line[space+1:] {
			t.Errorf("want %s, got %q", line, got)
		}
	}
}

func (r *rig) declareQueues(count int) {
	v, _ := r.broker.VHost("/")
	session := v.NewSession()
	defer session.Close()
	for i := range count {
		_, err := session.DeclareQueue(&schema.QueueSpec{Name: fmt.Sprintf("q%05d", i)})
		r.must(err)
	}
}

// newBusyRig has something of every kind to report.
func newBusyRig(t *testing.T) *rig {
	r := newRig(t, func(c *config.Config) { c.Storage.Budget = 1 << 30 })
	r.send("PUT /api/queues/%2F/meter", `{"type":"stream"}`).expect(201)
	r.send("PUT /api/queues/%2F/jobs", `{"durable":true}`).expect(201)
	for i, key := range []string{"meter", "meter", "meter", "meter", "jobs", "nowhere"} {
		r.send("POST /api/exchanges/%2F/amq.default/publish", fmt.Sprintf(
			`{"routing_key":%q,"payload":"12345","properties":{"headers":{"x-producer-id":"p","x-producer-seq":%d}}}`, key, max(i, 1))).expect(200)
	}
	r.send("PUT /api/queues/%2F/meter/bookmarks/archive", `{"offset":2}`).expect(200)
	r.backend.Uplinks = []api.Uplink{{Name: "centre", VHost: "/", Queue: "meter", State: "down", Lag: 3, LastErrorAt: time.UnixMilli(1_700_000_000_500)}}
	r.backend.Replication = &api.Replication{Name: "a", Role: api.RoleLeader, Leader: "a", Epoch: 4, InSync: true, MinCopies: 2, Followers: []api.Follower{
		{Name: "b", LagBytes: 99}, {Name: "c", LagBytes: 1 << 40, LagSeconds: 7.5}, {Name: "b", InSync: true},
	}}
	return r
}

func (r *rig) becomeFollower() {
	r.backend = Backend{
		Directory: r.backend.Directory, Health: errors.New("catching up"),
		Replication: &api.Replication{Name: "b", Role: api.RoleFollower, Leader: "a", Epoch: 4, LagBytes: 123},
	}
}

func TestMetricsSayWhatHappened(t *testing.T) {
	r := newBusyRig(t)
	series := r.scrape()
	series.expect(t,
		"runnel_healthy 1", "runnel_alarm 0", "runnel_streams 1", "runnel_queues 1", "runnel_repeats_total 1", "runnel_unroutable_total 1",
		"runnel_disk_budget_bytes 1073741824",
		`runnel_queue_messages{vhost="/",queue="jobs"} 1`,
		`runnel_stream_published_total{vhost="/",stream="meter"} 3`,
		`runnel_stream_published_bytes_total{vhost="/",stream="meter"} 15`,
		`runnel_stream_next_offset{vhost="/",stream="meter"} 4`,
		`runnel_stream_consumer_lag{vhost="/",stream="meter",consumer="archive"} 2`,
		`runnel_stream_consumer_state{vhost="/",stream="meter",consumer="archive",state="absent"} 1`,
		`runnel_uplink_up{uplink="centre",vhost="/",queue="meter"} 0`,
		`runnel_uplink_lag{uplink="centre",vhost="/",queue="meter"} 3`,
		`runnel_uplink_last_success_timestamp_seconds{uplink="centre",vhost="/",queue="meter"} 0`,
		`runnel_uplink_last_error_timestamp_seconds{uplink="centre",vhost="/",queue="meter"} 1700000000.5`,
		"runnel_replication_leader 1", "runnel_replication_epoch 4", "runnel_replication_copies 2",
		`runnel_follower_in_sync{follower="b"} 1`,
		`runnel_follower_lag_bytes{follower="c"} 1099511627776`,
		`runnel_follower_lag_seconds{follower="c"} 7.5`)
	if syncs := series["runnel_sync_duration_seconds_count"]; syncs == "0" || syncs != series[`runnel_sync_duration_seconds_bucket{le="+Inf"}`] {
		t.Errorf("the histogram counts %q syncs", syncs)
	}

	r.becomeFollower()
	series = r.scrape()
	series.expect(t, "runnel_healthy 0", "runnel_replication_leader 0", "runnel_replication_lag_bytes 123",
		`runnel_replication_info{name="b",role="follower",leader="a"} 1`)
	if value, present := series["runnel_published_total"]; present {
		t.Errorf("a follower claims %s publishes", value)
	}
}

func TestMetricsNeedTheRightToSeeEverything(t *testing.T) {
	r := newRig(t)
	r.addUser("prometheus", "monitoring")
	r.addUser("tenant", "management")
	r.send("GET /metrics", "", as("prometheus")).expect(200, "runnel_healthy")
	r.send("GET /metrics", "", as("tenant")).expect(403, "monitoring")
	r.send("GET /metrics", "", as("nobody")).expect(401)
}

func TestTheManualListsExactlyTheMetrics(t *testing.T) {
	r := newBusyRig(t)
	r.send("PUT /api/queues/%2F/delay", `{"durable": true, "arguments": {"x-dead-letter-exchange": ""}}`).expect(201)
	r.leaveMQTTSession()
	r.fs.SetCapacity(1 << 30)
	testenv.Eventually(t, "a look at the disk", func() bool { return r.broker.Disk().TotalBytes > 0 })
	text := r.send("GET /metrics", "").Body.String()
	r.becomeFollower()
	text += r.send("GET /metrics", "").Body.String()
	served := map[string]bool{}
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (\S+)`).FindAllStringSubmatch(text, -1) {
		served[match[1]] = true
	}
	manual, err := os.ReadFile(monitoringDoc)
	r.must(err)
	listed := map[string]bool{}
	for _, name := range regexp.MustCompile(`\b(runnel|process)_[a-zA-Z_]+`).FindAllString(string(manual), -1) {
		name = strings.TrimSuffix(name, "_bucket")
		listed[strings.Replace(name, "KIND", "queue", 1)], listed[strings.Replace(name, "KIND", "stream", 1)] = true, true
	}
	for _, name := range slices.Sorted(maps.Keys(served)) {
		if !listed[name] {
			t.Errorf("%s is not in the manual", name)
		}
		delete(listed, name)
	}
	for name := range listed {
		t.Errorf("the manual has %s, which is not served", name)
	}
}

func TestPromtoolAcceptsTheManualsRules(t *testing.T) {
	manual, err := os.ReadFile(monitoringDoc)
	if err != nil {
		t.Fatal(err)
	}
	_, rules, _ := strings.Cut(string(manual), "```yaml\ngroups:")
	rules, _, _ = strings.Cut(rules, "```")
	file := filepath.Join(t.TempDir(), "rules.yml")
	if err := os.WriteFile(file, []byte("groups:"+rules), 0o600); err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command(testenv.Program(t, "promtool"), "check", "rules", file).CombinedOutput()
	if want := fmt.Sprintf(" %d rules found", max(strings.Count(rules, "alert:"), 1)); err != nil || !strings.Contains(string(output), want) {
		t.Errorf("promtool: %v\n%s", err, output)
	}
}

func TestPromtoolAcceptsTheMetricsWhateverTheNames(t *testing.T) {
	promtool := testenv.Program(t, "promtool")
	r := newBusyRig(t)
	v, _ := r.broker.VHost("/")
	session := v.NewSession()
	defer session.Close()
	names := []string{`"`, `\`, `\"`, `\n`, "a\"} 1\nrunnel_healthy 0", "\x00", "\r", "\xff", "\xfe", "\ufffd", "\ufffdFF", "räv 🦊", "# HELP"}
	for _, name := range names {
		// A queue's name loses its line ends when it is declared, and a bookmark's does not.
		stream := "s" + strings.NewReplacer("\n", "N", "\r", "R").Replace(name)
		_, err := session.DeclareQueue(&schema.QueueSpec{Name: stream, Durable: true, Arguments: amqp.Table{}.With(settings.ArgQueueType, amqp.String(settings.TypeStream))})
		r.must(err)
		q, err := v.Inspect(stream)
		r.must(err)
		for _, bookmark := range names {
			_, err := q.SetBookmark(bookmark, queue.Position{Kind: queue.AtFirst})
			r.must(err)
		}
	}
	lags := 0
	for series := range r.scrape() {
		if strings.HasPrefix(series, `runnel_stream_consumer_lag{vhost="/",stream="s`) {
			lags++
		}
	}
	if want := len(names) * len(names); lags != want {
		t.Errorf("%d bookmarks have a lag, want %d", lags, want)
	}
	for range 2 {
		check := exec.Command(promtool, "check", "metrics")
		check.Stdin = r.send("GET /metrics", "").Body
		if output, err := check.CombinedOutput(); err != nil || len(output) > 0 {
			t.Errorf("promtool: %v\n%s", err, output)
		}
		r.becomeFollower()
	}
}

func TestALongScrapeIsCompressedOnRequest(t *testing.T) {
	r := newRig(t)
	r.declareQueues(100) // the fewest that are compressed
	const last = `runnel_queue_rejected_total{vhost="/",queue="q00099"} 0` + "\n"
	r.send("GET /metrics", "", withHeader("Accept-Encoding", "gzip;q=0")).expect(200, last)
	got := r.send("GET /metrics", "", withHeader("Accept-Encoding", "br, gzip"))
	unpacked, err := gzip.NewReader(got.Body)
	r.must(err)
	text, err := io.ReadAll(unpacked)
	if err != nil || got.Header().Get("Content-Encoding") != "gzip" || !strings.HasSuffix(string(text), last) {
		t.Errorf("got %v and %d bytes, with the headers %v", err, len(text), got.Header())
	}
}

func BenchmarkWatchingTenThousandQueues(b *testing.B) {
	r := newRig(b)
	r.declareQueues(10_000)
	for _, path := range []string{"/metrics", "/page/snapshot"} {
		b.Run(filepath.Base(path), func(b *testing.B) {
			b.ReportAllocs()
			var sent int
			for b.Loop() {
				sent = r.send("GET "+path, "", withHeader("Accept-Encoding", "gzip")).Body.Len()
			}
			b.ReportMetric(float64(sent), "bytes-sent")
		})
	}
}
