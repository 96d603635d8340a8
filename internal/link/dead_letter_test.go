package link

import (
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/config"
	"runnel/internal/link/deadletter"
)

func withDeadLetters(addr string) config.Forward {
	entry := uplinkTo(addr)
	entry.DeadLetter = "dead"
	return entry
}

func TestWhatIsRefusedForGoodGoesToTheDeadLetterQueue(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, edge, centre *box) {
		edge.declare("dead", nil)
		bindTopic(edge)
		must(t, edge.ExchangeDeclare("local", "fanout", true, false, false, false, nil))
		must(t, edge.QueueBind("q", "", "local", false, nil))
		must(t, centre.QueueBind("q", "ok", "amq.topic", false, nil))
		centre.confine()
		refused := []struct {
			exchange, key, reason string
			message               amqp091.Publishing
		}{
			{"amq.topic", "ok.unbound", "NO_ROUTE", amqp091.Publishing{Body: []byte("body"), Expiration: "60000"}},
			{"amq.topic", "other", "ACCESS_REFUSED", amqp091.Publishing{Headers: amqp091.Table{"CC": []any{"q"}}}},
			{"local", "k", "NOT_FOUND", amqp091.Publishing{UserId: "guest"}},
			{"amq.topic", "ok", "larger than the limit", amqp091.Publishing{Body: make([]byte, 300<<10)}},
		}
		var want [][]int
		for _, r := range refused {
			edge.send(r.exchange, r.key, r.message)
			edge.send("amq.topic", "ok", make([]amqp091.Publishing, 20)...)
			want = append(want, span(edge.published-19, edge.published))
		}
		edge.forward(withDeadLetters(centre.addr))
		if status := edge.awaitSent(80); status.DeadLettered != 4 {
			t.Errorf("got %+v", status)
		}
		centre.expect(want...)
		dead := edge.read("dead")
		if len(dead) != len(refused) {
			t.Fatalf("there are %d dead letters", len(dead))
		}
		for i, r := range refused {
			got := dead[i]
			reason, _ := got.Headers[deadletter.ReasonHeader].(string)
			if !strings.Contains(reason, r.reason) || got.Headers[deadletter.ExchangeHeader] != r.exchange || got.Headers[deadletter.RoutingKeyHeader] != r.key ||
				got.Headers[deadletter.LinkHeader] != "up" || len(got.Body) != len(r.message.Body) || got.UserId != r.message.UserId || got.Expiration != "" {
				t.Errorf("for %s, got %v", r.reason, got.Headers)
			}
		}
	}, takesSmallMessages)
}

func TestAMessageIsHeldWhileItsDeadLetterQueueCannotTakeIt(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		centre := newBoxWith(t, asStream, takesSmallMessages)
		edge.publishOneTooLarge()
		edge.forward(withDeadLetters(centre.addr))
		edge.awaitState(Held, "dead_letter does not take it: there is no queue")
		edge.declare("dead", amqp091.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
		edge.awaitState(Held, "dead_letter does not take it: a queue was full")
		centre.expect(span(1, 2))
		_, err := edge.QueueDelete("dead", false, false, false)
		must(t, err)
		edge.declare("dead", asStream)
		edge.awaitSent(4)
		centre.expect(span(1, 2), span(4, 5))
		if dead := edge.read("dead"); len(dead) != 1 || dead[0].MessageId != "3" {
			t.Errorf("got %v", dead)
		}
	})
}

func TestAFullQueueOnTheFarSideMakesNoDeadLetters(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, amqp091.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	edge.declare("dead", nil)
	edge.publish(2)
	edge.forward(withDeadLetters(centre.addr))
	if status := edge.await("retries", func(s Status) bool { return s.Errors > 3 }); status.State != Held || status.DeadLettered > 0 {
		t.Errorf("got %+v", status)
	}
}

func TestAMessageThatEndsEveryConnectionBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	edge, far := newBoxWith(t, asStream), newPuppet(t)
	edge.declare("dead", nil)
	edge.publish(2)
	edge.forward(withDeadLetters(far.addr))
	for range maxStrikes {
		far.next(1).socket.Close()
	}
	far.next(2).ack()
	if status := edge.awaitSent(1); status.DeadLettered != 1 || len(edge.read("dead")) != 1 {
		t.Errorf("got %+v", status)
	}
}
