package pubsub

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"syscall"
	"time"
	"unicode/utf8"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/cli/command"
	"runnel/internal/link/client"
)

// A messageWriter prints what tail reads. Its buffer keeps the first write error, which Flush returns.
type messageWriter struct {
	out                    *bufio.Writer
	json, offsets, escaped bool
	lastWritten            int64
	nextOffset             int64 // after the last message flushed; 0 before any
	// file, if set, is synced by Flush: a bookmark must not pass what a power cut would take from it.
	file outputFile
}

type outputFile interface {
	Stat() (fs.FileInfo, error)
	Sync() error
}

func newMessageWriter(c command.Call) *messageWriter {
	w := &messageWriter{
		out:  bufio.NewWriterSize(c.Stdout, 64<<10),
		json: c.Has(command.JSONOption), offsets: c.Has(offsetsOption), escaped: command.IsTerminal(c.Stdout),
		lastWritten: -1,
	}
	if file, isFile := c.Stdout.(outputFile); isFile && c.Has(bookmarkOption) {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			w.file = file
		}
	}
	return w
}

func (w *messageWriter) Write(offset int64, message *amqp091.Delivery) error {
	w.lastWritten = offset
	if w.json {
		line, err := command.EncodeJSON(describeMessage(offset, message), "")
		_, _ = w.out.Write(line)
		return err
	}
	if w.offsets {
		fmt.Fprintf(w.out, "%d\t", offset)
	}
	if w.escaped {
		_, _ = w.out.WriteString(command.Printable(string(message.Body)))
	} else {
		_, _ = w.out.Write(message.Body)
	}
	_ = w.out.WriteByte('\n')
	return nil
}

func (w *messageWriter) Flush() error {
	err := w.out.Flush()
	if err == nil && w.file != nil {
		err = w.file.Sync()
	}
	switch {
	case errors.Is(err, syscall.EPIPE):
		return errReaderLeft
	case err != nil:
		return fmt.Errorf("cannot write the output: %w", err)
	}
	w.nextOffset = w.lastWritten + 1
	return nil
}

// A jsonMessage has Body if it is UTF-8, and BodyBase64 if not.
type jsonMessage struct {
	Offset          int64          `json:"offset"`
	Time            string         `json:"time,omitempty"`
	Exchange        string         `json:"exchange"`
	RoutingKey      string         `json:"routing_key"`
	ContentType     string         `json:"content_type,omitempty"`
	ContentEncoding string         `json:"content_encoding,omitempty"`
	DeliveryMode    uint8          `json:"delivery_mode,omitempty"`
	Priority        uint8          `json:"priority,omitempty"`
	CorrelationID   string         `json:"correlation_id,omitempty"`
	ReplyTo         string         `json:"reply_to,omitempty"`
	Expiration      string         `json:"expiration,omitempty"`
	MessageID       string         `json:"message_id,omitempty"`
	Timestamp       *int64         `json:"timestamp,omitempty"`
	Type            string         `json:"type,omitempty"`
	UserID          string         `json:"user_id,omitempty"`
	AppID           string         `json:"app_id,omitempty"`
	Headers         map[string]any `json:"headers"`
	Body            *string        `json:"body,omitempty"`
	BodyBase64      []byte         `json:"body_base64,omitempty"`
}

func describeMessage(offset int64, d *amqp091.Delivery) jsonMessage {
	m := jsonMessage{
		Offset: offset, Exchange: d.Exchange, RoutingKey: d.RoutingKey, Headers: jsonTable(d.Headers),
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
		CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageID: d.MessageId,
		Type: d.Type, UserID: d.UserId, AppID: d.AppId,
	}
	delete(m.Headers, client.OffsetHeader)
	if millis, given := d.Headers[client.TimeHeader].(int64); given {
		m.Time = time.UnixMilli(millis).UTC().Format("2006-01-02T15:04:05.000Z")
		delete(m.Headers, client.TimeHeader)
	}
	if !d.Timestamp.IsZero() {
		m.Timestamp = new(d.Timestamp.Unix())
	}
	if utf8.Valid(d.Body) {
		m.Body = new(string(d.Body))
	} else {
		m.BodyBase64 = d.Body
	}
	return m
}

func jsonTable(table amqp091.Table) map[string]any {
	converted := make(map[string]any, len(table))
	for name, value := range table {
		converted[name] = jsonField(value)
	}
	return converted
}

// jsonField replaces what JSON would refuse or garble.
func jsonField(value any) any {
	switch v := value.(type) {
	case amqp091.Table:
		return jsonTable(v)
	case []any:
		converted := make([]any, len(v))
		for i := range v {
			converted[i] = jsonField(v[i])
		}
		return converted
	case []byte:
		return jsonField(string(v))
	case string:
		if !utf8.ValidString(v) {
			return map[string][]byte{"base64": []byte(v)}
		}
	case time.Time:
		return v.Unix()
	case amqp091.Decimal:
		return jsonField(float64(v.Value) / math.Pow10(int(v.Scale)))
	case float32:
		return jsonFloat(value, float64(v))
	case float64:
		return jsonFloat(value, v)
	}
	return value
}

// jsonFloat writes 21.0 and not 21, which would be read back as an integer.
func jsonFloat(value any, f float64) any {
	text, err := json.Marshal(value)
	if err != nil { // NaN, or an infinity
		return strconv.FormatFloat(f, 'g', -1, 64)
	}
	if !bytes.ContainsAny(text, ".e") {
		text = append(text, ".0"...)
	}
	return json.Number(text)
}
