package faults

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"runnel/internal/broker/mqttstore"
	"runnel/internal/mqtt/packet"
)

// mqttModel is all that MQTT clients know. A client notes a packet before it sends it, so a
// copy taken at any file operation can go on with the disk of that instant.
type mqttModel struct {
	// messages are by number, which a payload starts with.
	messages  []mqttMessage
	clients   []*mqttClient
	audiences map[string]*audience
	// queueSyncFailed lets the classic queue have a message twice. It delivers before it syncs, so it can take nothing back.
	queueSyncFailed bool
	broken          error
}

type mqttMessage struct {
	topic        string
	qos          byte
	bytes        int
	retain, ends bool
	// optional is for one that was refused, or a will that may not be in force. forbidden is for a will that was withdrawn.
	optional, forbidden bool
}

// audience is a session, a shared subscription or a bound queue.
type audience struct {
	// prefix is what the topics of its messages start with, and from the number of the first that it is owed.
	prefix string
	from   int
	counts map[int]int
}

// mqttClient speaks version 5, as the standard says.
type mqttClient struct {
	id, filter, audience string
	// will is the number of a device's, which never resumes its session. It is 0 for other clients.
	will, willDelay int
	// known says that it has a session, and accepted that the present connection has had CONNACK.
	known, subscribed, accepted bool
	// dozing says that it leaves its input unread, and passing that its session ends with its connection.
	dozing, passing bool
	pending         []pendingPublish
	// held has the IDs of the QoS 2 messages that the broker has not released.
	held map[uint16]bool
	link *mqttLink
	// unread is what was on its way when the broker ended.
	unread []byte
}

type pendingPublish struct {
	number         int
	id             uint16
	sent, released bool
}

func newMQTTModel() *mqttModel {
	return &mqttModel{messages: []mqttMessage{{optional: true}}, audiences: map[string]*audience{}}
}

// clone returns the model as it is once all connections have ended.
func (m *mqttModel) clone() *mqttModel {
	next := &mqttModel{messages: slices.Clone(m.messages), audiences: map[string]*audience{}, queueSyncFailed: m.queueSyncFailed, broken: m.broken}
	for name, a := range m.audiences {
		next.audiences[name] = &audience{a.prefix, a.from, maps.Clone(a.counts)}
	}
	for _, c := range m.clients {
		copied := *c
		copied.pending, copied.held, copied.link, copied.accepted = slices.Clone(c.pending), maps.Clone(c.held), nil, false
		if c.link != nil {
			copied.unread = bytes.Clone(c.link.output)
		}
		next.clients = append(next.clients, &copied)
	}
	return next
}

func (m *mqttModel) fail(format string, values ...any) {
	if m.broken == nil {
		m.broken = fmt.Errorf(format, values...)
	}
}

// client makes one if need be.
func (m *mqttModel) client(id string) *mqttClient {
	at := slices.IndexFunc(m.clients, func(c *mqttClient) bool { return c.id == id })
	if at < 0 {
		at, m.clients = len(m.clients), append(m.clients, &mqttClient{id: id, held: map[uint16]bool{}})
	}
	return m.clients[at]
}

func (m *mqttModel) add(message mqttMessage) (number int) {
	m.messages = append(m.messages, message)
	return len(m.messages) - 1
}

func (m *mqttModel) packetOf(number int) *packet.Publish {
	message := m.messages[number]
	p := &packet.Publish{Topic: []byte(message.topic), QoS: message.qos, Retain: message.retain}
	if !message.ends {
		p.Payload = fmt.Appendf(nil, "%d.%s", number, strings.Repeat("x", message.bytes))
	}
	return p
}

// numberOf checks that a payload is as it was published.
func (m *mqttModel) numberOf(payload []byte) int {
	digits, _, _ := bytes.Cut(payload, []byte("."))
	number, _ := strconv.Atoi(string(digits))
	if number <= 0 || number >= len(m.messages) || !bytes.Equal(payload, m.packetOf(number).Payload) {
		m.fail("%.40q was never published", payload)
		return 0
	}
	return number
}

func (m *mqttModel) connectPacket(c *mqttClient) []byte {
	var none packet.Properties
	connect := packet.Connect{Version: packet.V5, ClientID: c.id, Properties: none.WithNumber(packet.SessionExpiry, mqttstore.Never)}
	if c.passing {
		connect.Properties = nil
	}
	if c.will != 0 {
		connect.CleanStart, connect.Will, connect.Properties = true, m.packetOf(c.will), none.WithNumber(packet.SessionExpiry, uint32(2*c.willDelay))
		connect.Will.Properties = none.WithNumber(packet.WillDelay, uint32(c.willDelay))
	}
	return connect.Append(nil)
}

// publish uses the lowest free ID, so that each is soon used again.
func (m *mqttModel) publish(c *mqttClient, message mqttMessage) (output []byte) {
	id := uint16(1)
	for c.find(id) >= 0 {
		id++
	}
	c.pending = append(c.pending, pendingPublish{number: m.add(message), id: id})
	if !c.accepted {
		return nil
	}
	return m.appendPending(nil, &c.pending[len(c.pending)-1])
}

func (c *mqttClient) find(id uint16) int {
	return slices.IndexFunc(c.pending, func(p pendingPublish) bool { return p.id == id })
}

