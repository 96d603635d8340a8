package admin

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"math"
	"strings"
	"unicode/utf8"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
)

const (
	// maxPublishBytes bounds the request that carries a message.
	maxPublishBytes = 32 << 20
	// maxPropertiesTextBytes has room for the largest properties with every byte escaped.
	maxPropertiesTextBytes = 1 << 20
	// maxShownBytes is the most that browsing shows of a body, and defaultShownBytes what it shows unasked.
	maxShownBytes, defaultShownBytes = 4 << 20, 64 << 10
	defaultBrowseCount               = 20
)

// anyProperties also takes [], which is how RabbitMQ writes a message that has none.
type anyProperties struct {
	api.Properties
	// Some tools write the time to live as a number.
	Expiration api.Position `json:"expiration"`
}

func (p *anyProperties) decode(text json.RawMessage) error {
	if isEmpty(text) {
		return nil
	}
	if len(text) > maxPropertiesTextBytes {
		return badRequest("the properties take %d bytes as JSON; the limit is %d", len(text), maxPropertiesTextBytes)
	}
	if err := decodeJSON(text, p); err != nil {
		return badRequest("properties: %v", err)
	}
	p.Properties.Expiration = string(p.Expiration)
	return nil
}

func encodeProperties(p *api.Properties) (amqp.Properties, error) {
	for _, text := range [...]string{
		p.ContentType, p.ContentEncoding, p.CorrelationID, p.ReplyTo, p.Expiration, p.MessageID, p.Type, p.UserID, p.AppID, p.ClusterID,
	} {
		if err := checkName("the property", text); err != nil {
			return nil, err
		}
	}
	headers, err := toAMQP(p.Headers)
	return amqp.BasicProperties{
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Headers: headers, DeliveryMode: p.DeliveryMode,
		Priority: p.Priority, CorrelationID: p.CorrelationID, ReplyTo: p.ReplyTo, Expiration: p.Expiration,
		MessageID: p.MessageID, Timestamp: p.Timestamp, Type: p.Type, UserID: p.UserID, AppID: p.AppID, ClusterID: p.ClusterID,
	}.Append(nil), err
}

func describeProperties(encoded amqp.Properties) api.Properties {
	p, _ := encoded.Decode() // they were validated when they came
	return api.Properties{
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Headers: toJSON(p.Headers), DeliveryMode: p.DeliveryMode,
		Priority: p.Priority, CorrelationID: p.CorrelationID, ReplyTo: p.ReplyTo, Expiration: p.Expiration,
		MessageID: p.MessageID, Timestamp: p.Timestamp, Type: p.Type, UserID: p.UserID, AppID: p.AppID, ClusterID: p.ClusterID,
	}
}

func (r *request) publication() (_ *broker.Publication, err error) {
	var given struct {
		RoutingKey      string          `json:"routing_key"`
		Properties      json.RawMessage `json:"properties"`
		Payload         *string         `json:"payload"`
		PayloadEncoding string          `json:"payload_encoding"`
	}
	var properties anyProperties
	if err := r.decodeUpTo(maxPublishBytes, &given); err != nil {
		return nil, err
	}
	if err := properties.decode(given.Properties); err != nil {
		return nil, err
	}
	var body []byte
	switch encoding := cmp.Or(given.PayloadEncoding, api.EncodingString); {
	case given.Payload == nil:
		return nil, badRequest(`payload must be given, even if it is ""`)
	case encoding == api.EncodingString:
		body = []byte(*given.Payload)
	case encoding != api.EncodingBase64:
		return nil, badRequest(`payload_encoding is %.40q; it must be "string" or "base64"`, encoding)
	default:
		if body, err = base64.StdEncoding.DecodeString(*given.Payload); err != nil {
			return nil, badRequest("payload: %v", err)
		}
	}
	encoded, err := encodeProperties(&properties.Properties)
	return broker.NewPublication(r.exchangeName("exchange"), given.RoutingKey, encoded, body), err
}

func (h *Handler) publish(r *request) error {
	return r.inSession(func(_ *broker.VHost, session *broker.Session) error {
		publication, err := r.publication()
		if err != nil {
			return err
		}
		routed, err := session.Publish(publication)
		if err != nil {
			return err
		}
		return r.reply(api.Published{Routed: routed})
	})
}

