//go:build soak

package soak

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/rabbitmq/amqp091-go"
)

// body differs for every number, and compresses as readings do.
func body(number int64, size int) []byte {
	reading := fmt.Appendf(nil, `{"n":%d,"watts":%d}`, number, number*7919%3000)
	return bytes.Repeat(reading, size/len(reading)+1)[:size]
}

func numbered(number int64, size int) amqp091.Publishing {
	return amqp091.Publishing{MessageId: strconv.FormatInt(number, 10), DeliveryMode: amqp091.Persistent, Body: body(number, size)}
}

// numberOf returns the number of a delivery that is intact.
func numberOf(d amqp091.Delivery, size int) (int64, error) {
	number, err := strconv.ParseInt(d.MessageId, 10, 64)
	if err != nil || !bytes.Equal(d.Body, body(number, size)) {
		return 0, fmt.Errorf("message %q came with the wrong body, of %d bytes: %.40q", d.MessageId, len(d.Body), d.Body)
	}
	return number, nil
}