func appendAck(output []byte, kind packet.Type, id uint16) []byte {
	return (&packet.Ack{Type: kind, ID: id}).Append(output, packet.V5)
}

func (m *mqttModel) appendPending(output []byte, p *pendingPublish) []byte {
	if p.released {
		return appendAck(output, packet.TypePubrel, p.id)
	}
	message := m.packetOf(p.number)
	message.ID, message.Dup, p.sent = p.id, p.sent, true
	return message.Append(output, packet.V5)
}

// read handles the whole packets of a client's input, and returns its answers.
func (m *mqttModel) read(c *mqttClient, input []byte) (rest, output []byte) {
	for {
		p, size, err := packet.Parse(input, packet.MaxBytes)
		if errors.Is(err, packet.ErrIncomplete) {
			return input, output
		}
		if err == nil {
			output, err = m.handle(c, p, output)
		}
		if err != nil {
			m.fail("%s: %w", c.id, err)
			return nil, nil
		}
		input = input[size:]
	}
}

func (m *mqttModel) handle(c *mqttClient, p packet.Packet, output []byte) ([]byte, error) {
	switch p.Type {
	case packet.TypeConnack:
		return m.handleConnack(c, p, output)
	case packet.TypeSuback:
		var answer packet.Suback
		err := answer.Decode(p, packet.V5)
		c.subscribed = err == nil && !answer.Reasons[0].Failed()
		if a := m.audiences[c.audience]; c.subscribed {
			a.from = min(a.from, len(m.messages))
		}
		return output, err
	case packet.TypePublish:
		return m.handlePublish(c, p, output)
	case packet.TypeDisconnect:
		c.accepted = false
		return output, nil
	}
	return m.handleAck(c, p, output)
}

func (m *mqttModel) handleConnack(c *mqttClient, p packet.Packet, output []byte) ([]byte, error) {
	var answer packet.Connack
	if err := answer.Decode(p, packet.V5); err != nil || answer.Reason.Failed() {
		return output, err
	}
	if c.will != 0 {
		c.accepted, m.messages[c.will].optional = true, false
		return output, nil
	}
	if c.known && !answer.SessionPresent {
		return output, errors.New("the session is lost")
	}
	c.known, c.accepted = true, true
	if c.filter != "" && !c.subscribed {
		output = (&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: c.filter, QoS: 2}}}).Append(output, packet.V5)
	}
	for i := 0; i < len(c.pending) && c.link != nil; i++ {
		output = m.appendPending(output, &c.pending[i])
	}
	return output, nil
}

func (m *mqttModel) handlePublish(c *mqttClient, p packet.Packet, output []byte) ([]byte, error) {
	var delivered packet.Publish
	if err := delivered.Decode(p, packet.V5); err != nil {
		return output, err
	}
	if delivered.QoS == 1 || !c.held[delivered.ID] {
		m.audiences[c.audience].counts[m.numberOf(delivered.Payload)]++
	}
	if delivered.QoS == 1 {
		return appendAck(output, packet.TypePuback, delivered.ID), nil
	}
	c.held[delivered.ID] = true
	return appendAck(output, packet.TypePubrec, delivered.ID), nil
}

func (m *mqttModel) handleAck(c *mqttClient, p packet.Packet, output []byte) ([]byte, error) {
	var ack packet.Ack
	if err := ack.Decode(p, packet.V5); err != nil {
		return output, err
	}
	at := c.find(ack.ID)
	switch {
	case ack.Type == packet.TypePubrel:
		delete(c.held, ack.ID)
		return appendAck(output, packet.TypePubcomp, ack.ID), nil
	case at < 0:
		return output, fmt.Errorf("%s answers nothing", ack.Type)
	case ack.Type != packet.TypePubcomp && ack.Reason.Failed():
		m.messages[c.pending[at].number].optional = true
	case ack.Type == packet.TypePubrec:
		c.pending[at].released = true
		return appendAck(output, packet.TypePubrel, ack.ID), nil
	}
	c.pending = slices.Delete(c.pending, at, at+1)
	return output, nil
}

// judge is for when all has been published and delivered. It returns the messages that an audience lacks.
func (m *mqttModel) judge(name string, a *audience) (lost []int) {
	for number, message := range m.messages {
		matches := strings.HasPrefix(message.topic, a.prefix)
		switch count := a.counts[number]; {
		case count > 0 && (message.forbidden || !matches):
			m.fail("%s has message %d, %+v, and should not", name, number, message)
		case count > 1 && message.qos == 2 && (name != boundQueue || !m.queueSyncFailed):
			m.fail("%s has message %d, %+v, twice", name, number, message)
		case count == 0 && matches && number >= a.from && !message.optional:
			lost = append(lost, number)
		}
	}
	return lost
}

// judgeRetained takes the number of each topic's retained message.
func (m *mqttModel) judgeRetained(found map[string]int) {
	allowed := map[string][]int{}
	for number, message := range m.messages {
		if !message.retain {
			continue
		}
		if allowed[message.topic] == nil {
			allowed[message.topic] = []int{0}
		}
		if !message.optional {
			allowed[message.topic] = nil
		}
		if message.ends {
			number = 0
		}
		allowed[message.topic] = append(allowed[message.topic], number)
	}
	for name, numbers := range allowed {
		if !slices.Contains(numbers, found[name]) {
			m.fail("the retained message of %s is lost: it has %d, and should have one of %v", name, found[name], numbers)
		}
	}
}
