package queues

import (
	"testing"

	"runnel/test/harness"
)

var fivePriorities = table{"x-max-priority": 5}

// putRanked publishes bodies whose last character is their priority.
func putRanked(q *harness.Queue, bodies string) *harness.Queue {
	q.T.Helper()
	messages := harness.PersistentEach(bodies)
	for i, m := range messages {
		messages[i].Priority = m.Body[len(m.Body)-1] - '0'
	}
	return q.PutMessages(messages...)
}

func TestPriorityOrder(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, test := range map[string]struct {
		args            table
		published, want string
	}{
		"highest first, then oldest": {fivePriorities, "a1 b5 c0 d3 e5 f1", "b5 e5 d3 a1 f1 c0"},
		"capped at the maximum":      {fivePriorities, "a5 b9 c4 d5", "a5 b9 d5 c4"},
		"the widest range":           {table{"x-max-priority": 255}, "a1 b9", "b9 a1"},
		"a maximum of 0":             {table{"x-max-priority": 0}, "a1 b9", "a1 b9"},
		"no maximum":                 {nil, "a1 b9", "a1 b9"},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			q := b.Confirming(t).NewQueue(test.args)
			putRanked(q, test.published).Drain(test.want)
			for _, d := range putRanked(q, test.published).Subscribe(q).Expect(test.want) {
				harness.ExpectEqual(t, "priority", d.Priority, d.Body[1]-'0')
			}
		})
	}
}

func TestUrgentMessageOvertakesTheBacklogOfAConsumer(t *testing.T) {
	t.Parallel()
	q := putRanked(harness.AnyClient(t).NewQueue(fivePriorities), "a1 b1")
	s := q.Prefetch(1).Subscribe(q)
	held := s.Expect("a1")
	putRanked(q, "c4")
	must(t, held[0].Ack(false))
	must(t, s.Expect("c4")[0].Ack(false))
	s.Expect("b1")
}

func TestRequeuedMessageKeepsItsPriority(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(fivePriorities)
	putRanked(q, "a1 b3").Take("b3 a1")
	putRanked(q, "c1 d2 e3 f4")
	must(t, q.Nack(0, true, true))
	q.Drain("f4 b3* e3 d2 a1* c1")
}

func TestCountsAndPurgeCoverEveryPriority(t *testing.T) {
	t.Parallel()
	q := putRanked(harness.AnyClient(t).NewQueue(fivePriorities), "a0 b2 c5")
	harness.ExpectEqual(t, "ready", q.Counts().Messages, 3)
	purged, err := q.QueuePurge(q.Name, false)
	must(t, err)
	harness.ExpectEqual(t, "purged", purged, 3)
	q.Drain("")
}

func TestDropHeadOfAPriorityQueueDropsTheNextToBeDelivered(t *testing.T) {
	t.Parallel()
	putRanked(harness.AnyClient(t).NewQueue(harness.With(fivePriorities, "x-max-length", 2)), "a1 b5 c3").Drain("c3 a1")
}
