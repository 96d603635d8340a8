package shovels

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/internal/link"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
)

// rig is a broker in memory with its shovels.
type rig struct {
	*testing.T
	*Set
	session *broker.Session
	stop    func()
}

func start(t *testing.T, fs *memfs.FS, memory int64) *rig {
	cfg, logger := config.Default(), slog.New(slog.DiscardHandler)
	cfg.DataDir = "/data"
	cfg.Limits.Memory = cmp.Or(memory, cfg.Limits.Memory)
	b, err := broker.Open(broker.Options{Config: cfg, Logger: logger, FS: fs})
	testenv.Must(t, err)
	links := link.NewSet(b, logger)
	v, _ := b.VHost("/")
	r := &rig{T: t, Set: Start(b, links, logger), session: v.NewSession()}
	r.stop = sync.OnceFunc(func() {
		r.Close()
		links.Close()
		r.session.Close()
		b.Close()
	})
	t.Cleanup(r.stop)
	return r
}

func newRig(t *testing.T) *rig { return start(t, memfs.New(), 0) }

// put sets a shovel within the broker.
func (r *rig) put(name, fields string) {
	r.Helper()
	_, err := r.broker.PutParameter(policy.Parameter{VHost: "/", Component: "shovel", Name: name, Value: `{"src-uri":"amqp://","dest-uri":"amqp://",` + fields + `}`})
	testenv.Must(r.T, err)
}

func (r *rig) remove(name string) {
	r.Helper()
	testenv.Must(r.T, r.broker.DeleteParameter("/", "shovel", name))
}

func (r *rig) declare(name, kind string) {
	r.Helper()
	_, err := r.session.DeclareQueue(&schema.QueueSpec{Name: name, Durable: true, Arguments: amqp.Table{}.With(settings.ArgQueueType, amqp.String(kind))})
	testenv.Must(r.T, err)
}

func (r *rig) publish(exchange, key, bodies string) {
	r.Helper()
	for body := range strings.FieldsSeq(bodies) {
		_, err := r.session.Publish(broker.NewPublication(exchange, key, amqp.BasicProperties{DeliveryMode: 2}.Append(nil), []byte(body)))
		testenv.Must(r.T, err)
	}
}

// holds returns the bodies that wait in a queue, or "missing".
func (r *rig) holds(name string) string {
	q, err := r.session.VHost().Inspect(name)
	if err != nil {
		return "missing"
	}
	from, err := q.ParseSelection(amqp.Table{}.With(queue.OffsetHeader, amqp.String("first")))
	testenv.Must(r.T, err)
	page, err := q.Browse(from, queue.PageLimits{Messages: queue.MaxPageMessages, BodyBytes: 100})
	testenv.Must(r.T, err)
	var bodies []string
	for _, m := range page.Messages {
		bodies = append(bodies, string(m.Body))
	}
	return strings.Join(bodies, " ")
}

func (r *rig) await(name, bodies string) {
	r.Helper()
	testenv.Eventually(r.T, fmt.Sprintf("%s holds %q", name, bodies), func() bool { return r.holds(name) == bodies })
}

func (r *rig) awaitState(name, state, reason string) {
	r.Helper()
	testenv.Eventually(r.T, fmt.Sprintf("%s is %s with %q", name, state, reason), func() bool {
		s := r.find(name)
		return s.State == state && strings.Contains(s.Reason, reason)
	})
}

func (r *rig) find(name string) api.Shovel {
	for _, s := range r.Describe() {
		if s.Name == name {
			return s
		}
	}
	return api.Shovel{State: "gone"}
}

func TestAShovelDeclaresItsQueuesAndMovesWhatComes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.put("s", `"src-queue":"a","dest-queue":"b","dest-queue-args":{"x-queue-type":"stream"}`)
	r.publish("", "a", "1 2 3")
	r.await("b", "1 2 3")
	r.Restart("/", "s")
	r.publish("", "a", "4")
	r.await("b", "1 2 3 4")
	r.remove("s")
	r.publish("", "a", "5")
	if q, _ := r.session.Queue("b"); r.holds("a") != "5" || !q.IsStream() {
		t.Errorf("a holds %q, and b is a stream: %v", r.holds("a"), q.IsStream())
	}
}

func TestAShovelDeletesItselfAndMayMoveMessagesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declare("a", "classic")
	r.publish("", "a", "1 2 3 4 5")
	for _, step := range []struct{ fields, a, b string }{
		{`"src-queue":"a","dest-queue":"b","src-delete-after":2`, "3 4 5", "1 2"},
		{`"src-queue":"b","dest-queue":"a","src-delete-after":"queue-length"`, "3 4 5 1 2", ""},
		{`"src-queue":"b","dest-queue":"a","src-delete-after":"queue-length"`, "3 4 5 1 2", ""},
		{`"src-queue":"a","dest-queue":"b","delete-after":"queue-length"`, "", "3 4 5 1 2"},
	} {
		r.put("move", step.fields)
		r.awaitState("move", "gone", "")
		if a, b := r.holds("a"), r.holds("b"); a != step.a || b != step.b {
			t.Errorf("%s: a holds %q, and b %q", step.fields, a, b)
		}
	}
}

func TestAFinishedShovelLeavesNoBookmarkForTheNextOfItsName(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declare("s", "stream")
	r.publish("", "s", "1 2 3")
	for _, to := range []string{"a", "b"} {
		r.put("copy", `"src-queue":"s","src-delete-after":"queue-length","dest-queue":"`+to+`"`)
		r.awaitState("copy", "gone", "")
		if got := r.holds(to); got != "1 2 3" {
			t.Errorf("%s holds %q", to, got)
		}
	}
}

