package link

import (
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker/filter"
)

const filterValueHeader = "x-stream-filter-value"

// adaptToRabbitMQ turns into text the headers over which RabbitMQ would close the
// connection. Some trouble only its streams, but a publisher cannot tell where a
// message will be routed. own is the headers as they are stored.
func adaptToRabbitMQ(headers amqp091.Table, own amqp.Table) {
	for name, value := range headers {
		headers[name] = rabbitMQValue(value)
	}
	value, labelled := headers[filterValueHeader]
	if text, isText := value.(string); !labelled || isText && isPlainText(text) {
		return
	}
	var labels []string
	filter.Values(own, func(label []byte) { labels = append(labels, string(label)) })
	text := strings.Join(labels, ",")
	switch {
	case text == "":
		delete(headers, filterValueHeader)
	case isPlainText(text):
		headers[filterValueHeader] = text
	default:
		headers[filterValueHeader] = strconv.Quote(text)
	}
}

func isPlainText(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

func rabbitMQValue(value any) any {
	switch typed := value.(type) {
	case float32:
		return finiteOrText(float64(typed), value)
	case float64:
		return finiteOrText(typed, value)
	case amqp091.Decimal:
		return decimalText(typed)
	case amqp091.Table:
		for name, entry := range typed {
			typed[name] = rabbitMQValue(entry)
		}
	case []any:
		for i, item := range typed {
			typed[i] = rabbitMQValue(item)
		}
	}
	return value
}

// finiteOrText spells the others as most languages parse them.
func finiteOrText(number float64, value any) any {
	switch {
	case math.IsNaN(number):
		return "NaN"
	case math.IsInf(number, 1):
		return "Infinity"
	case math.IsInf(number, -1):
		return "-Infinity"
	}
	return value
}

// decimalText keeps every digit.
func decimalText(d amqp091.Decimal) string {
	scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(d.Scale)), nil)
	return new(big.Rat).SetFrac(big.NewInt(int64(d.Value)), scale).FloatString(int(d.Scale))
}
