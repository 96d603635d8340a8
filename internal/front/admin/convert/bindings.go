package convert

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"strings"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/schema"
)

// The kinds of a binding's destination.
const (
	KindQueue    = "queue"
	KindExchange = "exchange"
)

func DescribeBinding(vhost string, b *schema.Binding) api.Binding {
	kind := KindQueue
	if b.ToExchange {
		kind = KindExchange
	}
	return api.Binding{
		Source: b.Source, VHost: vhost, Destination: b.Destination, DestinationType: kind,
		RoutingKey: b.RoutingKey, Arguments: TableToJSON(b.Arguments), PropertiesKey: PropertiesKey(b),
	}
}

// PropertiesKey is spelled as RabbitMQ's, since tools make up the key of a binding without arguments.
func PropertiesKey(b *schema.Binding) string {
	key := strings.ReplaceAll(url.QueryEscape(b.RoutingKey), "~", "%7E")
	if len(b.Arguments) == 0 {
		return cmp.Or(key, "~")
	}
	sum := sha256.Sum256([]byte(canonical(b.Arguments)))
	return key + "~" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

func NewBinding(source, destination string, toExchange bool, settings *api.BindingSettings) (*schema.Binding, error) {
	arguments, err := TableToAMQP(settings.Arguments)
	return &schema.Binding{Source: source, Destination: destination, ToExchange: toExchange, RoutingKey: settings.RoutingKey, Arguments: arguments},
		cmp.Or(err, CheckName("the routing key", settings.RoutingKey))
}

// BindingEncodings holds the arguments of bindings as their clients encoded them. The broker
// tells a 32-bit 1 from a 64-bit 1 and JSON cannot, so the same binding would be added again.
type BindingEncodings map[bindingName]amqp.Table

type bindingName struct {
	source, destination, key string
	toExchange               bool
}

func nameOf(b *schema.Binding) bindingName {
	return bindingName{b.Source, b.Destination, PropertiesKey(b), b.ToExchange}
}

func EncodingsOf(v *broker.VHost) BindingEncodings {
	encodings := make(BindingEncodings)
	for _, b := range v.Bindings() {
		if len(b.Arguments) > 0 {
			encodings[nameOf(&b)] = b.Arguments
		}
	}
	return encodings
}

func (s BindingEncodings) Reuse(b *schema.Binding) {
	if arguments, exists := s[nameOf(b)]; exists {
		b.Arguments = arguments
	}
}
