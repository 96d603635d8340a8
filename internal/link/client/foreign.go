package client

import (
	"context"
	"errors"
	"math"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker/filter"
)

// emulateExtensions prepares to do here what only runnel does itself. The filter
// is not sent at all: RabbitMQ's lets other messages through, and LavinMQ's
// reads a list differently.
func (t *tail) emulateExtensions(ctx context.Context, arguments amqp091.Table) (err error) {
	if t.Bookmark != "" {
		return errors.New("bookmarks need a runnel broker")
	}
	if t.From.Text == "current" {
		return errors.New("current values need a runnel broker")
	}
	if t.Until != nil {
		end, isNumber := t.Until.argument().(int64)
		if !isNumber || end < 0 {
			return errors.New("stopping anywhere but at an offset needs a runnel broker")
		}
		t.end = end
	}
	if len(t.Keys) > 0 {
		if t.keys, err = filter.ParseKeys(wireValue(t.patterns()), math.MaxInt); err != nil {
			return err
		}
	}
	if t.filter, err = parseFilter(t.Filter); err != nil {
		return err
	}
	back, isNumber := arguments[OffsetHeader].(int64)
	if !isNumber || back >= 0 {
		if t.StopAtEnd {
			return t.watchForEnd()
		}
		return nil
	}
	end, err := t.findEnd(ctx)
	arguments[OffsetHeader] = max(end+back, 0)
	if t.StopAtEnd {
		t.guessesEnd, t.end = true, min(t.end, end)
	}
	return err
}

// watchForEnd asks for the next message too, since a busy stream never falls quiet.
// The channel lasts as long as the connection.
func (t *tail) watchForEnd() (err error) {
	t.guessesEnd = true
	_, t.newer, err = t.subscribe("", 1, amqp091.Table{OffsetHeader: "next"})
	return err
}

// findEnd returns the offset after the stream's last message.
func (t *tail) findEnd(ctx context.Context) (int64, error) {
	var read endOfRead
	probe := tail{TailOptions: TailOptions{Stream: t.Stream, StopAtEnd: true}, conn: t.conn, sink: &read, end: math.MaxInt64}
	if err := probe.watchForEnd(); err != nil {
		return 0, err
	}
	err := probe.run(ctx, amqp091.Table{OffsetHeader: "last"})
	if probe.end != math.MaxInt64 {
		return probe.end, err // all of the last chunk may have come since, and so was not read
	}
	return int64(read), err
}

type endOfRead int64

func (e *endOfRead) Flush() error { return nil }

func (e *endOfRead) Write(offset int64, _ *amqp091.Delivery) error {
	*e = endOfRead(offset + 1)
	return nil
}

func parseFilter(arguments amqp091.Table) (*filter.Filter, error) {
	return filter.Parse(wireTable(arguments), math.MaxInt)
}

// wireTable encodes a table as package filter reads it.
func wireTable(table amqp091.Table) (wire amqp.Table) {
	for name, value := range table {
		wire = wire.With(name, wireValue(value))
	}
	return wire
}

func wireValue(value any) amqp.Value {
	switch value := value.(type) {
	case bool:
		return amqp.Bool(value)
	case string:
		return amqp.String(value)
	case []byte:
		return amqp.String(string(value))
	case int8:
		return amqp.Int64(int64(value))
	case uint8:
		return amqp.Int64(int64(value))
	case int16:
		return amqp.Int64(int64(value))
	case uint16:
		return amqp.Int64(int64(value))
	case int32:
		return amqp.Int64(int64(value))
	case uint32:
		return amqp.Int64(int64(value))
	case int64:
		return amqp.Int64(value)
	case float32:
		return amqp.Float64(float64(value))
	case float64:
		return amqp.Float64(value)
	case amqp091.Decimal:
		return amqp.Float64(float64(value.Value) / math.Pow10(int(value.Scale)))
	case time.Time:
		return amqp.Timestamp(value.Unix())
	case amqp091.Table:
		return amqp.TableValue(wireTable(value))
	case []any:
		var array amqp.Array
		for _, element := range value {
			array = array.With(wireValue(element))
		}
		return amqp.ArrayValue(array)
	}
	return amqp.Void()
}
