package streams

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const keepLast, routingKey = "x-stream-keep-last", "x-stream-routing-key"

// keyedStream gets all that is published to an exchange of its own.
type keyedStream struct {
	*harness.Stream
	exchange string
}

func newKeyed(t *testing.T, b *harness.Broker, args table) keyedStream {
	t.Helper()
	s := keyedStream{b.NewStream(t, harness.WithSmallSegments(args)), harness.UniqueName("sensors")}
	c := b.Connect(t)
	must(t, c.ExchangeDeclare(s.exchange, "fanout", true, false, false, false, nil))
	must(t, c.QueueBind(s.Name, "", s.exchange, false, nil))
	return s
}

// put publishes words like "a=1", each with the key before the sign. "a=" has an empty body.
func (s keyedStream) put(words string) {
	s.T.Helper()
	c := s.Broker.Confirming(s.T)
	defer c.Conn.Close()
	for word := range strings.FieldsSeq(words) {
		key, value, _ := strings.Cut(word, "=")
		if value == "" {
			word = ""
		}
		c.Route(s.exchange, key, harness.Persistent(word))
	}
}

// flood fills some segments with a key that it then ends.
func (s keyedStream) flood() {
	s.T.Helper()
	c := s.Broker.Confirming(s.T)
	defer c.Conn.Close()
	for range 6 {
		c.Route(s.exchange, "flood", message{Body: make([]byte, harness.SmallSegmentBytes)})
	}
	c.Route(s.exchange, "flood", message{})
}

func (s keyedStream) subscribe(prefetch int, args table) *harness.Subscription {
	s.T.Helper()
	return s.Broker.Connect(s.T).Prefetch(prefetch).SubscribeWith(s.Name, harness.ConsumeFlags{}, args)
}

func (s keyedStream) browse(query string) (page api.Messages) {
	s.T.Helper()
	status, body := s.Broker.CallAPI(s.T, "GET", "queues/%2F/"+s.Name+"/messages?"+query, nil)
	if status != http.StatusOK {
		s.T.Fatalf("%s: %d %s", query, status, body)
	}
	must(s.T, json.Unmarshal([]byte(body), &page))
	return page
}

func payloads(page api.Messages) string {
	var words []string
	for _, m := range page.Messages {
		words = append(words, m.Payload)
	}
	return strings.Join(words, " ")
}

func (s keyedStream) expectCurrent(words string) {
	s.T.Helper()
	harness.ExpectEqual(s.T, "the current values", payloads(s.browse("offset=current")), words)
}

// awaitDropped waits until retention has taken the segment with the first message.
func (s keyedStream) awaitDropped() {
	s.T.Helper()
	eventually(s.T, "the first segment to go", func() bool { return s.Broker.Segments()[0].FirstOffset > 1 })
}

func TestTheNewestMessageOfEachKeyOutlivesRetentionWithItsOffsetAndTime(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := newKeyed(t, b, table{keepLast: true, "x-max-length": 2})
		s.put("a=1 b=1 c=1 a=2 c=")
		b.Confirming(t).Route(s.exchange, "full", harness.FullMessage())
		before := s.browse("offset=current").Messages
		s.flood()
		s.awaitDropped()
		restart()
		harness.ExpectEqual(t, "the current values", s.browse("offset=current").Messages, before)

		run := s.subscribe(10, harness.From("current"))
		for i, d := range run.Expect("b=1 a=2") {
			harness.ExpectEqual(t, "the offset", d.Headers["x-stream-offset"], []int64{2, 4}[i])
			harness.ExpectOrigin(t, d, s.exchange, string(d.Body[:1]))
		}
		run.Next()
		s.put("b=2 b=3")
		run.Expect("b=2 b=3")

		// Other starts find them too, but for the one that has been replaced.
		for _, start := range []any{"first", 1, 4, "1h"} {
			s.subscribe(1, harness.From(start)).Expect("a=2")
		}
	})
}

