package queues

import (
	"testing"

	"runnel/test/harness"
)

func TestAConsumerThatTimesOutLosesItsChannel(t *testing.T) {
	harness.SkipOnPeer(t, "RabbitMQ checks once a minute")
	t.Parallel()
	b := harness.AnyBroker(t)
	short, long := table{"x-consumer-timeout": 20}, table{"x-consumer-timeout": 3_600_000}
	for name, given := range map[string][2]table{"by the queue": {short, nil}, "by the consumer": {long, short}} {
		harness.Parallel(t, name, func(t *testing.T) {
			c := b.Confirming(t)
			q, untimed := c.NewQueue(given[0]).Put("a b"), c.NewQueue(nil).Put("c")
			patient := c.SubscribeWith(c.NewQueue(short).Put("d").Name, harness.ConsumeFlags{}, long).Expect("d")[0]
			waiting := c.Subscribe(untimed).Expect("c")[0]
			stuck := c.NewChannel().Prefetch(1)
			stuck.SubscribeWith(q.Name, harness.ConsumeFlags{}, given[1])
			stuck.ExpectClosed(406, "consumer timeout", q.Name, "20 ms")
			must(t, patient.Ack(false))
			must(t, waiting.Ack(false))
			q.AwaitAndDrain("a* b")
		})
	}
	harness.Parallel(t, "by a later policy", func(t *testing.T) {
		q := b.Confirming(t).NewQueue(nil).Put("a")
		q.Prefetch(1).Subscribe(q).Expect("a")
		b.MustCallAPI(t, "PUT", "policies/%2F/timeout", table{"pattern": "^" + q.Name + "$", "definition": table{"consumer-timeout": 20}})
		q.ExpectClosed(406, "consumer timeout")
	})
	harness.Parallel(t, "as the API shows it", func(t *testing.T) {
		q := b.Confirming(t).NewQueue(long)
		q.Subscribe(q)
		q.SubscribeWith(q.Name, harness.ConsumeFlags{}, table{"x-consumer-timeout": 7_200_000})
		if _, text := b.CallAPI(t, "GET", "queues/%2F/"+q.Name, nil); !harness.MatchesAll(text, []string{`"consumer_timeout":3600000`, `"consumer_timeout":7200000`}) {
			t.Errorf("got %s", text)
		}
	})
	harness.Parallel(t, "a get", func(t *testing.T) {
		q := b.Confirming(t).NewQueue(short).Put("a")
		q.Take("a")
		q.ExpectClosed(406, "consumer timeout")
	})
	harness.Parallel(t, "a bad value", func(t *testing.T) {
		c, bad := b.Confirming(t), table{"x-consumer-timeout": "soon"}
		c.ExpectRefusal(c.NewChannel().DeclareQueue(c.QueueName(), harness.QueueFlags{}, bad), "x-consumer-timeout")
		_, err := c.NewChannel().TrySubscribe(c.NewQueue(nil).Name, harness.ConsumeFlags{}, bad)
		c.ExpectRefusal(err, "x-consumer-timeout")
	})
}
