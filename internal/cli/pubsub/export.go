package pubsub

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/link/client"
)

// maxLineBytes bounds a line of JSON. That is enough for the largest body in base64.
const maxLineBytes = 2 * client.MaxBodyBytes

// An exportLine is a [jsonMessage] as it is read back.
type exportLine struct {
	jsonMessage
	// These take the place of its fields, to show what is absent, and to keep whole numbers whole.
	RoutingKey *string         `json:"routing_key"`
	Headers    json.RawMessage `json:"headers"`
}

func decodeLine(line []byte) (m exportLine, err error) {
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&m); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return m, fmt.Errorf("%s cannot be this %s", cmp.Or(wrong.Field, "a message"), wrong.Value)
		}
		return m, err
	}
	switch {
	case len(bytes.TrimSpace(line[decoder.InputOffset():])) > 0:
		return m, errors.New("more follows the object")
	case (m.Body == nil) == (m.BodyBase64 == nil):
		return m, errors.New("it needs either body or body_base64")
	}
	return m, nil
}

// refuseExports guards publish --json, which prints JSON and does not read it.
func refuseExports(lines client.Source) client.Source {
	first := true
	return func() ([]byte, error) {
		line, err := lines()
		if first && err == nil {
			first = false
			if m, bad := decodeLine(bytes.TrimPrefix(line, []byte("\ufeff"))); bad == nil && m.Offset > 0 && m.RoutingKey != nil {
				return nil, fmt.Errorf("the input is from \"runnel tail --json\"; %s publishes its messages, and --json only prints the result as JSON", fromJSONOption.Flag())
			}
		}
		return line, err
	}
}

// An exportReader turns the lines of tail --json into messages.
type exportReader struct {
	lines  client.Source
	number int64
	// exchange and key replace each message's own unless they are nil. With a key and
	// no exchange, the key is a queue, which is to get them all.
	exchange, key *string
	// shared is what flags add to each message.
	shared client.PublishOptions
	user   string
	// isQueue reports whether a queue has a name.
	isQueue func(name string) (bool, error)
}

func (r *exportReader) next() (client.Message, error) {
	for {
		line, err := r.lines()
		if err != nil {
			return client.Message{}, err
		}
		r.number++
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		message, err := r.read(line)
		if err != nil {
			return message, fmt.Errorf("line %d: %w", r.number, err)
		}
		return message, nil
	}
}

func (r *exportReader) read(line []byte) (message client.Message, err error) {
	m, err := decodeLine(line)
	if err != nil {
		return message, fmt.Errorf("want a message as \"runnel tail --json\" prints it: %w", err)
	}
	if message.Publishing, err = r.publishing(&m); err != nil {
		return message, err
	}
	if err := r.address(&message, &m); err != nil {
		return message, err
	}
	// The library would cut them short.
	for _, text := range []string{message.Exchange, message.RoutingKey, m.ContentType, m.ContentEncoding, m.CorrelationID, m.ReplyTo, m.Expiration, m.MessageID, m.Type, m.AppID} {
		if len(text) > client.MaxNameBytes {
			return message, fmt.Errorf("%.40q... is longer than the %d bytes that AMQP allows", text, client.MaxNameBytes)
		}
	}
	return message, nil
}

func (r *exportReader) publishing(m *exportLine) (amqp091.Publishing, error) {
	p := amqp091.Publishing{
		Headers: amqp091.Table{}, ContentType: cmp.Or(r.shared.ContentType, m.ContentType), ContentEncoding: m.ContentEncoding,
		DeliveryMode: cmp.Or(m.DeliveryMode, amqp091.Persistent), Priority: m.Priority, CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo,
		Expiration: m.Expiration, MessageId: m.MessageID, Type: m.Type, AppId: m.AppID, Body: m.BodyBase64,
	}
	if m.Body != nil {
		p.Body = []byte(*m.Body)
	}
	if m.Timestamp != nil {
		p.Timestamp = time.Unix(*m.Timestamp, 0)
	}
	if m.Headers != nil {
		field, err := client.ParseField(string(m.Headers))
		headers, isTable := field.(amqp091.Table)
		if err == nil && !isTable && field != nil {
			err = errors.New("want an object")
		}
		if err != nil {
			return p, fmt.Errorf("headers: %w", err)
		}
		for name, value := range headers {
			p.Headers[name] = withBytes(value)
		}
	}
	// With these a stream would drop an earlier export, read after a later one, as repeats.
	delete(p.Headers, "x-producer-id")
	delete(p.Headers, "x-producer-seq")
	maps.Copy(p.Headers, r.shared.Headers)
	// Brokers refuse a user-id that is not the publisher's.
	if m.UserID == r.user {
		p.UserId = m.UserID
	} else if m.UserID != "" {
		p.Headers["x-original-user-id"] = m.UserID
	}
	return p, nil
}

// withBytes undoes what jsonField does to bytes that are no text.
func withBytes(value any) any {
	switch v := value.(type) {
	case []any:
		for i := range v {
			v[i] = withBytes(v[i])
		}
	case amqp091.Table:
		if text, isText := v["base64"].(string); isText && len(v) == 1 {
			if data, err := base64.StdEncoding.DecodeString(text); err == nil {
				return data
			}
		}
		for name := range v {
			v[name] = withBytes(v[name])
		}
	}
	return value
}

func (r *exportReader) address(message *client.Message, m *exportLine) error {
	message.Exchange = *cmp.Or(r.exchange, &m.Exchange)
	key := cmp.Or(r.key, m.RoutingKey)
	if key == nil {
		return errors.New("it has no routing_key, and the command names no QUEUE")
	}
	message.RoutingKey = *key
	if r.key == nil {
		return nil
	}
	if copies, has := message.Headers["CC"]; has { // they would route to more queues
		message.Headers["x-original-cc"] = copies
		delete(message.Headers, "CC")
	}
	delete(message.Headers, "BCC")
	if r.exchange != nil && *r.exchange != "" {
		return nil
	}
	message.Exchange = ""
	if m.RoutingKey == nil || *m.RoutingKey == *r.key {
		return nil
	}
	// The default exchange takes a message to the queue in BCC, and also to any that its key names.
	switch taken, err := r.isQueue(*m.RoutingKey); {
	case err != nil:
		return err
	case !taken:
		message.RoutingKey, message.Headers["BCC"] = *m.RoutingKey, []any{*r.key}
	case m.Exchange != "": // else the key was only an address
		return fmt.Errorf("its routing key %q is the name of another queue, which would get a copy; bind %q to an exchange, and give that with %s",
			*m.RoutingKey, *r.key, exchangeOption.Flag())
	}
	return nil
}
