package queues

import (
	"strings"
	"testing"

	"runnel/test/harness"
)

func TestTheDeliveryLimitCountsAcrossARestart(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		q, dead := b.Confirming(t).NewDeadLettering(harness.Quorum(table{"x-delivery-limit": 2}))
		q.Put("a")
		must(t, q.Take("a")[0].Reject(true))
		must(t, q.Take("a*")[0].Reject(true))
		q.RoundTrip()
		restart()
		q = q.Reconnected()
		last := q.Take("a*")[0]
		harness.ExpectEqual(t, "x-delivery-count", last.Headers["x-delivery-count"], int64(2))
		must(t, last.Reject(true))
		dead.On(q.Client).AwaitAndDrain("a")
		q.Drain("")
	})
}

func TestAMessageThatKillsItsConsumersIsDeadLetteredAfterTwentyReturns(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	q, dead := c.NewDeadLettering(harness.Quorum(nil))
	unlimited, _ := c.NewDeadLettering(harness.Quorum(table{"x-delivery-limit": -1}))
	q.Put("a")
	unlimited.Put("a")
	for body := range strings.FieldsSeq("a" + strings.Repeat(" a*", 20)) {
		victim := c.NewChannel()
		victim.Subscribe(q).Expect(body)
		victim.Subscribe(unlimited).Expect(body)
		must(t, victim.Close())
	}
	expectDeaths(t, dead.AwaitAndDrain("a")[0], death(q, "delivery_limit", 1))
	unlimited.AwaitAndDrain("a*")
}

func TestAHighPriorityOvertakesInAQuorumQueue(t *testing.T) {
	t.Parallel()
	urgent, normal := harness.Persistent("urgent"), strings.Repeat(" normal", 20)
	urgent.Priority = 9
	harness.AnyClient(t).NewQueue(harness.Quorum(nil)).Put(normal).PutMessages(urgent).AwaitAndDrain("urgent" + normal)
}
