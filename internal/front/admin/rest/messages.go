package rest

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"math"
	"net/http"
	"strconv"
	"strings"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/filter"
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

const (
	// maxPublishBytes bounds the request that carries a message.
	maxPublishBytes = 32 << 20
	// escapedBytes is the most that JSON makes of one byte.
	escapedBytes = 6
	// maxShownBytes is the most that browsing shows of a body, and defaultShownBytes what it shows unasked.
	maxShownBytes, defaultShownBytes = 4 << 20, 64 << 10
	defaultBrowseCount               = 20
)

func readPublication(r *web.Request) (_ *broker.Publication, err error) {
	var given struct {
		RoutingKey      string          `json:"routing_key"`
		Properties      json.RawMessage `json:"properties"`
		Payload         *string         `json:"payload"`
		PayloadEncoding string          `json:"payload_encoding"`
	}
	limits := &r.Node.Config.Limits
	// No message that is allowed takes more, even with every byte escaped.
	longest := escapedBytes * (limits.MaxMessageSize + web.MaxBodyBytes)
	if longest < maxPublishBytes && r.ContentLength > longest {
		return nil, api.Errorf(http.StatusRequestEntityTooLarge, "the request's body has %d bytes, and a message may have %d (limits.max_message_size)", r.ContentLength, limits.MaxMessageSize)
	}
	if err := r.DecodeUpTo(min(longest, maxPublishBytes), &given); err != nil {
		return nil, err
	}
	// Decoded, a long list of small values takes many times its text.
	if allowed := max(limits.RequestBodyBytes()/16, web.MaxBodyBytes); int64(len(given.Properties)) > allowed {
		return nil, api.Errorf(http.StatusRequestEntityTooLarge, "properties has %d bytes, and the broker's memory allows %d (limits.memory)", len(given.Properties), allowed)
	}
	properties, err := convert.ParseProperties(given.Properties)
	if err != nil {
		return nil, err
	}
	var body []byte
	switch encoding := cmp.Or(given.PayloadEncoding, api.EncodingString); {
	case given.Payload == nil:
		return nil, web.BadRequest(`payload must be given, even if it is ""`)
	case encoding == api.EncodingString:
		body = []byte(*given.Payload)
	case encoding != api.EncodingBase64:
		return nil, web.BadRequest(`payload_encoding is %.40q; it must be "string" or "base64"`, encoding)
	default:
		if body, err = base64.StdEncoding.DecodeString(*given.Payload); err != nil {
			return nil, web.BadRequest("payload: %v", err)
		}
	}
	encoded, err := convert.EncodeProperties(properties)
	return broker.NewPublication(exchangeName(r, "exchange"), given.RoutingKey, encoded, body), err
}

func publish(r *web.Request) error {
	return r.InSession(func(_ *broker.VHost, session *broker.Session) error {
		publication, err := readPublication(r)
		if err != nil {
			return err
		}
		routed, err := session.Publish(publication)
		if err != nil {
			return err
		}
		return r.Reply(api.Published{Routed: routed})
	})
}

var ackModes = map[string]queue.Outcome{
	"ack_requeue_true": queue.Requeued, "reject_requeue_true": queue.Requeued,
	"ack_requeue_false": queue.Acked, "reject_requeue_false": queue.Rejected,
}

func getMessages(r *web.Request) error {
	get := api.Get{Count: 1, Encoding: "auto"}
	if err := r.Decode(&get); err != nil {
		return err
	}
	outcome, known := ackModes[get.AckMode]
	switch {
	case !known:
		return web.BadRequest("ackmode is %.40q; it must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false", get.AckMode)
	case get.Encoding != "auto" && get.Encoding != api.EncodingBase64:
		return web.BadRequest(`encoding is %.40q; it must be "auto" or "base64"`, get.Encoding)
	}
	q, err := queueToRead(r)
	if err != nil {
		return err
	}
	if q.IsStream() {
		return web.BadRequest("%s is a stream, from which nothing can be taken; browse it with GET %s", q, api.RouteMessages.Path(r.PathValue("vhost"), q.Name()))
	}
	if err := r.AcquireBulk(); err != nil {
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
	return web.StreamList(r, taken, func(m *queue.StoredMessage) json.RawMessage {
		described := convert.DescribeMessage(m, get.Encoding == api.EncodingBase64)
		left = max(left-1, 0)
		described.MessageCount = left
		return convert.MustMarshal(described)
	})
}

func browse(r *web.Request) error {
	options := r.Query()
	options.Only("offset", "from", "time", "filter", "key", "match", "unfiltered", "count", "truncate")
	limits := queue.PageLimits{
		Messages:  options.Number("count", defaultBrowseCount, queue.MaxPageMessages),
		BodyBytes: min(options.Number("truncate", defaultShownBytes, math.MaxInt32), int(min(maxShownBytes, r.Node.Config.Limits.ShownBodyBytes()))),
	}
	arguments, err := browseArguments(options)
	resume, resumeErr := strconv.ParseUint(cmp.Or(options.Get("from"), "0"), 10, 62)
	if resumeErr != nil || options.Has("from") && options.Get("offset") != "current" {
		return web.BadRequest("from must be the next_offset of the page before, and goes with offset=current")
	}
	if err = cmp.Or(options.Err, err); err != nil {
		return err
	}
	q, err := queueToRead(r)
	if err == nil {
		err = r.AcquireBulk()
	}
	if err != nil {
		return err
	}
	from, err := q.ParseSelection(arguments)
	if err != nil {
		return err
	}
	if from.Start.Kind == queue.AtCurrent {
		from.Start.Value = int64(resume)
	}
	page, err := q.Browse(from, limits)
	if err != nil {
		return err
	}
	return r.Reply(api.Messages{NextOffset: page.Next, End: page.End, Messages: convert.Map(page.Messages, func(m *queue.StoredMessage) api.Message {
		described := convert.DescribeMessage(m, false)
		described.Offset, described.Time = m.Offset, convert.JSONTime(m.Time)
		return described
	})})
}

// browseArguments returns what a consumer would send to get the same messages.
func browseArguments(options *web.Query) (amqp.Table, error) {
	table := api.Table{}
	if text := strings.TrimSpace(options.Get("filter")); strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
		if err := convert.DecodeJSON([]byte(text), new(json.RawMessage)); err != nil {
			return nil, web.BadRequest("filter: %v", err)
		}
		_ = table.UnmarshalJSON([]byte(`{"x-stream-filter":` + text + "}")) // it is one JSON value
	} else if text != "" {
		table["x-stream-filter"] = text
	}
	if match := options.Get("match"); match != "" {
		table["x-filter-match-type"] = match
	}
	if options.Flag("unfiltered") {
		table["x-stream-match-unfiltered"] = true
	}
	arguments, err := convert.TableToAMQP(table)
	if err != nil {
		return nil, err
	}
	var patterns amqp.Array
	for _, pattern := range options.Values["key"] {
		patterns = patterns.With(amqp.String(pattern))
	}
	if len(patterns) > 0 {
		arguments = arguments.With(filter.KeysArgument, amqp.ArrayValue(patterns))
	}
	position, err := parsePosition(options.Get("offset"), options.Get("time"))
	return arguments.With(queue.OffsetHeader, position), err
}