func TestCurrentValuesOutliveTheirAgeButNotAPurge(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := newKeyed(t, b, table{keepLast: true, "x-max-age": "1s"})
	s.put("a=1 b=1 a=2")
	s.AwaitCount(2, 2)
	s.expectCurrent("b=1 a=2")
	harness.ExpectEqual(t, "the purged messages", s.Purge(), 2)
	s.put("c=1")
	b.KillAndRestart()
	s.expectCurrent("c=1")
}

func TestCurrentValuesAreThoseOfTheMomentOfTheConsume(t *testing.T) {
	t.Parallel()
	s := newKeyed(t, harness.StartBroker(t), table{keepLast: true})
	s.put("a=1 b=1 c=1 d=1 b=2")
	run := s.subscribe(1, table{"x-stream-offset": "current", "x-stream-lag": true})
	d := run.Expect("a=1")[0]
	harness.ExpectEqual(t, "the lag", d.Headers["x-stream-lag"], int64(3))
	s.put("b=3 c= b=4")
	for _, want := range []string{"c=1", "d=1", "b=2", "b=3", "", "b=4"} {
		must(t, d.Ack(false))
		d = run.Next()
		harness.ExpectEqual(t, "the next message", string(d.Body), want)
	}
}

func TestAConsumerThatStopsAtTheEndGetsEveryKeyHoweverManyChangeMeanwhile(t *testing.T) {
	t.Parallel()
	const keys = 6000
	b := harness.StartBroker(t)
	s, publisher := newKeyed(t, b, table{keepLast: true}), b.Confirming(t)
	setAll := func() {
		for key := range keys {
			must(t, publisher.Publish(s.exchange, strconv.Itoa(key), false, false, message{Body: []byte("v")}))
		}
		publisher.Route(s.exchange, "0", harness.Persistent("v"))
	}
	setAll()
	run := s.subscribe(1000, table{"x-stream-offset": "current", stopAtEndKey: true})
	setAll()
	s.subscribe(1, table{"x-stream-offset": "current"}).Next() // the index has seen them now
	seen := map[string]bool{}
	for d := range run.Deliveries {
		seen[d.RoutingKey] = true
		must(t, d.Ack(false))
	}
	harness.ExpectEqual(t, "the keys", len(seen), keys)
}

func TestCurrentValuesJoinABusyTailWithNoGapOrRepeat(t *testing.T) {
	t.Parallel()
	const keys, rounds = 20, 300
	b := harness.StartBroker(t)
	s, publisher := newKeyed(t, b, table{keepLast: true}), b.Connect(t)
	var runs []*harness.Subscription
	for round := range rounds {
		for key := range keys {
			must(t, publisher.Publish(s.exchange, strconv.Itoa(key), false, false, message{Body: []byte(strconv.Itoa(round*keys + key))}))
		}
		if round%60 == 30 {
			runs = append(runs, b.Connect(t).SubscribeWith(s.Name, harness.ConsumeFlags{NoAck: true}, harness.From("current")))
		}
	}
	// The keys take turns, so their current values are consecutive.
	for _, run := range runs {
		first, _ := strconv.Atoi(string(run.Next().Body))
		for want := first + 1; want < rounds*keys; want++ {
			if got := string(run.Next().Body); got != strconv.Itoa(want) {
				t.Fatalf("a consumer that began at %d got %s, want %d", first, got, want)
			}
		}
	}
}

func TestAKeptMessageIsRequeuedAndBookmarkedLikeAnyOther(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := newKeyed(t, b, table{keepLast: true, "x-max-length": 1})
	s.put("a=1 b=1 c=1")
	large := message{Body: harness.Noise(600 * harness.KiB)}
	b.Confirming(t).Route(s.exchange, "large", large)
	s.flood()
	s.awaitDropped()
	consume := func() <-chan amqp091.Delivery {
		deliveries, err := b.Connect(t).Consume(s.Name, "panel", false, false, false, false, harness.Flagged(harness.From("current")))
		must(t, err)
		return deliveries
	}
	expect := func(deliveries <-chan amqp091.Delivery, body string) amqp091.Delivery {
		t.Helper()
		d := testenv.Receive(t, "a delivery", deliveries)
		if string(d.Body) != body {
			t.Fatalf("got %.20q, want %.20q", d.Body, body)
		}
		return d
	}
	deliveries := consume()
	must(t, expect(deliveries, "a=1").Ack(false))
	second := expect(deliveries, "b=1")
	expect(deliveries, "c=1")
	expect(deliveries, string(large.Body))
	must(t, second.Reject(true))
	harness.ExpectEqual(t, "redelivered", expect(deliveries, "b=1").Redelivered, true)
	b.Restart()
	expect(consume(), "b=1")
}

