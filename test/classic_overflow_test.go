package test

import (
	"cmp"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// offerEach publishes one message at a time, and returns how many were nacked.
func (q *queue) offerEach(bodies string) (nacked int) {
	q.t.Helper()
	for _, m := range persistentEach(bodies) {
		nacked += q.offer("", q.name, m)
	}
	return nacked
}

func TestOverflowModes(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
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
			parallel(t, cmp.Or(mode, "default")+" "+limitName, func(t *testing.T) {
				args := limit
				if mode != "" {
					args = with(limit, "x-overflow", mode)
				}
				q, dead := b.confirming(t).newDeadLettering(args)
				expectEqual(t, "nacked", q.offerEach("aa bb cc dd"), want.nacked)
				q.drain(want.kept)
				for _, d := range dead.awaitAndDrain(want.dead) {
					expectDeaths(t, d, death(q, "maxlen", 1))
				}
				q.put("ee ff").drain("ee ff")
			})
		}
	}
}

func TestBurstIsNackedExactlyBeyondTheLimit(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(table{"x-max-length": 3, "x-overflow": "reject-publish"})
	var confirms []*amqp091.DeferredConfirmation
	for _, m := range persistentEach("a b c d e f") {
		confirm, err := q.PublishWithDeferredConfirm("", q.name, false, false, m)
		must(t, err)
		confirms = append(confirms, confirm)
	}
	for i, confirm := range confirms {
		expectEqual(t, "acked", q.awaitConfirm(confirm), i < 3)
	}
	q.drain("a b c")
}

func TestByteLimitCountsBodiesOnly(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(table{"x-max-length-bytes": 8})
	q.putMessages(fullMessage(), fullMessage()).drain("full full")
	q.put("a b c 1234567").drain("c 1234567")
	q.put("a 123456789").drain("")
}

func TestRejectPublishRefusesWhatWouldCrossTheByteLimit(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(table{"x-max-length-bytes": 4, "x-overflow": "reject-publish"})
	expectEqual(t, "nacked", q.offerEach("aaa bb c d"), 2)
	q.drain("aaa c")
}

func TestUnacknowledgedMessagesDoNotCountTowardsALimit(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, test := range map[string]struct {
		args         table
		afterRequeue string
	}{
		"drop-head by count":      {table{"x-max-length": 2}, "c d"},
		"drop-head by bytes":      {table{"x-max-length-bytes": 2}, "c d"},
		"reject-publish by count": {table{"x-max-length": 2, "x-overflow": "reject-publish"}, "a* b* c d"},
		"reject-publish by bytes": {table{"x-max-length-bytes": 2, "x-overflow": "reject-publish"}, "a* b* c d"},
	} {
		parallel(t, name, func(t *testing.T) {
			q := b.confirming(t).newQueue(test.args)
			held := q.put("a b").take("a b")
			q.put("c d")
			must(t, held[1].Nack(true, true))
			q.drain(test.afterRequeue)
		})
	}
}

func TestZeroLengthQueueStillFeedsAWaitingConsumer(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(table{"x-max-length": 0})
	s := q.put("unheard").subscribe(q)
	q.put("a b c")
	s.expect("a b c")
}

func TestOneFullQueueNacksThePublishButOthersKeepIt(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("fanout")
	full := e.bind(e.newQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"}), "", nil).put("a")
	roomy := e.boundQueue("")
	expectEqual(t, "nacked", e.offer(e.name, "", persistent("b")), 1)
	roomy.awaitAndDrain("b")
	expectEqual(t, "returned", full.isReturned("", full.name, persistent("c")), false)
	full.drain("a")
}
