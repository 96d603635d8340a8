// Package deadletter keeps the messages that a link could not deliver.
package deadletter

import (
	"fmt"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/config"
)

const (
	// LinkHeader names the link, and ReasonHeader says why it gave up.
	LinkHeader, ReasonHeader = "x-refused-link", "x-refused-reason"
	// The others keep what publishing to the dead-letter queue replaces, or would act on.
	ExchangeHeader, RoutingKeyHeader = "x-original-exchange", "x-original-routing-key"
	ccHeader, expirationHeader       = "x-original-cc", "x-original-expiration"

	producerIDHeader, producerSeqHeader = "x-producer-id", "x-producer-seq"
	persistentMode                      = 2
)

// Refusal is why and where a message was refused.
type Refusal struct {
	Link, Reason string
	// Exchange and RoutingKey are the message's own, before the link changed them.
	Exchange, RoutingKey string
	// With a Producer, a stream takes the dead letter only once. Its sequence numbers must rise.
	Producer string
	Sequence int64
}

// Properties returns those of a message's dead letter.
func Properties(r Refusal, own amqp.Properties) amqp.Properties {
	p, _ := own.Decode() // malformed ones cannot be kept
	copies, hasCopies := p.Headers.Lookup("CC")
	expiration := p.Expiration
	p.Expiration, p.DeliveryMode = "", persistentMode
	p.Headers = args.Without(p.Headers, "CC", "BCC", message.PathHeader, producerIDHeader, producerSeqHeader,
		LinkHeader, ReasonHeader, ExchangeHeader, RoutingKeyHeader)
	bare := p

	p.Headers = p.Headers.With(LinkHeader, amqp.String(r.Link)).With(ReasonHeader, amqp.String(r.Reason)).
		With(ExchangeHeader, amqp.String(r.Exchange)).With(RoutingKeyHeader, amqp.String(r.RoutingKey))
	if hasCopies {
		p.Headers = p.Headers.With(ccHeader, copies)
	}
	if expiration != "" {
		p.Headers = p.Headers.With(expirationHeader, amqp.String(expiration))
	}
	if r.Producer != "" {
		// Under the link's own ID it would look like a loop, if it were put back.
		p.Headers = p.Headers.With(producerIDHeader, amqp.String(r.Producer+"/dead")).With(producerSeqHeader, amqp.Int64(r.Sequence))
	}
	if explained := p.Append(nil); len(explained) <= message.MaxPropertiesBytes {
		return explained
	}
	return bare.Append(nil)
}

// Store puts a dead letter in an entry's queue for them, as safely as a confirm would say.
func Store(b *broker.Broker, entry *config.Forward, properties amqp.Properties, body []byte) error {
	vhost, ok := b.VHost(entry.VHost)
	if !ok {
		return fmt.Errorf("there is no vhost %s", errs.Quote(entry.VHost))
	}
	session := vhost.NewSession()
	defer session.Close()
	routed, err := session.Publish(broker.NewPublication("", entry.DeadLetter, properties, body))
	if err == nil && !routed {
		return fmt.Errorf("there is no queue %s; declare it", errs.Quote(entry.DeadLetter))
	}
	return err
}
