package faults

import (
	"strings"
	"testing/synctest"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/test/support/queuetest"
)

var arguments = queuetest.Table

// note is a message whose body is a word.
type note struct {
	word    string
	headers amqp.Table
}

func (r *rig) declareWith(name string, pairs ...any) *broker.Queue {
	r.t.Helper()
	q, err := r.node.session.DeclareQueue(&schema.QueueSpec{Name: name, Durable: true, Arguments: arguments(pairs...)})
	r.must(err)
	return q
}

// declareFeeding declares an exchange, and binds queues to it with an empty key.
func (r *rig) declareFeeding(name, kind string, given amqp.Table, queues ...string) {
	r.t.Helper()
	r.must(r.node.session.DeclareExchange(&schema.ExchangeSpec{Name: name, Type: kind, Durable: true, Arguments: given}))
	for _, q := range queues {
		r.must(r.node.session.Bind(&schema.Binding{Source: name, Destination: q}))
	}
}

// mail sends persistent messages as one read of a socket, and does not wait for their confirms.
func (r *rig) mail(exchange string, notes ...note) *queue.Confirms {
	r.t.Helper()
	publisher, confirms := r.node.session.NewPublisher(false), queue.NewConfirms(nil)
	for _, l := range notes {
		pub := broker.NewPublication(exchange, "", amqp.BasicProperties{DeliveryMode: 2, Headers: l.headers}.Append(nil), []byte(l.word))
		r.must(publisher.Prepare(pub))
		publisher.Add(pub, confirms)
	}
	r.must(publisher.Flush())
	return confirms
}

// post is mail for messages that must be confirmed.
func (r *rig) post(exchange string, notes ...note) {
	r.t.Helper()
	if !r.mail(exchange, notes...).AllStored() {
		r.t.Fatalf("some of %d messages to %q were nacked", len(notes), exchange)
	}
}

// takeWords empties a queue, once the bubble has settled.
func (r *rig) takeWords(name string) (words []string) {
	r.t.Helper()
	synctest.Wait()
	q, err := r.node.session.Queue(name)
	r.must(err)
	for {
		taken, err := q.Take(queue.PageLimits{Messages: queue.MaxPageMessages}, queue.Acked)
		r.must(err)
		if len(taken) == 0 {
			return words
		}
		for _, m := range taken {
			words = append(words, strings.TrimSpace(string(m.Body)))
		}
	}
}

func (r *rig) wantWords(name, want string) {
	r.t.Helper()
	if got := strings.Join(r.takeWords(name), " "); got != want {
		r.t.Fatalf("%s held %.200q, want %.200q", name, got, want)
	}
}
