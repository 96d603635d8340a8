package load

import (
	"encoding/json"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestReadingsAreJSONAndVary(t *testing.T) {
	keys := map[string]bool{}
	for number := range 100 {
		key, message := sensorReading(number * 1_000_003)
		keys[key] = true
		if len(message.Body) != 200 || !json.Valid(message.Body) {
			t.Fatalf("a body is %q", message.Body)
		}
	}
	if len(keys) < 90 {
		t.Errorf("only %d routing keys", len(keys))
	}
}

func TestAChangedReadingFailsTheRun(t *testing.T) {
	for text, change := range map[string]func(*amqp091.Delivery){
		"expected message 7": func(d *amqp091.Delivery) { d.Body[150]++ },
		"routing key":        func(d *amqp091.Delivery) { d.RoutingKey += "s" },
		`header "alarm"`:     func(d *amqp091.Delivery) { delete(d.Headers, "alarm") },
		`header "site"`:      func(d *amqp091.Delivery) { d.Headers["site"] = []byte("1") },
	} {
		key, sent := sensorReading(7)
		got := amqp091.Delivery{RoutingKey: key, ContentType: sent.ContentType, Headers: sent.Headers, Body: sent.Body}
		got.Headers["x-added-by-the-broker"] = true
		if err := checkReading(7, &got); err != nil {
			t.Fatal(err)
		}
		change(&got)
		wantFailure(t, checkReading(7, &got), text)
	}
}