func TestAConsumerThatRetentionOvertakesStillGetsTheNewestOfEachKey(t *testing.T) {
	t.Parallel()
	s := newKeyed(t, harness.StartBroker(t), table{keepLast: true, "x-max-length": 1})
	s.put("a=1 b=1 b=2 c=1")
	run := s.subscribe(1, harness.From("first"))
	d := run.Expect("a=1")[0]
	s.flood()
	s.awaitDropped()
	for _, want := range []string{"b=2", "c=1"} {
		must(t, d.Ack(false))
		d = run.Expect(want)[0]
	}
}

func TestRoutingKeyPatternsSelectOnAnyStreamAndCombineWithFilters(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	plain, keyed := newKeyed(t, b, nil), newKeyed(t, b, table{keepLast: true})
	for _, s := range []keyedStream{plain, keyed} {
		s.put("hall.1.temp=1 hall.1.door=1 yard.temp=1 hall=1 hall.1.temp=2")
		b.Confirming(t).Route(s.exchange, "hall.2.temp", harness.WithHeaders("alarm", table{"x-stream-filter-value": "high"}))
		b.Confirming(t).Route(s.exchange, "yard.gate", harness.WithHeaders("other", table{"x-stream-filter-value": "high"}))
		s.put("hall.9.temp=end")
		s.subscribe(0, table{routingKey: "hall.*.temp"}).Expect("hall.1.temp=1 hall.1.temp=2 alarm hall.9.temp=end")
		s.subscribe(0, table{routingKey: []any{"hall", "#.door", "hall.9.#"}}).Expect("hall.1.door=1 hall=1 hall.9.temp=end")
		s.subscribe(0, table{routingKey: "yard.#", "x-stream-filter": "high"}).Expect("other")
		harness.ExpectEqual(t, "the page", payloads(s.browse("key=hall&key=yard.*")), "yard.temp=1 hall=1 other")
	}
	keyed.subscribe(0, table{routingKey: "#.temp", "x-stream-offset": "current"}).Expect("yard.temp=1 hall.1.temp=2 alarm")
	for _, bad := range []any{7, []any{}, []any{"a", true}, strings.Repeat("k", 256)} {
		plain.ExpectConsumeRefused("", table{routingKey: bad}, routingKey)
	}
	plain.ExpectConsumeRefused("", harness.From("current"), keepLast)
	c := b.Connect(t)
	c.ExpectRefusal(c.DeclareQueue("classic", harness.QueueFlags{}, table{keepLast: true}), keepLast)
	c = b.Connect(t)
	c.ExpectRefusal(c.DeclareStream(plain.Name, harness.WithSmallSegments(table{keepLast: true})), keepLast)
}

