package bench

import (
	"testing"

	"runnel/amqp"
)

const codecFrameMax = 128 << 10

// codecMessage is the properties and body of a message to encode or decode.
type codecMessage struct {
	name       string
	properties amqp.Properties
	body       []byte
}

var (
	codecRoutingKey = []byte("site.north.temperature")

	codecHeaders = amqp.Table{}.
			With("device", amqp.String("sensor-0042")).
			With("sequence", amqp.Int64(123456)).
			With("calibrated", amqp.Bool(true)).
			With("x-stream-filter-value", amqp.String("north"))

	codecMessages = []codecMessage{
		{"bare-16B", amqp.BasicProperties{DeliveryMode: 2}.Append(nil), make([]byte, 16)},
		{"headers-200B", amqp.BasicProperties{
			ContentType:  "application/json",
			Headers:      codecHeaders,
			DeliveryMode: 2,
			MessageID:    "7f9c24e5-0b1d-4c62",
			Timestamp:    1700000000,
		}.Append(nil), make([]byte, 200)},
	}
)

func (m *codecMessage) appendContent(dst []byte, properties amqp.Properties) []byte {
	header := amqp.ContentHeader{BodySize: uint64(len(m.body)), Properties: properties}
	return amqp.AppendBody(header.Append(dst, 1), 1, m.body, codecFrameMax)
}

func eachCodecMessage(b *testing.B, run func(*testing.B, *codecMessage)) {
	for _, m := range codecMessages {
		b.Run(m.name, func(b *testing.B) {
			b.ReportAllocs()
			run(b, &m)
		})
	}
}

func BenchmarkCodecParseFrame(b *testing.B) {
	wire := amqp.AppendBody(nil, 1, make([]byte, 16), codecFrameMax)
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := amqp.ParseFrame(wire, codecFrameMax); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkCodecDecodePublish does what a server must for each message that
// arrives: three frames, their arguments, and a check of the properties.
func BenchmarkCodecDecodePublish(b *testing.B) {
	eachCodecMessage(b, func(b *testing.B, m *codecMessage) {
		publish := amqp.BasicPublish{RoutingKey: codecRoutingKey}
		wire := m.appendContent(publish.Append(nil, 1), m.properties)
		var header amqp.ContentHeader
		for b.Loop() {
			for rest := wire; len(rest) > 0; {
				frame, size, err := amqp.ParseFrame(rest, codecFrameMax)
				switch frame.Type {
				case amqp.FrameMethod:
					err = publish.Decode(frame.Payload)
				case amqp.FrameHeader:
					err = header.Decode(frame.Payload)
					if err == nil {
						err = header.Properties.Validate()
					}
				}
				if err != nil {
					b.Fatal(err)
				}
				rest = rest[size:]
			}
		}
	})
}

// BenchmarkCodecEncodeDeliver builds a stream delivery from nothing, offset
// header included.
func BenchmarkCodecEncodeDeliver(b *testing.B) {
	eachCodecMessage(b, func(b *testing.B, m *codecMessage) {
		deliver := amqp.BasicDeliver{ConsumerTag: []byte("reader"), RoutingKey: codecRoutingKey}
		var wire, properties []byte
		for b.Loop() {
			deliver.DeliveryTag++
			offset := amqp.Int64(int64(deliver.DeliveryTag))
			properties, _ = m.properties.AppendWithHeader(properties[:0], "x-stream-offset", offset)
			wire = m.appendContent(deliver.Append(wire[:0], 1), properties)
		}
	})
}

func BenchmarkCodecEncodeAck(b *testing.B) {
	var ack amqp.BasicAck
	var wire []byte
	b.ReportAllocs()
	for b.Loop() {
		ack.DeliveryTag++
		wire = ack.Append(wire[:0], 1)
	}
}

func BenchmarkCodecDecodeAck(b *testing.B) {
	ack := amqp.BasicAck{DeliveryTag: 500, Multiple: true}
	frame, _, err := amqp.ParseFrame(ack.Append(nil, 1), codecFrameMax)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	for b.Loop() {
		if err := ack.Decode(frame.Payload); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkCodecLookupLastHeader(b *testing.B) {
	properties := amqp.BasicProperties{ContentType: "application/json", Headers: codecHeaders}.Append(nil)
	b.ReportAllocs()
	for b.Loop() {
		if _, ok := properties.Headers().Lookup("x-stream-filter-value"); !ok {
			b.Fatal("header not found")
		}
	}
}
