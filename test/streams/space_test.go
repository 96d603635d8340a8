package streams

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"runnel/test/harness"
)

const retainForKey = "x-stream-retain-for"

func TestRetentionWaitsForTheNamedBookmarks(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-length": 1, retainForKey: "archive, billing"}))
		s.PublishSized(6*harness.PerSmallSegment, harness.KiB)
		s.Bookmark("archive", nil, s.Published)
		restart()
		s.PublishSized(1, harness.KiB)
		s.ExpectCount(s.Published) // billing has yet to come

		const read = 3 * harness.PerSmallSegment
		s.Bookmark("billing", nil, read)
		s.AwaitCount(s.Published-read, s.Published-read+harness.PerSmallSegment)
		s.ExpectResume("billing", read+1)
	})
}

func TestRetainForComesFromTheConfigUnlessGiven(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	b.Configure("[[streams.defaults]]\npattern = \"*\"\nmax_length = 1\nretain_for = [\"archive\"]\n")
	b.Start()
	byDefault, forNobody := b.NewStream(t, harness.WithSmallSegments(nil)), b.NewStream(t, harness.WithSmallSegments(table{retainForKey: ""}))
	for _, s := range []*harness.Stream{byDefault, forNobody} {
		s.PublishSized(3*harness.PerSmallSegment, harness.KiB)
	}
	byDefault.ExpectCount(byDefault.Published)
	forNobody.AwaitCount(1, harness.PerSmallSegment+1)
}

func TestBadRetainForIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	var many []any
	for i := range 65 {
		many = append(many, fmt.Sprint(i))
	}
	for _, value := range []any{7, []any{"a", 7}, []any{""}, strings.Repeat("n", 256), many} {
		c := b.Connect(t)
		c.ExpectRefusal(c.DeclareStream("s", table{retainForKey: value}), retainForKey, "up to 64 bookmark names")
	}
	c := b.Connect(t)
	c.ExpectRefusal(c.DeclareQueue("classic", harness.QueueFlags{}, table{retainForKey: "a"}), retainForKey, "stream")

	c = b.Connect(t)
	must(t, c.DeclareStream("s", table{retainForKey: "b,a"}))
	must(t, c.DeclareStream("s", table{retainForKey: []any{"a", "b"}}))
	c.ExpectRefusal(c.DeclareStream("s", table{retainForKey: "a"}), "inequivalent", retainForKey)
}

func TestDropOldestKeepsPublishersGoingAndLogsTheLoss(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_STORAGE_BUDGET=4MiB", "RUNNEL_STORAGE_WHEN_FULL=drop-oldest")
	s := b.NewStream(t, table{"x-stream-max-segment-size-bytes": 256 * harness.KiB, "x-max-length": 1, retainForKey: "absent"})
	for range 40 {
		s.PublishSized(8, 32*harness.KiB)
	}
	if used := b.SegmentBytes(); used > 4*harness.MiB || used < 2*harness.MiB {
		t.Errorf("the segments take %d bytes of a budget of 4 MiB", used)
	}
	b.AwaitLine(t, "dropped messages that had not been read", `"first_offset":1,`, `"furthest_behind":"absent"`)
	s.Consume("absent", nil).ExpectRange(s.Oldest(), s.Published)
}

func TestTrickledReadingsShrinkToAQuarter(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_STORAGE_SYNC=interval")
	s := b.NewStream(t, nil)
	rng, temperature := rand.New(rand.NewPCG(1, 2)), 21.0
	var sent []string
	for i := range 2000 {
		temperature += rng.NormFloat64() / 10
		sensor := fmt.Sprintf("greenhouse-%02d", i%12)
		sent = append(sent, fmt.Sprintf(`{"sensor":%q,"time":"2026-03-14T%02d:%02d:%02dZ","temperature":%.2f,"humidity":%.1f,"battery":%d,"status":"ok"}`,
			sensor, i/3600, i/60%60, i%60, temperature, 55+5*rng.Float64(), 97-i/500))
		// Waiting for each confirm makes each reading a write of its own.
		s.Send(message{ContentType: "application/json", DeliveryMode: 2, Headers: table{"x-stream-filter-value": sensor}, Body: []byte(sent[i])})
	}
	b.Stop()
	plain := b.SegmentBytes()
	b.Env = append(b.Env, "RUNNEL_STORAGE_COMPRESS_AFTER=1ms")
	b.Start()
	eventually(t, "the segment to be compressed", func() bool { return len(b.QueueFiles("*.segz")) == 1 && b.SegmentBytes() == 0 })
	var packed int64
	for _, size := range b.QueueFiles("*") {
		packed += size
	}
	if t.Logf("%d bytes became %d", plain, packed); packed > plain/4 {
		t.Errorf("the stream's files take %d bytes, and its segment took %d", packed, plain)
	}

	b.KillAndRestart()
	all := s.Consume("", harness.From("1h"))
	for i, want := range sent {
		harness.ExpectEqual(t, "a body", string(all.Expect(i+1).Body), want)
	}
	all.ExpectNoMore()
	s.Consume("", table{harness.OffsetKey: 1000, "x-stream-filter": "greenhouse-00"}).Expect(1009, 1021)
}
