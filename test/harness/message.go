package harness

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// FullMessage has every property set.
func FullMessage() Message {
	return Message{
		Headers:     Table{"text": "value", "nested": Table{"list": []any{int32(1), true}}},
		ContentType: "text/plain", ContentEncoding: "utf-8", DeliveryMode: amqp091.Persistent, Priority: 3,
		CorrelationId: "correlation", ReplyTo: "reply", Expiration: "600000", MessageId: "id",
		Timestamp: time.Unix(1_700_000_000, 0), Type: "type", UserId: "guest", AppId: "app", Body: []byte("full"),
	}
}

func AsPublished(d amqp091.Delivery) Message {
	return Message{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo,
		Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type,
		UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}

func ExpectOrigin(t *testing.T, d amqp091.Delivery, exchange, key string) {
	t.Helper()
	ExpectEqual(t, "exchange and routing key", []any{d.Exchange, d.RoutingKey}, []any{exchange, key})
}

func Persistent(body string) Message {
	return Message{Body: []byte(body), DeliveryMode: amqp091.Persistent}
}

func PersistentEach(bodies string) (messages []Message) {
	for body := range strings.FieldsSeq(bodies) {
		messages = append(messages, Persistent(body))
	}
	return messages
}

func WithHeaders(body string, headers Table) Message {
	m := Persistent(body)
	m.Headers = headers
	return m
}

func Numbered(m Message, number int) Message {
	m.MessageId = strconv.Itoa(number)
	return m
}

// Noise returns bytes that neither compress nor hide a misplaced block.
func Noise(size int) []byte {
	var seed [32]byte
	copy(seed[:], strconv.FormatUint(rand.Uint64(), 10))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data) // never fails
	return data
}
