package formats

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
)

var queueHoldings = []holding{
	{
		name: "priorities, acknowledgements and redeliveries",
		secondRun: func(b *box) {
			b.declare("jobs", "x-max-priority", 2)
			b.publish("jobs", ranked("a0 b1 c2 d0 e1 f2 g1")...)
			b.take("jobs", "c2 f2 b1", queue.Acked)
			b.take("jobs", "e1", queue.Requeued)
			b.publish("jobs", ranked("h2")...)
		},
		check: func(b *box) {
			b.wantRedelivered(b.take("jobs", "h2 e1 g1 a0 d0", queue.Acked), false, true, false, false, false)
			b.wantHeld("jobs", "")
		},
	},
	{
		name: "a queue in use",
		thirdRun: func(b *box) {
			b.declare("busy", "x-queue-type", "quorum", "x-delivery-limit", 1)
			b.publish("busy", named(10, "a b c")...)
			b.take("busy", "a", queue.Acked)
			b.take("busy", "b", queue.Requeued)
		},
		check: func(b *box) {
			// Only a clean stop knows what was not delivered.
			b.wantRedelivered(b.take("busy", "b c", queue.Requeued), true, b.state != stopped)
			if b.queue("busy").Info().Messages == 2 { // format 1 stored no counts of deliveries
				b.take("busy", "b", queue.Requeued)
			}
			b.wantHeld("busy", "c")
		},
	},
	{
		name: "dead letters that wait, for each reason",
		secondRun: func(b *box) {
			b.declare("full", "x-max-length", 0, "x-overflow", "reject-publish")
			b.declare("dying", "x-queue-type", "classic", "x-max-length", 1, "x-delivery-limit", 0, "x-dead-letter-exchange", "",
				"x-dead-letter-routing-key", "full", "x-dead-letter-strategy", "at-least-once")
			b.publish("dying", named(10, "rejected")...)
			b.take("dying", "rejected", queue.Rejected)
			b.publish("dying", named(10, "delivery_limit")...)
			b.take("dying", "delivery_limit", queue.Requeued)
			b.publish("dying", message{name: "expired", properties: amqp.BasicProperties{Expiration: "0"}})
			b.tick()
			b.publish("dying", named(10, "maxlen")...)
			b.publish("dying", named(10, "alive")...)
		},
		check: func(b *box) {
			b.wantHeld("dying", "alive")
			b.delete("full")
			b.declare("full")
			b.tick()
			for _, m := range b.wantHeld("full", "rejected expired maxlen delivery_limit") {
				value, _ := m.Properties.Headers().Lookup("x-first-death-reason")
				reason, _ := value.Bytes()
				want(b, "the reason", string(reason), strings.Fields(string(m.Body))[0])
			}
		},
	},
	{
		name: "times to live",
		secondRun: func(b *box) {
			b.declare("fleeting", "x-message-ttl", 2*3600_000, "x-expires", 3*3600_000)
			b.publish("fleeting", message{name: "own", properties: amqp.BasicProperties{Expiration: "3600000"}}, message{name: "queue's"})
		},
		check: func(b *box) {
			for _, step := range []struct {
				minutes int
				left    string
			}{{9, "own queue's"}, {2, "queue's"}, {58, "queue's"}, {2, ""}} {
				// The reaper's timer would not notice that the clock has jumped, but a start looks afresh.
				b.must(b.Close())
				b.start()
				b.pass(time.Duration(step.minutes) * time.Minute)
				b.wantHeld("fleeting", step.left)
			}
			b.pass(4 * time.Hour)
			_, err := b.session.Queue("fleeting")
			want(b, "the unused queue has expired", err != nil, true)
		},
	},
	{
		name: "queues that are transient or delete themselves",
		thirdRun: func(b *box) {
			for name, durable := range map[string]bool{"transient": false, "auto-delete": true} {
				_, err := b.session.DeclareQueue(&schema.QueueSpec{Name: name, Durable: durable, AutoDelete: durable})
				b.must(err)
				b.publish(name, named(10, "a")...)
			}
		},
		check: func(b *box) {
			want(b, "auto-delete", b.queue("auto-delete").Info().AutoDelete, true)
			b.wantHeld("auto-delete", "a")
			_, err := b.session.DeclareQueue(&schema.QueueSpec{Name: "transient"})
			b.must(err)
			b.wantHeld("transient", "")
		},
	},
	{
		name: "uplinks",
		secondRun: func(b *box) {
			b.declareStream("sent stream")
			b.declare("sent queue", "x-max-priority", 1)
			for _, queue := range forwarded {
				b.publish(queue, ranked("a1 b0 c1")...)
				b.forward(queue, 1)
			}
		},
		thirdRun: func(b *box) {
			for _, queue := range forwarded {
				b.publish(queue, ranked("d1")...)
			}
			// The IDs are random, so the folder itself has to say what they were.
			rehearsal := laterBox(b.t, b.disk, crashed)
			rehearsal.start()
			b.declareStream("producer IDs")
			b.publish("producer IDs", named(0, rehearsal.forwardAll())...)
			b.must(rehearsal.Close())
		},
		check: func(b *box) {
			b.wantBookmarks("sent stream", "forward:up@2")
			sent := b.forwardAll()
			b.wantHeld("producer IDs", sent)
			want(b, "the offsets", regexp.MustCompile(`up/\w{16}`).ReplaceAllString(sent, ""), "@2 @3 @4 /p1@2 /p1@3 @1")
			first, _, _ := strings.Cut(sent, "@")
			want(b, "the messages that share the first ID", strings.Count(sent, first), 2)
		},
	},
}

var forwarded = []string{"sent stream", "sent queue"}

// ranked makes messages whose names end in their priority.
func ranked(names string) []message {
	messages := named(10, names)
	for i, m := range messages {
		messages[i].properties.Priority = m.name[len(m.name)-1] - '0'
	}
	return messages
}

func (b *box) wantRedelivered(got []queue.StoredMessage, flags ...bool) {
	b.t.Helper()
	for i, m := range got {
		want(b, fmt.Sprintf("%.2q is redelivered", m.Body), m.Redelivered, flags[i])
	}
}

// forward has an uplink send up to limit messages of a queue, and returns how the
// far side would know each.
func (b *box) forward(queue string, limit int) (sent []string) {
	b.t.Helper()
	var woken wakeFlag
	source, err := b.OpenSource(config.Forward{Name: "up", VHost: site, Queue: queue}, &woken)
	b.must(err)
	defer source.Close()
	for more := true; more && len(sent) < limit; {
		some, err := source.Read(1, 1<<20)
		b.must(err)
		for _, m := range some {
			sent = append(sent, fmt.Sprint(m.Producer, "@", m.Offset))
			source.Confirm(m.ID)
		}
		source.Save()
		more = len(some) > 0 || woken.Swap(false)
	}
	return sent
}

func (b *box) forwardAll() string {
	b.t.Helper()
	var sent []string
	for _, queue := range forwarded {
		sent = append(sent, b.forward(queue, math.MaxInt)...)
	}
	return strings.Join(sent, " ")
}
