package link

import (
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/support/testenv"
)

func TestAMessageThatTheFarSideHangsUpOnIsHeld(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		far := newPuppet(t)
		edge.publish(2)
		edge.forward(uplinkTo(far.addr))
		far.next(1).ack()
		for range maxStrikes {
			a := far.next(2)
			if status := edge.status(); status.State == Held {
				t.Fatalf("held too soon: %+v", status)
			}
			a.socket.Close()
		}
		edge.awaitState(Held, `offset 2, for exchange "" with routing key "q", ends each connection`)
		far.next(2).ack()
		edge.awaitSent(2)
	})
}

func TestAMessageThatIsNeverConfirmedIsHeld(t *testing.T) {
	t.Parallel()
	edge, far := newBoxWith(t, asStream), newPuppet(t)
	edge.uplinks.timing.answer = 100 * time.Millisecond
	edge.publish(1)
	edge.forward(uplinkTo(far.addr))
	edge.awaitState(Held, "did not confirm the message at offset 1")
}

func TestAMessageThatEndsConnectionsIsFoundInABacklog(t *testing.T) {
	t.Parallel()
	const culprit = 200
	edge, far := newBoxWith(t, asStream), newPuppet(t)
	edge.publish(culprit + 50)
	edge.forward(uplinkTo(far.addr))
	// Like a broker that crashes, it confirms nothing that was sent along with the culprit.
	var unconfirmed []arrival
	status := edge.await("the message to be held", func(s Status) bool {
		for len(far.arrivals) > 0 {
			unconfirmed = append(unconfirmed, <-far.arrivals)
		}
		isCulprit := func(a arrival) bool {
			value, _ := a.properties.Headers().Lookup(producerSeqHeader)
			sequence, _ := value.Int()
			return sequence == culprit
		}
		if at := slices.IndexFunc(unconfirmed, isCulprit); at >= 0 {
			unconfirmed[at].socket.Close()
			unconfirmed = unconfirmed[at+1:]
		} else if n := len(unconfirmed); n > 0 && s.InFlight > 0 && s.Forwarded+s.InFlight < culprit {
			unconfirmed[n-1].ackThrough()
			unconfirmed = nil
		}
		return s.State == Held
	})
	if status.Forwarded != culprit-1 || status.Errors > culprit/4 {
		t.Errorf("got %+v", status)
	}
}

func TestCutsWithAndWithoutAMessageAreABadNetwork(t *testing.T) {
	t.Parallel()
	edge, far := newBoxWith(t, asStream), newPuppet(t)
	relay := testenv.NewRelay(t, far.addr)
	edge.publish(1)
	edge.forward(uplinkTo(relay.Addr()))
	for range 2 * maxStrikes {
		far.next(1)
		before := edge.status()
		relay.Point("")
		relay.Cut()
		edge.await("a connection to fail without the message", func(s Status) bool {
			if s.State == Held {
				t.Fatalf("got %+v", s)
			}
			return s.Errors >= before.Errors+2
		})
		relay.Point(far.addr)
	}
	far.next(1).ack()
	edge.awaitSent(1)
}

func TestWhatRabbitMQCannotTakeGoesAsText(t *testing.T) {
	labels := amqp.ArrayValue(amqp.Array(nil).With(amqp.String("a")).With(amqp.Int64(7)))
	for _, c := range []struct {
		label amqp.Value
		want  any
	}{
		{amqp.String(" as it is, "), " as it is, "},
		{amqp.Int64(7), "7"},
		{amqp.Bool(true), "true"},
		{labels, "a,7"},
		{amqp.String("\xff"), `"\xff"`},
		{amqp.Void(), nil},
	} {
		own := amqp.Table(nil).With(filterValueHeader, c.label)
		headers := libraryTable(own)
		adaptToRabbitMQ(headers, own)
		if got, has := headers[filterValueHeader]; got != c.want || has != (c.want != nil) {
			t.Errorf("the label %s went as %#v", c.label, got)
		}
	}
	got := amqp091.Table{"f": float32(0.5), "nested": amqp091.Table{"list": []any{
		math.NaN(), float32(math.Inf(-1)), amqp091.Decimal{Scale: 3, Value: -50}, amqp091.Decimal{Value: 7},
	}}}
	adaptToRabbitMQ(got, nil)
	if want := (amqp091.Table{"f": float32(0.5), "nested": amqp091.Table{"list": []any{"NaN", "-Infinity", "-0.050", "7"}}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
