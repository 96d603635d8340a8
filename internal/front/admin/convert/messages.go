package convert

import (
	"encoding/base64"
	"encoding/json"
	"time"
	"unicode/utf8"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
)

// maxPropertiesTextBytes has room for the largest properties with every byte escaped.
const maxPropertiesTextBytes = 1 << 20

// ParseProperties also takes [], which is how RabbitMQ writes a message that has none.
func ParseProperties(text json.RawMessage) (*api.Properties, error) {
	var p struct {
		api.Properties
		// Some tools write the time to live as a number.
		Expiration api.Position `json:"expiration"`
	}
	if IsEmpty(text) {
		return &p.Properties, nil
	}
	if len(text) > maxPropertiesTextBytes {
		return nil, errs.Invalid.Errorf("the properties take %d bytes as JSON; the limit is %d", len(text), maxPropertiesTextBytes)
	}
	if err := DecodeJSON(text, &p); err != nil {
		return nil, errs.Invalid.Errorf("properties: %v", err)
	}
	p.Properties.Expiration = string(p.Expiration)
	return &p.Properties, nil
}

func EncodeProperties(p *api.Properties) (amqp.Properties, error) {
	for _, text := range [...]string{
		p.ContentType, p.ContentEncoding, p.CorrelationID, p.ReplyTo, p.Expiration, p.MessageID, p.Type, p.UserID, p.AppID, p.ClusterID,
	} {
		if err := CheckName("the property", text); err != nil {
			return nil, err
		}
	}
	headers, err := TableToAMQP(p.Headers)
	return amqp.BasicProperties{
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Headers: headers, DeliveryMode: p.DeliveryMode,
		Priority: p.Priority, CorrelationID: p.CorrelationID, ReplyTo: p.ReplyTo, Expiration: p.Expiration,
		MessageID: p.MessageID, Timestamp: p.Timestamp, Type: p.Type, UserID: p.UserID, AppID: p.AppID, ClusterID: p.ClusterID,
	}.Append(nil), err
}

func describeProperties(encoded amqp.Properties) api.Properties {
	p, _ := encoded.Decode() // they were validated when they came
	return api.Properties{
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Headers: TableToJSON(p.Headers), DeliveryMode: p.DeliveryMode,
		Priority: p.Priority, CorrelationID: p.CorrelationID, ReplyTo: p.ReplyTo, Expiration: p.Expiration,
		MessageID: p.MessageID, Timestamp: p.Timestamp, Type: p.Type, UserID: p.UserID, AppID: p.AppID, ClusterID: p.ClusterID,
	}
}

// DescribeMessage gives a body as text if it is text, and asBase64 is not set.
func DescribeMessage(m *queue.StoredMessage, asBase64 bool) api.Message {
	described := api.Message{
		Exchange: m.Exchange, RoutingKey: m.RoutingKey, Redelivered: m.Redelivered, Properties: describeProperties(m.Properties),
		PayloadBytes: int64(m.BodyBytes), Truncated: len(m.Body) < m.BodyBytes,
	}
	text := m.Body
	if described.Truncated {
		text = withoutPartialRune(text)
	}
	if asBase64 || !utf8.Valid(text) {
		described.Payload, described.PayloadEncoding = base64.StdEncoding.EncodeToString(m.Body), api.EncodingBase64
	} else {
		described.Payload, described.PayloadEncoding = string(text), api.EncodingString
	}
	return described
}

func withoutPartialRune(text []byte) []byte {
	for start := len(text) - 1; start >= max(len(text)-utf8.UTFMax+1, 0); start-- {
		if utf8.RuneStart(text[start]) {
			if !utf8.FullRune(text[start:]) {
				return text[:start]
			}
			break
		}
	}
	return text
}

// JSONTime leaves out what only a very wrong clock could say, and RFC 3339 cannot.
func JSONTime(t time.Time) time.Time {
	t = t.UTC()
	if t.Year() < 0 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}
