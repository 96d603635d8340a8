package link

import (
	"reflect"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
)

func TestAMessageCrossesAChainIntact(t *testing.T) {
	t.Parallel()
	edge, middle, centre := newBoxWith(t, asStream), newBoxWith(t, asStream), newBoxWith(t, asStream)
	sent := amqp091.Publishing{
		ContentType: "a/b", ContentEncoding: "c", DeliveryMode: amqp091.Persistent, Priority: 3, CorrelationId: "d", ReplyTo: "e",
		Expiration: "600000", Timestamp: time.Unix(1_700_000_000, 0), Type: "f", UserId: "guest", AppId: "g", Body: []byte("\x00body"),
		Headers: amqp091.Table{
			"t": true, "b": int8(-1), "B": uint8(255), "s": int16(-2), "u": uint16(65535), "I": int32(-3), "i": uint32(1 << 31), "l": int64(-1 << 62),
			"f": float32(0.1), "d": 0.1, "D": amqp091.Decimal{Scale: 2, Value: -314}, "S": "é\xff", "x": []byte{0}, "T": time.Unix(5, 0), "V": nil,
			"A": []any{int32(1), []any{"a"}}, "F": amqp091.Table{"inner": amqp091.Table{}},
		},
	}
	edge.send("", "q", sent)
	edge.forward(uplinkTo(middle.addr))
	onward := uplinkTo(centre.addr)
	onward.Name = "onward"
	middle.forward(onward)
	middle.awaitSent(1)

	got, want := centre.read("q")[0], edge.read("q")[0]
	if id, _ := got.Headers[producerIDHeader].(string); !strings.HasPrefix(id, "onward/") || got.Headers[producerSeqHeader] != int64(1) {
		t.Errorf("the producer is %q at %v", id, got.Headers[producerSeqHeader])
	}
	if path, _ := got.Headers[message.PathHeader].(string); len(strings.Fields(path)) != 2 {
		t.Errorf("the path is %q", path)
	}
	for _, added := range []string{message.PathHeader, producerIDHeader, producerSeqHeader, message.OriginHeader, message.OriginTimeHeader, message.DeliveredByHeader} {
		delete(got.Headers, added)
	}
	got.Acknowledger, got.ConsumerTag = want.Acknowledger, want.ConsumerTag
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v, want\n%+v", got, want)
	}
}

func TestAnEarlierHopsNumbersCannotHideMessages(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, nil), newBoxWith(t, asStream)
	for _, sequence := range []int64{9, 9, 1} { // a classic queue keeps them all
		edge.send("", "q", amqp091.Publishing{Headers: amqp091.Table{producerIDHeader: "sensor", producerSeqHeader: sequence}})
	}
	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(3)
	centre.expect(span(1, 3))
}

func TestWhatIsChangedOnTheWay(t *testing.T) {
	copies := amqp.Table(nil).With("CC", amqp.ArrayValue(amqp.Array(nil).With(amqp.String("k"))))
	for name, c := range map[string]struct {
		own        amqp.BasicProperties
		routingKey *string
		fromStream bool
		want       amqp091.Publishing
	}{
		"another user's ID": {own: amqp.BasicProperties{UserID: "sensor"}, want: amqp091.Publishing{Headers: amqp091.Table{originalUserHeader: "sensor"}}},
		"the uplink's ID":   {own: amqp.BasicProperties{UserID: "site"}, want: amqp091.Publishing{UserId: "site"}},
		"own routing":       {own: amqp.BasicProperties{Headers: copies}, want: amqp091.Publishing{Headers: amqp091.Table{"CC": []any{"k"}}}},
		"a set routing key": {
			own: amqp.BasicProperties{Headers: copies}, routingKey: new("r"), want: amqp091.Publishing{Headers: amqp091.Table{originalCCHeader: []any{"k"}}},
		},
		"transient in a stream": {own: amqp.BasicProperties{DeliveryMode: 1}, fromStream: true, want: amqp091.Publishing{DeliveryMode: 2}},
		"transient in a queue":  {own: amqp.BasicProperties{DeliveryMode: 1}, want: amqp091.Publishing{DeliveryMode: 1}},
		"numbers out of sequence": {
			own: amqp.BasicProperties{Headers: amqp.Table(nil).With(producerIDHeader, amqp.String("p")).With(producerSeqHeader, amqp.Int64(1))},
		},
		"types that the library lacks, and a name used twice": {
			own:  amqp.BasicProperties{Headers: amqp.Table("\x01UU\xff\xfe" + "\x01LL\x00\x00\x00\x01\x00\x00\x00\x00" + "\x01Ut\x01")},
			want: amqp091.Publishing{Headers: amqp091.Table{"U": int16(-2), "L": int64(1 << 32)}},
		},
	} {
		m := &uplink.Outgoing{Properties: c.own.Append(nil), FromStream: c.fromStream}
		must(t, (&rewriter{entry: &config.Forward{RoutingKey: c.routingKey}, user: "site"}).rewrite(m))
		got := publishing(m)
		if len(got.Headers) == 0 {
			got.Headers = nil
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