func TestANewKeyPastTheLimitIsRefusedByName(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_KEYS=3")
	s, other := newKeyed(t, b, table{keepLast: true}), newKeyed(t, b, nil)
	s.put("a=1 b=1 c=1 a=2")
	harness.ExpectEqual(t, "the nacks", b.Confirming(t).Offer(s.exchange, "d", harness.Persistent("d=1")), 1)
	b.AwaitLine(t, `limits\.max_keys`, `"routing_key":"d"`)
	c := b.Connect(t)
	must(t, c.Publish(s.exchange, "d", false, false, harness.Persistent("d=1")))
	c.ExpectClosed(amqp091.PreconditionFailed, `limits\.max_keys`)
	status, body := b.CallAPI(t, "POST", "exchanges/%2F/"+s.exchange+"/publish", table{"routing_key": "d", "payload": "d=1"})
	if status != http.StatusBadRequest || !strings.Contains(body, "limits.max_keys") {
		t.Errorf("a publish over HTTP got %d %s", status, body)
	}
	other.put("x=1")
	b.Shell(t).Fails(1, `limits\.max_keys`, "streams", "retention", other.Name, "--keep-last")
	s.put("b= d=2")
	s.expectCurrent("c=1 a=2 d=2")

	// What is stored opens under a lower limit, and a delete gives its room back.
	b.Env = append(b.Env, "RUNNEL_LIMITS_MAX_KEYS=1")
	b.Restart()
	s.put("c=2")
	s.expectCurrent("a=2 d=2 c=2")
	s.Delete()
	b.Shell(t).Ok("streams", "retention", other.Name, "--keep-last")
}

func TestAProducersMessageAfterARefusedKeyIsNotStoredAheadOfIt(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_KEYS=2")
	s, c := newKeyed(t, b, table{keepLast: true}), b.Confirming(t)
	s.put("old=1")
	send := func() (acked []bool) {
		var confirms []*amqp091.DeferredConfirmation
		for i, key := range []string{"a", "b", "a"} {
			m := harness.WithHeaders(fmt.Sprint(key, "=", i), table{"x-producer-id": "p", "x-producer-seq": i})
			confirm, err := c.PublishWithDeferredConfirm(s.exchange, key, false, false, m)
			must(t, err)
			confirms = append(confirms, confirm)
		}
		for _, confirm := range confirms {
			acked = append(acked, c.AwaitConfirm(confirm))
		}
		return acked
	}
	harness.ExpectEqual(t, "the acks", send(), []bool{true, false, false})
	s.put("old=")
	harness.ExpectEqual(t, "the acks", send(), []bool{true, true, true})
	s.expectCurrent("b=1 a=2")
}

func TestOperatorsTurnKeepLastOnAndReadCurrentValues(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s, sh := newKeyed(t, b, nil), b.Shell(t)
	s.put("hall.a=1 hall.b=1 yard.c=1 hall.a=2")
	sh.Fails(1, keepLast, "tail", s.Name, "--from", "current")
	sh.Ok("streams", "retention", s.Name, "--keep-last", "--max-length", "1").Shows("the last of each key")
	s.flood()
	s.awaitDropped()
	b.KillAndRestart()
	sh = b.Shell(t)
	sh.Ok("tail", s.Name, "--from", "current", "--key", "hall.#", "--no-follow", "--offsets").Is("2\thall.b=1\n4\thall.a=2\n")
	sh.Ok("streams", "show", s.Name).Shows("Keys 3")
	sh.Fails(1, "only a consumer", "bookmarks", "set", s.Name, "reader", "current")

	page := s.browse("offset=current&count=2")
	harness.ExpectEqual(t, "the first page", []any{payloads(page), page.End}, []any{"hall.b=1 yard.c=1", false})
	page = s.browse(fmt.Sprint("offset=current&from=", page.NextOffset))
	harness.ExpectEqual(t, "the second page", []any{payloads(page), page.End}, []any{"hall.a=2", true})

	backup := harness.NewBroker(t)
	backup.DataDir, backup.Crashed = filepath.Join(t.TempDir(), "backup"), true
	sh.Ok("backup", backup.DataDir)
	sh.Ok("check", "--data-dir", backup.DataDir)
	backup.Start()
	backup.Shell(t).Ok("tail", s.Name, "--from", "current", "--no-follow").Is("hall.b=1\nyard.c=1\nhall.a=2\n")

	sh.Ok("streams", "retention", s.Name, "--no-keep-last").Lacks("key")
	sh.Ok("tail", s.Name, "--from", "first", "--key", "hall.#", "--no-follow").Is("")
	sh.Ok("streams", "create", "made", "--keep-last")
	sh.Ok("tail", "made", "--from", "current", "--no-follow").Is("")
}
