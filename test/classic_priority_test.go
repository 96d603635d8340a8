package test

import "testing"

var fivePriorities = table{"x-max-priority": 5}

// putRanked publishes bodies whose last character is their priority.
func (q *queue) putRanked(bodies string) *queue {
	q.t.Helper()
	messages := persistentEach(bodies)
	for i, m := range messages {
		messages[i].Priority = m.Body[len(m.Body)-1] - '0'
	}
	return q.putMessages(messages...)
}

func TestPriorityOrder(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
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
		parallel(t, name, func(t *testing.T) {
			q := b.confirming(t).newQueue(test.args)
			q.putRanked(test.published).drain(test.want)
			for _, d := range q.putRanked(test.published).subscribe(q).expect(test.want) {
				expectEqual(t, "priority", d.Priority, d.Body[1]-'0')
			}
		})
	}
}

func TestUrgentMessageOvertakesTheBacklogOfAConsumer(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(fivePriorities).putRanked("a1 b1")
	s := q.prefetch(1).subscribe(q)
	held := s.expect("a1")
	q.putRanked("c4")
	must(t, held[0].Ack(false))
	must(t, s.expect("c4")[0].Ack(false))
	s.expect("b1")
}

func TestRequeuedMessageKeepsItsPriority(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(fivePriorities)
	q.putRanked("a1 b3").take("b3 a1")
	q.putRanked("c1 d2 e3 f4")
	must(t, q.Nack(0, true, true))
	q.drain("f4 b3* e3 d2 a1* c1")
}

func TestCountsAndPurgeCoverEveryPriority(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(fivePriorities).putRanked("a0 b2 c5")
	expectEqual(t, "ready", q.counts().Messages, 3)
	purged, err := q.QueuePurge(q.name, false)
	must(t, err)
	expectEqual(t, "purged", purged, 3)
	q.drain("")
}

func TestDropHeadOfAPriorityQueueDropsTheNextToBeDelivered(t *testing.T) {
	t.Parallel()
	anyClient(t).newQueue(with(fivePriorities, "x-max-length", 2)).putRanked("a1 b5 c3").drain("c3 a1")
}
