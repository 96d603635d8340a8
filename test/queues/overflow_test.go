package queues

import (
	"cmp"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

// offerEach publishes one message at a time, and returns how many were nacked.
func offerEach(q *harness.Queue, bodies string) (nacked int) {
	q.T.Helper()
	for _, m := range harness.PersistentEach(bodies) {
		nacked += q.Offer("", q.Name, m)
	}
	return nacked
}

func TestOverflowModes(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for limitName, limit := range map[string]table{
		"count":            {"x-max-length": 2},
		"bytes":            {"x-max-length-bytes": 4},
		"count is tighter": {"x-max-length": 2, "x-max-length-bytes": 100},
		"bytes is tighter": {"x-max-length": 100, "x-max-length-bytes": 4},
	} {
		for mode, want := range map[string]struct {
			kept, dead string
			nacked     int
		}{
			"":                   {"cc dd", "aa bb", 0},
			"drop-head":          {"cc dd", "aa bb", 0},
			"reject-publish":     {"aa bb", "", 2},
			"reject-publish-dlx": {"aa bb", "cc dd", 2},
		} {
			harness.Parallel(t, cmp.Or(mode, "default")+" "+limitName, func(t *testing.T) {
				args := limit
				if mode != "" {
					args = harness.With(limit, "x-overflow", mode)
				}
				q, dead := b.Confirming(t).NewDeadLettering(args)
				harness.ExpectEqual(t, "nacked", offerEach(q, "aa bb cc dd"), want.nacked)
				q.Drain(want.kept)
				for _, d := range dead.AwaitAndDrain(want.dead) {
					expectDeaths(t, d, death(q, "maxlen", 1))
				}
				q.Put("ee ff").Drain("ee ff")
			})
		}
	}
}

func TestBurstIsNackedExactlyBeyondTheLimit(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(table{"x-max-length": 3, "x-overflow": "reject-publish"})
	var confirms []*amqp091.DeferredConfirmation
	for _, m := range harness.PersistentEach("a b c d e f") {
		confirm, err := q.PublishWithDeferredConfirm("", q.Name, false, false, m)
		must(t, err)
		confirms = append(confirms, confirm)
	}
	for i, confirm := range confirms {
		harness.ExpectEqual(t, "acked", q.AwaitConfirm(confirm), i < 3)
	}
	q.Drain("a b c")
}

func TestByteLimitCountsBodiesOnly(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(table{"x-max-length-bytes": 8})
	q.PutMessages(harness.FullMessage(), harness.FullMessage()).Drain("full full")
	q.Put("a b c 1234567").Drain("c 1234567")
	q.Put("a 123456789").Drain("")
}

func TestRejectPublishRefusesWhatWouldCrossTheByteLimit(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(table{"x-max-length-bytes": 4, "x-overflow": "reject-publish"})
	harness.ExpectEqual(t, "nacked", offerEach(q, "aaa bb c d"), 2)
	q.Drain("aaa c")
}

func TestUnacknowledgedMessagesDoNotCountTowardsALimit(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, test := range map[string]struct {
		args         table
		afterRequeue string
	}{
		"drop-head by count":      {table{"x-max-length": 2}, "c d"},
		"drop-head by bytes":      {table{"x-max-length-bytes": 2}, "c d"},
		"reject-publish by count": {table{"x-max-length": 2, "x-overflow": "reject-publish"}, "a* b* c d"},
		"reject-publish by bytes": {table{"x-max-length-bytes": 2, "x-overflow": "reject-publish"}, "a* b* c d"},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			q := b.Confirming(t).NewQueue(test.args)
			held := q.Put("a b").Take("a b")
			q.Put("c d")
			must(t, held[1].Nack(true, true))
			q.Drain(test.afterRequeue)
		})
	}
}

func TestZeroLengthQueueStillFeedsAWaitingConsumer(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(table{"x-max-length": 0})
	s := q.Put("unheard").Subscribe(q)
	q.Put("a b c")
	s.Expect("a b c")
}

func TestOneFullQueueNacksThePublishButOthersKeepIt(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("fanout")
	full := e.Bind(e.NewQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"}), "", nil).Put("a")
	roomy := e.BoundQueue("")
	harness.ExpectEqual(t, "nacked", e.Offer(e.Name, "", harness.Persistent("b")), 1)
	roomy.AwaitAndDrain("b")
	harness.ExpectEqual(t, "returned", full.IsReturned("", full.Name, harness.Persistent("c")), false)
	full.Drain("a")
}