// describeMessage gives a body as text if it is text, and asBase64 is not set.
func describeMessage(m *queue.StoredMessage, asBase64 bool) api.Message {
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

var ackModes = map[string]queue.Outcome{
	"ack_requeue_true": queue.Requeued, "reject_requeue_true": queue.Requeued,
	"ack_requeue_false": queue.Acked, "reject_requeue_false": queue.Rejected,
}

func (h *Handler) getMessages(r *request) error {
	get := api.Get{Count: 1, Encoding: "auto"}
	if err := r.decode(&get); err != nil {
		return err
	}
	outcome, known := ackModes[get.AckMode]
	switch {
	case !known:
		return badRequest("ackmode is %.40q; it must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false", get.AckMode)
	case get.Encoding != "auto" && get.Encoding != api.EncodingBase64:
		return badRequest(`encoding is %.40q; it must be "auto" or "base64"`, get.Encoding)
	}
	q, err := r.queueToRead()
	if err != nil {
		return err
	}
	if q.IsStream() {
		return badRequest("%s is a stream, from which nothing can be taken; browse it with GET %s", q, api.RouteMessages.Path(r.PathValue("vhost"), q.Name()))
	}
	if err := r.acquireBulk(); err != nil {
		return err
	}
	// Scripts ask for a huge count to mean all there is.
	taken, err := q.Take(queue.PageLimits{Messages: min(clampInt(int64(get.Count)), queue.MaxPageMessages), BodyBytes: clampInt(int64(get.Truncate))}, outcome)
	if err != nil {
		return err
	}
	left, _ := q.Counts()
	if outcome != queue.Requeued {
		left += int64(len(taken))
	}
	return streamList(r, taken, func(m *queue.StoredMessage) json.RawMessage {
		described := describeMessage(m, get.Encoding == api.EncodingBase64)
		left = max(left-1, 0)
		described.MessageCount = left
		return mustMarshal(described)
	})
}

func (h *Handler) browse(r *request) error {
	options := r.query()
	limits := queue.PageLimits{
		Messages:  options.number("count", defaultBrowseCount, queue.MaxPageMessages),
		BodyBytes: min(options.number("truncate", defaultShownBytes, math.MaxInt32), maxShownBytes),
	}
	arguments, err := browseArguments(options)
	if err = cmp.Or(options.err, err); err != nil {
		return err
	}
	q, err := r.queueToRead()
	if err == nil {
		err = r.acquireBulk()
	}
	if err != nil {
		return err
	}
	from, err := q.ParseSelection(arguments)
	if err != nil {
		return err
	}
	page, err := q.Browse(from, limits)
	if err != nil {
		return err
	}
	return r.reply(api.Messages{NextOffset: page.Next, End: page.End, Messages: mapped(page.Messages, func(m *queue.StoredMessage) api.Message {
		described := describeMessage(m, false)
		described.Offset, described.Time = m.Offset, jsonTime(m.Time)
		return described
	})})
}

// browseArguments returns what a consumer would send to get the same messages.
func browseArguments(options *query) (amqp.Table, error) {
	table := api.Table{}
	if filter := strings.TrimSpace(options.Get("filter")); strings.HasPrefix(filter, "{") || strings.HasPrefix(filter, "[") {
		if err := decodeJSON([]byte(filter), new(json.RawMessage)); err != nil {
			return nil, badRequest("filter: %v", err)
		}
		_ = table.UnmarshalJSON([]byte(`{"x-stream-filter":` + filter + "}")) // it is one JSON value
	} else if filter != "" {
		table["x-stream-filter"] = filter
	}
	if match := options.Get("match"); match != "" {
		table["x-filter-match-type"] = match
	}
	if options.flag("unfiltered") {
		table["x-stream-match-unfiltered"] = true
	}
	arguments, err := toAMQP(table)
	if err != nil {
		return nil, err
	}
	position, err := parsePosition(options.Get("offset"), options.Get("time"))
	return arguments.With(queue.OffsetHeader, position), err
}