func TestADeadLetterThatIsMovedBackIsNoDuplicate(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declare("failed", "classic")
	_, err := r.session.DeclareQueue(&schema.QueueSpec{Name: "jobs", Durable: true, Arguments: amqp.Table{}.With("x-message-deduplication", amqp.Bool(true)).
		With("x-dead-letter-exchange", amqp.String("")).With("x-dead-letter-routing-key", amqp.String("failed"))})
	testenv.Must(t, err)
	send := func(key, body, expiration string) {
		properties := amqp.BasicProperties{Expiration: expiration, Headers: amqp.Table{}.With("x-deduplication-header", amqp.String("same"))}
		_, err := r.session.Publish(broker.NewPublication("", key, properties.Append(nil), []byte(body)))
		testenv.Must(t, err)
	}
	send("jobs", "died", "0")
	r.await("failed", "died")
	send("failed", "repeated", "")
	r.put("retry", `"src-queue":"failed","dest-queue":"jobs","src-delete-after":2`)
	r.awaitState("retry", "gone", "")
	if got := r.holds("jobs"); got != "died" {
		t.Errorf("jobs holds %q", got)
	}
}

func TestAShovelHoldsWhatItCannotStoreAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.put("s", `"src-queue":"a","dest-exchange":"amq.direct","dest-exchange-key":"k"`)
	r.publish("", "a", "1 2")
	r.awaitState("s", "terminated", "matches no queue")
	r.broker.HoldPublishers("too few copies")
	r.awaitState("s", "running", "too few copies")
	r.declare("b", "classic")
	testenv.Must(t, r.session.Bind(&schema.Binding{Source: "amq.direct", Destination: "b", RoutingKey: "k"}))
	r.broker.HoldPublishers("")
	r.await("b", "1 2")
}

func TestALoopOfShovelsIsHeld(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.put("there", `"src-queue":"a","dest-queue":"b"`)
	r.put("back", `"src-queue":"b","dest-queue":"a"`)
	r.put("self", `"src-queue":"c"`)
	r.publish("", "a", "1")
	r.publish("", "c", "2")
	r.awaitState("back", "terminated", "for ever")
	r.awaitState("self", "terminated", "")
	r.remove("back")
	r.remove("self")
	if b, c := r.holds("b"), r.holds("c"); b != "1" || c != "2" {
		t.Errorf("b holds %q, and c %q", b, c)
	}
}

func TestAnExchangeIsCollectedOnlyForAShovelThatWantsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.put("s", `"src-exchange":"amq.topic","src-exchange-key":"a.*","dest-queue":"b"`)
	r.publish("amq.topic", "a.1", "1")
	r.put("s", `"src-exchange":"amq.topic","src-exchange-key":"z.*","dest-queue":"b"`)
	r.publish("amq.topic", "a.1", "unwanted")
	r.publish("amq.topic", "z.1", "2")
	r.await("b", "1 2")
	r.remove("s")
	r.await("amq.shovel.s", "missing")

	r.put("s", `"src-exchange":"amq.topic","src-exchange-key":"#","dest-exchange":"nowhere"`)
	r.publish("amq.topic", "a", "3")
	r.remove("s")
	r.publish("amq.topic", "a", "unwanted")
	r.await("amq.shovel.s", "3")

	r.put("lost", `"src-exchange":"missing","dest-queue":"b"`)
	r.awaitState("lost", "terminated", "cannot bind to src-exchange")
}

func TestShovelsBeyondTheMemoryWaitForAPlace(t *testing.T) {
	t.Parallel()
	r := start(t, memfs.New(), 2*shovelBytes)
	for _, name := range []string{"c", "b", "a"} {
		r.put(name, `"src-queue":"`+name+`","dest-queue":"all"`)
	}
	r.awaitState("a", "terminated", "2 shovels run already")
	r.awaitState("c", "running", "")
	r.remove("b")
	r.awaitState("a", "running", "")
}

func TestAStreamIsCopiedExactlyOnceThroughPowerCuts(t *testing.T) {
	t.Parallel()
	fs, random := memfs.New(), rand.New(rand.NewPCG(1, 2))
	r := start(t, fs, 0)
	r.declare("a", "stream")
	r.declare("b", "stream")
	r.put("s", `"src-queue":"a","dest-queue":"b"`)
	var sent []string
	for round := range 10 {
		for i := range 5 {
			sent = append(sent, fmt.Sprint(round, "-", i))
			r.publish("", "a", sent[len(sent)-1])
		}
		fs = fs.PowerCut(random)
		r.stop()
		r = start(t, fs, 0)
	}
	r.publish("", "a", "last")
	r.await("b", strings.Join(sent, " ")+" last")
}

func TestAMoveOfManyBatchesAndALargeBodyIsWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declare("a", "classic")
	const small, largeBytes = 2*maxBatch + 1, 1 << 20
	r.publish("", "a", strings.Repeat("x ", maxBatch)+strings.Repeat("y", largeBytes)+strings.Repeat(" x", small-maxBatch))
	r.put("move", `"src-queue":"a","dest-queue":"b","src-delete-after":"queue-length"`)
	r.awaitState("move", "gone", "")
	b, err := r.session.Queue("b")
	testenv.Must(t, err)
	if info := b.Info(); r.holds("a") != "" || info.Messages != small+1 || info.PublishedBytes != small+largeBytes {
		t.Errorf("b has %d messages of %d bytes, and a %.40q", info.Messages, info.PublishedBytes, r.holds("a"))
	}
}
