package load

import (
	"bytes"
	"fmt"
	"strconv"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

var sensorKinds = [...]string{"temperature", "humidity", "pressure", "power"}

// sensorReading returns the ordinary workloads' message of a number, from 0.
// Its routing key and its headers differ from those of its neighbours.
func sensorReading(number int) (key string, message amqp091.Publishing) {
	const sites, sensors, alarmEvery = 37, 1009, 7
	mixed := scramble(uint64(number) + 1)
	site, sensor := strconv.FormatUint(mixed>>8%sites, 10), strconv.FormatUint(mixed>>24%sensors, 10)
	kind := sensorKinds[number%len(sensorKinds)]

	body := append(make([]byte, 0, typical.bodyBytes), `{"number":`...)
	body = strconv.AppendInt(body, int64(number), 10)
	for _, text := range []string{`,"site":`, site, `,"sensor":`, sensor, `,"kind":"`, kind, `","value":`} {
		body = append(body, text...)
	}
	body = append(strconv.AppendUint(body, mixed>>48, 10), `,"note":"`...)
	for len(body) < typical.bodyBytes-len(`"}`) {
		body = append(body, 'a'+byte(mixed>>(len(body)%60)&15))
	}

	headers := amqp091.Table{"site": site, "sequence": int64(number), "trace": strconv.FormatUint(mixed, 16)}
	if number%alarmEvery == 0 {
		headers["alarm"] = true
	}
	return "site." + site + ".sensor." + sensor + "." + kind,
		amqp091.Publishing{DeliveryMode: amqp091.Persistent, ContentType: "application/json", Headers: headers, Body: append(body, `"}`...)}
}

// checkReading allows headers that a broker has added.
func checkReading(number int, got *amqp091.Delivery) error {
	key, want := sensorReading(number)
	if !bytes.Equal(got.Body, want.Body) {
		return fmt.Errorf("expected message %d, got the body %.40q", number, got.Body)
	}
	if got.RoutingKey != key || got.ContentType != want.ContentType {
		return fmt.Errorf("message %d has the routing key %q and the content type %q", number, got.RoutingKey, got.ContentType)
	}
	for name, value := range want.Headers {
		if got.Headers[name] != value {
			return fmt.Errorf("message %d has lost or changed its header %q", number, name)
		}
	}
	return nil
}
