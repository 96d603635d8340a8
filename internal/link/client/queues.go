package client

import (
	"errors"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// maxRememberedNames bounds the memory of a QueueFinder.
const maxRememberedNames = 100_000

// QueueFinder returns a function for one goroutine, which reports whether a queue exists. It remembers its answers.
func (c *Conn) QueueFinder() func(name string) (bool, error) {
	known := map[string]bool{}
	return func(name string) (bool, error) {
		if exists, asked := known[name]; asked || name == "" || len(name) > MaxNameBytes {
			return exists, nil
		}
		channel, err := c.Channel()
		if err != nil {
			return false, Explain(err)
		}
		defer channel.Close()
		_, err = channel.QueueDeclarePassive(name, false, false, false, false, nil)
		fault, _ := errors.AsType[*amqp091.Error](err)
		if err != nil && (fault == nil || fault.Code != amqp091.NotFound && fault.Code != amqp091.ResourceLocked) {
			return false, Explain(err)
		}
		if len(known) >= maxRememberedNames {
			clear(known)
		}
		known[name] = err == nil || fault.Code == amqp091.ResourceLocked
		return known[name], nil
	}
}
