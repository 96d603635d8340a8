package convert

import (
	"bytes"
	"cmp"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/internal/mqtt/packet"
)

var none packet.Properties

func TestPropertiesBecomeTheirAMQPKin(t *testing.T) {
	m := packet.Publish{QoS: 1, Properties: none.WithString(packet.ContentType, "text/plain").WithString(packet.CorrelationData, "7").
		WithNumber(packet.MessageExpiry, 5).WithString(packet.ResponseTopic, "a/b").WithUser("k", "v").WithNumber(packet.TopicAlias, 1)}
	got, err := new(ToAMQP).Append(nil, &m).Decode()
	want := amqp.BasicProperties{
		ContentType: "text/plain", CorrelationID: "7", Expiration: "5000", DeliveryMode: 2,
		Headers: amqp.Table(nil).With(HeaderReplyTopic, amqp.String("a.b")).With("k", amqp.String("v")),
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestHeadersBecomeUserProperties(t *testing.T) {
	headers := amqp.Table(nil).With("n", amqp.Int32(-3)).With("list", amqp.ArrayValue(nil)).With("bad", amqp.String("\xff")).
		With("x-runnel-path", amqp.String("p")).With(HeaderProperties, amqp.String("junk")).With("on", amqp.Bool(true))
	var m Message
	m.Read(amqp.BasicProperties{Headers: headers, Expiration: "9000", Priority: 3, ReplyTo: "r"}.Append(nil))
	want := none.WithNumber(packet.MessageExpiry, 2).WithUser("n", "-3").WithUser("on", "true")
	if got := m.AppendProperties(nil, 1001); !bytes.Equal(got, want) || m.QoS != 0 || m.ExpiryMillis != 9000 {
		t.Errorf("got %q of %+v", got, m)
	}
}

func TestSubscribersGetTheOriginAndOnlyTheBrokersWordOnTheLogin(t *testing.T) {
	claimed := none.WithUser("k", "v").WithUser(HeaderDeliveredBy, "south").WithUser(HeaderOrigin, "south")
	stored := new(ToAMQP).Append(nil, &packet.Publish{Properties: claimed})
	stored, _ = stored.AppendWithHeader(nil, HeaderOriginTime, amqp.Int64(7))
	stored, _ = stored.AppendWithHeader(nil, HeaderDeliveredBy, amqp.String("north"))
	var m Message
	m.Read(stored)
	want := none.WithUser("k", "v").WithUser(HeaderOrigin, "south").WithUser(HeaderOriginTime, "7").WithUser(HeaderDeliveredBy, "north")
	if got := m.AppendProperties(nil, 0); !bytes.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func byID(p packet.Properties) []packet.Property {
	return slices.SortedStableFunc(p.All(), func(a, b packet.Property) int { return cmp.Compare(a.ID, b.ID) })
}

func TestNothingIsLostFromMQTTToMQTT(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	texts := []string{"", "a", "b", "CC", HeaderRetain, strings.Repeat("é", 200)}
	text := func() string { return texts[rng.IntN(len(texts))] }
	var to ToAMQP
	for range 3000 {
		sent := packet.Publish{QoS: byte(rng.IntN(3)), Retain: rng.IntN(2) == 0}
		for _, p := range []packet.Properties{
			none.WithUser(text(), text()), none.WithNumber(packet.PayloadFormat, 1), none.WithString(packet.ContentType, text()),
			none.WithNumber(packet.MessageExpiry, []uint32{0, 7, math.MaxUint32}[rng.IntN(3)]), none.WithUser(text(), text()),
			none.WithString(packet.CorrelationData, text()+"\xff"[:rng.IntN(2)]), none.WithString(packet.ResponseTopic, "a.b/"+text()), none.WithUser(text(), text()),
		} {
			if rng.IntN(3) == 0 {
				sent.Properties = append(sent.Properties, p...)
			}
		}
		stored := to.Append(nil, &sent)
		var m Message
		m.Read(stored)
		got := m.AppendProperties(nil, m.ExpiryMillis)
		if stored.Validate() != nil || m.QoS != sent.QoS || m.Retain != sent.Retain || !reflect.DeepEqual(byID(got), byID(sent.Properties)) {
			t.Fatalf("%+v came back as %+v with %q", sent, m, got)
		}
	}
}

func TestConvertingAllocatesNothing(t *testing.T) {
	sent := packet.Publish{QoS: 2, Retain: true, Properties: none.WithNumber(packet.MessageExpiry, 5).WithString(packet.ResponseTopic, "a/b").WithUser("k", "v")}
	var to ToAMQP
	var stored, back []byte
	allocations := testing.AllocsPerRun(100, func() {
		var m Message
		stored = to.Append(stored[:0], &sent)
		m.Read(stored)
		back = m.AppendProperties(back[:0], 1)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzAnyAMQPPropertiesGiveValidMQTT(f *testing.F) {
	f.Add([]byte(new(ToAMQP).Append(nil, &packet.Publish{QoS: 2, Properties: none.WithUser("a", "b").WithUser("a", "c")})))
	f.Fuzz(func(t *testing.T, stored []byte) {
		var m Message
		m.Read(stored)
		if err := m.AppendProperties(nil, 1).Check(packet.TypePublish); err != nil {
			t.Fatal(err)
		}
	})
}
