package memory

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
)

func TestProducersOfManyStreamsShareTheMemory(t *testing.T) {
	b := startBox(t)
	const streams, producers = 30, 10_000
	frames := func(stream *harness.Stream, producer int) []byte {
		headers := amqp.Table{}.With("x-producer-id", amqp.String(fmt.Sprint(producer))).With("x-producer-seq", amqp.Int64(1))
		return harness.PublishFrames(stream.Name, headers, nil)
	}
	var last *harness.Stream
	for range streams {
		last = b.NewStream(t, nil)
		var data []byte
		for producer := range producers {
			data = append(data, frames(last, producer)...)
		}
		expectConfirms(b.burst(1, data)(), producers)
	}
	b.expectSurvival()
	// Even the last stream knows its latest producer.
	expectConfirms(b.burst(1, frames(last, producers-1))(), 1)
	if held, err := b.Connect(t).QueueDeclarePassive(last.Name, true, false, false, false, nil); err != nil || held.Messages != producers {
		t.Errorf("the stream holds %d messages, want %d: %v", held.Messages, producers, err)
	}
}

func TestPermissionsAreRefusedByName(t *testing.T) {
	b := startBox(t)
	b.MustCallAPI(t, "PUT", "users/u", table{"password": "p", "tags": ""})
	pattern := strings.Repeat("a{1000}", 8)
	status, text := 0, ""
	for i := 0; i < 100 && status != 400; i++ {
		status, text = b.CallAPI(t, "PUT", "topic-permissions/%2F/u", table{"exchange": fmt.Sprint("x", i), "write": pattern, "read": pattern})
	}
	if !strings.Contains(text, "limits.memory") {
		t.Fatalf("got %d %s, want a refusal by name", status, text)
	}
	b.MustCallAPI(t, "DELETE", "users/u", nil)
	b.MustCallAPI(t, "PUT", "permissions/%2F/guest", table{"configure": ".*", "write": ".*", "read": ".*|" + pattern})
	b.expectSurvival()
}

func TestConsumersThatStopReadingLargePropertiesHoldLittle(t *testing.T) {
	b := startBox(t)
	s := b.NewStream(t, nil)
	const count, consumers = 60, 450
	note := amqp.Table{}.With("note", amqp.String(strings.Repeat("n", 120*kiB)))
	expectConfirms(b.burst(1, bytes.Repeat(harness.PublishFrames(s.Name, note, nil), count))(), count)
	for range consumers {
		c := b.ConnectRaw(t)
		c.Call(1, &amqp.BasicConsume{Queue: s.Name, NoAck: true}, &amqp.BasicConsumeOk{})
		c.ReadDelivery()
	}
	reader := b.ConnectRaw(t)
	reader.Call(1, &amqp.BasicConsume{Queue: s.Name, NoAck: true}, &amqp.BasicConsumeOk{})
	for range count {
		reader.ReadDelivery()
	}
	b.expectSurvival()
}
