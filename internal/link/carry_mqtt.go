package link

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
	"runnel/internal/link/mqttlink"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

// mqttPush is what a push over MQTT keeps from one connection to the next.
type mqttPush struct {
	mqttDialer
	// Each of these is logged once.
	unheard, looped sync.Once
}

// mqttCarrier publishes at QoS 1.
type mqttCarrier struct {
	*mqttConn
	push      *mqttPush
	publisher *mqttlink.Publisher
	// slowBytes is the size from which a message may hold up the pings behind it for too long.
	slowBytes int64
	// failure is set before ended is closed.
	failure error
	ended   chan struct{}
	// sent counts the messages of this transfer.
	sent int64

	mu sync.Mutex
	to *answers
	// slow has the numbers of such messages that are unanswered.
	slow map[int64]bool
}

func (p *pusher) dialMQTT(ctx context.Context, target config.Target) (carrier, error) {
	if p.mqtt == nil {
		p.mqtt = &mqttPush{mqttDialer: mqttDialer{runner: p.runner, clientID: cmp.Or(p.config.ClientID, p.newClientID())}}
	}
	conn, err := p.mqtt.dial(ctx, target, nil)
	if err != nil {
		return nil, err
	}
	window := cmp.Or(p.config.MaxInFlight, conn.client.Window)
	if conn.client.Version == packet.V5 {
		window = min(window, conn.client.Window)
	}
	conn.maxInFlight = min(conn.maxInFlight, window)
	rate := min(cmp.Or(p.config.MaxBytesPerSecond, slowBytesPerSecond), slowBytesPerSecond)
	c := &mqttCarrier{mqttConn: conn, push: p.mqtt, slowBytes: rate * p.timing.silence.Milliseconds() / 2000, ended: make(chan struct{}), slow: map[int64]bool{}}
	c.publisher = mqttlink.NewPublisher(conn.client, c.answer)
	go c.listen()
	return c, nil
}

// listen ends with the connection.
func (c *mqttCarrier) listen() {
	failure := c.explain(c.publisher.Listen())
	c.socket.abort(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = failure
	close(c.ended)
	if c.to != nil {
		c.to.lost(failure)
	}
}

func (c *mqttCarrier) base() *connection { return c.connection }

// begin pings, so that no message is blamed for a connection that does not work without it.
func (c *mqttCarrier) begin(ctx context.Context, to *answers) error {
	c.mu.Lock()
	c.to, c.sent = to, 0
	failure := c.failure
	c.mu.Unlock()
	if failure != nil {
		return failure
	}
	return c.call(ctx, func() error {
		select {
		case <-c.publisher.Ping():
			return nil
		case <-c.ended:
			return c.failure
		}
	})
}

func (c *mqttCarrier) end(context.Context) error { return nil }

func (c *mqttCarrier) send(messages []uplink.Outgoing) error {
	outgoing := make([]mqttlink.Outgoing, 0, len(messages))
	var pull echoingPull
	for i := range messages {
		m := &messages[i]
		c.sent++
		if c.wouldEcho(m, &pull) {
			c.answer(mqttlink.Answer{Number: c.sent, Outcome: mqttlink.Looped})
			continue
		}
		if int64(len(m.Body)+len(m.Properties)) > c.slowBytes {
			c.mu.Lock()
			c.slow[c.sent] = true
			c.socket.excused.Store(true)
			c.mu.Unlock()
		}
		outgoing = append(outgoing, mqttlink.Outgoing{Number: c.sent, RoutingKey: m.RoutingKey, Properties: m.Properties, Body: m.Body, Path: m.Path})
	}
	if c.publisher.Publish(outgoing) == nil {
		return nil
	}
	<-c.ended // the far side may have said why
	return c.failure
}

func (c *mqttCarrier) answer(a mqttlink.Answer) {
	c.mu.Lock()
	to := c.to
	delete(c.slow, a.Number)
	c.socket.excused.Store(len(c.slow) > 0)
	c.mu.Unlock()
	logger := c.push.report.logger
	switch a.Outcome {
	case mqttlink.Declined:
		to.decline(a.Number, a.Number, a.Why)
		return
	case mqttlink.Rejected:
		to.reject(a.Number, a.Why)
		return
	case mqttlink.Unheard:
		c.push.unheard.Do(func() {
			logger.Warn("the far side has taken a message to which nobody there subscribes; such messages count as sent")
		})
	case mqttlink.Looped:
		c.push.looped.Do(func() { logger.Info("passing over the messages that would go round a loop through the far side") })
	}
	to.confirm(a.Number, a.Number)
}

// echoingPull is the link that has stored the last message, with its filter if it pulls from this far side.
type echoingPull struct {
	deliverer string
	pattern   topic.Pattern
}

// wouldEcho reports whether a message was pulled from this far side, and would be pulled again if it were sent.
// Version 3.1.1 has no other way to end such a loop, and in version 5 subscribers there would get it twice.
func (c *mqttCarrier) wouldEcho(m *uplink.Outgoing, last *echoingPull) bool {
	value, _ := m.Properties.Headers().Lookup(message.DeliveredByHeader)
	if deliverer, _ := value.Bytes(); string(deliverer) != last.deliverer {
		*last = echoingPull{string(deliverer), c.patternOf(string(deliverer))}
	}
	return last.pattern != "" && last.pattern.Matches([]byte(m.RoutingKey))
}

// patternOf returns "" unless the deliverer is a link that subscribes on this far side.
func (c *mqttCarrier) patternOf(deliverer string) topic.Pattern {
	for _, e := range *c.push.links.Load() {
		if queue.UplinkTagPrefix+e.Name != deliverer || !e.Pulls() || !slices.ContainsFunc(e.Targets(), c.pushesTo) {
			continue
		}
		// What a runnel's stream records is not known here.
		if wanted, _, err := terms.Parse(packet.Subscription{Filter: e.Queue}); err == nil && wanted.Kind != terms.Replaying {
			return wanted.Pattern
		}
	}
	return ""
}

func (c *mqttCarrier) pushesTo(other config.Target) bool {
	return slices.ContainsFunc(c.push.config.Targets(), other.SharesTopicsWith)
}

// sentAs returns the entry by which messages are rewritten. Over MQTT, a routing key or a prefix
// that has a slash is taken for a topic, since that is how the far side's manual gives it.
func (p *pusher) sentAs(target config.Target) *config.Forward {
	if !target.MQTT {
		return &p.config
	}
	asKey := func(text string) string {
		if strings.Contains(text, "/") {
			return topic.Swap(text)
		}
		return text
	}
	adapted := p.config
	adapted.RoutingKeyPrefix = asKey(adapted.RoutingKeyPrefix)
	if adapted.RoutingKey != nil {
		adapted.RoutingKey = new(asKey(*adapted.RoutingKey))
	}
	return &adapted
}
