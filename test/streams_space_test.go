package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

const retainForKey = "x-stream-retain-for"

func TestRetentionWaitsForTheNamedBookmarks(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, withSmallSegments(table{"x-max-length": 1, retainForKey: "archive, billing"}))
		s.publishSized(6*perSmallSegment, kib)
		s.bookmark("archive", nil, s.published)
		restart()
		s.publishSized(1, kib)
		s.expectCount(s.published) // billing has yet to come

		const read = 3 * perSmallSegment
		s.bookmark("billing", nil, read)
		s.awaitCount(s.published-read, s.published-read+perSmallSegment)
		s.expectResume("billing", read+1)
	})
}

func TestRetainForComesFromTheConfigUnlessGiven(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.configure("[[streams.defaults]]\npattern = \"*\"\nmax_length = 1\nretain_for = [\"archive\"]\n")
	b.start()
	byDefault, forNobody := b.newStream(t, withSmallSegments(nil)), b.newStream(t, withSmallSegments(table{retainForKey: ""}))
	for _, s := range []*stream{byDefault, forNobody} {
		s.publishSized(3*perSmallSegment, kib)
	}
	byDefault.expectCount(byDefault.published)
	forNobody.awaitCount(1, perSmallSegment+1)
}

func TestBadRetainForIsRefused(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	var many []any
	for i := range 65 {
		many = append(many, fmt.Sprint(i))
	}
	for _, value := range []any{7, []any{"a", 7}, []any{""}, strings.Repeat("n", 256), many} {
		c := b.connect(t)
		c.expectRefusal(c.declare("s", table{retainForKey: value}), retainForKey, "up to 64 bookmark names")
	}
	c := b.connect(t)
	c.expectRefusal(c.declareQueue("classic", queueFlags{}, table{retainForKey: "a"}), retainForKey, "stream")

	c = b.connect(t)
	must(t, c.declare("s", table{retainForKey: "b,a"}))
	must(t, c.declare("s", table{retainForKey: []any{"a", "b"}}))
	c.expectRefusal(c.declare("s", table{retainForKey: "a"}), "inequivalent", retainForKey)
}

func TestDropOldestKeepsPublishersGoingAndLogsTheLoss(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_STORAGE_BUDGET=4MiB", "RUNNEL_STORAGE_WHEN_FULL=drop-oldest")
	s := b.newStream(t, table{"x-stream-max-segment-size-bytes": 256 * kib, "x-max-length": 1, retainForKey: "absent"})
	for range 40 {
		s.publishSized(8, 32*kib)
	}
	if used := b.segmentBytes(); used > 4*mib || used < 2*mib {
		t.Errorf("the segments take %d bytes of a budget of 4 MiB", used)
	}
	b.awaitLine(t, "dropped messages that had not been read", `"first_offset":1,`, `"furthest_behind":"absent"`)
	s.consume("absent", nil).expectRange(s.oldest(), s.published)
}

func TestTrickledReadingsShrinkToAQuarter(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_STORAGE_SYNC=interval")
	s := b.newStream(t, nil)
	rng, temperature := rand.New(rand.NewPCG(1, 2)), 21.0
	var sent []string
	for i := range 2000 {
		temperature += rng.NormFloat64() / 10
		sensor := fmt.Sprintf("greenhouse-%02d", i%12)
		sent = append(sent, fmt.Sprintf(`{"sensor":%q,"time":"2026-03-14T%02d:%02d:%02dZ","temperature":%.2f,"humidity":%.1f,"battery":%d,"status":"ok"}`,
			sensor, i/3600, i/60%60, i%60, temperature, 55+5*rng.Float64(), 97-i/500))
		// Waiting for each confirm makes each reading a write of its own.
		s.send(message{ContentType: "application/json", DeliveryMode: 2, Headers: table{"x-stream-filter-value": sensor}, Body: []byte(sent[i])})
	}
	b.stop()
	plain := b.segmentBytes()
	b.env = append(b.env, "RUNNEL_STORAGE_COMPRESS_AFTER=1ms")
	b.start()
	eventually(t, "the segment to be compressed", func() bool { return len(b.queueFiles("*.segz")) == 1 && b.segmentBytes() == 0 })
	var packed int64
	for _, size := range b.queueFiles("*") {
		packed += size
	}
	if t.Logf("%d bytes became %d", plain, packed); packed > plain/4 {
		t.Errorf("the stream's files take %d bytes, and its segment took %d", packed, plain)
	}

	b.killAndRestart()
	all := s.consume("", from("1h"))
	for i, want := range sent {
		expectEqual(t, "a body", string(all.expect(i+1).Body), want)
	}
	all.expectNoMore()
	s.consume("", table{offsetKey: 1000, "x-stream-filter": "greenhouse-00"}).expect(1009, 1021)
}
