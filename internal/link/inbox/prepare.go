package inbox

import (
	"errors"
	"fmt"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/queue"
	"runnel/internal/link/deadletter"
	"runnel/internal/mqtt/convert"
)

const (
	// These keep what this broker would act on, or take for checked, against the operator's wish.
	originalUserHeader = "x-original-user-id"
	originalCCHeader   = "x-original-cc"

	persistent = 2
)

// prepare checks and routes a message. An error is a refusal for good, worded to follow the message's description.
func (in *Inbox) prepare(m *Message) (*broker.Publication, error) {
	if in.isTooLarge(m) {
		size := max(m.OmittedBytes, int64(len(m.Body)))
		return nil, fmt.Errorf("has %d bytes, and the limit here is %d (limits.max_message_size)", size, in.broker.MaxMessageSize())
	}
	exchange, key := in.Entry.Destination(m.Exchange, m.RoutingKey)
	properties, err := localProperties(m, in.Entry.RoutingKey != nil || in.Entry.RoutingKeyPrefix != "")
	if err != nil {
		return nil, fmt.Errorf("has malformed properties: %w", err)
	}
	// A classic queue would not keep a transient message through a restart.
	if m.FromStream && properties.DeliveryMode != persistent {
		if _, has := properties.Headers.Lookup(convert.HeaderQoS); !has && exchange == mqttstore.Exchange {
			properties.Headers = properties.Headers.With(convert.HeaderQoS, amqp.Int32(0))
		}
		properties.DeliveryMode = persistent
	}
	pub := broker.NewPublication(exchange, key, properties.Append(nil), m.Body)
	pub.Mandatory = true
	if err := in.publisher.Prepare(pub); err != nil {
		return nil, fmt.Errorf("was refused here: %w", err)
	}
	pub.Died = m.Died
	if pub.Returned() {
		return nil, errors.New("matches no queue here; declare or bind one for it")
	}
	return pub, nil
}

func (in *Inbox) isTooLarge(m *Message) bool {
	return m.OmittedBytes > 0 || int64(len(m.Body)) > in.broker.MaxMessageSize()
}

// prepareDeadLetter returns why a refused message must be held, if it must.
func (in *Inbox) prepareDeadLetter(m *Message, refusal error, reason string) (*broker.Publication, error) {
	body := m.Body
	if in.isTooLarge(m) {
		body = nil
	}
	// A note can stand for a body only if the far side keeps that.
	if in.Entry.DeadLetter == "" || in.isTooLarge(m) && !m.FromStream {
		return nil, refusal
	}
	own, _ := localProperties(m, false) // malformed ones cannot be kept
	described := deadletter.Refusal{Link: in.Entry.Name, Reason: reason, Exchange: m.Exchange, RoutingKey: m.RoutingKey}
	pub := broker.NewPublication("", in.Entry.DeadLetter, deadletter.Properties(described, message.Public(own.Append(nil))), body)
	if err := in.publisher.Prepare(pub); err != nil {
		return nil, fmt.Errorf("%w, and so was its dead letter: %w", refusal, err)
	}
	if len(pub.Queues) == 0 {
		return nil, fmt.Errorf("%w, and its dead_letter queue %s is missing", refusal, errs.Quote(in.Entry.DeadLetter))
	}
	return pub, nil
}

// localProperties returns a message's as they are stored here. With rerouted set, it goes by no other keys than the link gives it.
func localProperties(m *Message, rerouted bool) (amqp.BasicProperties, error) {
	properties, err := m.Properties.Decode()
	if err != nil {
		return amqp.BasicProperties{}, err
	}
	var headers amqp.Table
	for name, value := range properties.Headers.All() {
		switch text := string(name); {
		case text == message.PathHeader:
			headers = headers.With(text, value)
		case message.IsOfOneHop(name), text == queue.OffsetHeader, text == "BCC" && rerouted:
		case text == "CC" && rerouted:
			headers = headers.With(originalCCHeader, value)
		default:
			headers = headers.With(text, value)
		}
	}
	if properties.UserID != "" {
		headers, properties.UserID = headers.With(originalUserHeader, amqp.String(properties.UserID)), ""
	}
	if m.Origin != "" {
		headers = message.AppendOrigin(headers, m.Origin, time.Now().UnixMilli())
	}
	properties.Headers = headers
	return properties, nil
}
