package mqtttest

import (
	"context"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"runnel/test/support/testenv"
)

// paho5 speaks version 5.
type paho5 struct {
	owner  *Client
	client *paho.Client
}

func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

func userProperties(pairs []Pair) (list paho.UserProperties) {
	for _, pair := range pairs {
		list = append(list, paho.UserProperty(pair))
	}
	return list
}

func (m Message) forPaho() *paho.Publish {
	return &paho.Publish{Topic: m.Topic, Payload: []byte(m.Payload), QoS: m.QoS, Retain: m.Retain, Properties: &paho.PublishProperties{
		ContentType: m.ContentType, ResponseTopic: m.ResponseTopic, CorrelationData: []byte(m.Correlation),
		PayloadFormat: optional(flag(m.UTF8, 1)), MessageExpiry: optional(m.Expiry), TopicAlias: optional(m.Alias), User: userProperties(m.User),
	}}
}

func (p *paho5) receive(received paho.PublishReceived) (bool, error) {
	d, with := received.Packet, received.Packet.Properties
	m := Message{
		Topic: d.Topic, Payload: string(d.Payload), QoS: d.QoS, Retain: d.Retain, ID: d.PacketID, Duplicate: d.Duplicate(),
		ContentType: with.ContentType, ResponseTopic: with.ResponseTopic, Correlation: string(with.CorrelationData),
		UTF8: orZero(with.PayloadFormat) == 1, Expiry: orZero(with.MessageExpiry), Alias: orZero(with.TopicAlias),
	}
	for _, pair := range with.User {
		m.User = append(m.User, Pair(pair))
	}
	if with.SubscriptionIdentifier != nil { // Paho keeps only the last
		m.SubscriptionIDs = []int{*with.SubscriptionIdentifier}
	}
	p.owner.receive(m)
	return true, nil
}

func (p *paho5) connect(o Options) (Answer, error) {
	p.client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(p.owner.socket), PacketTimeout: testenv.Patience,
		OnPublishReceived:  []func(paho.PublishReceived) (bool, error){p.receive},
		OnServerDisconnect: func(d *paho.Disconnect) { p.owner.end(Answer{d.ReasonCode, orZero(d.Properties).ReasonString}) },
		OnClientError:      func(err error) { p.owner.end(Answer{Reason: err.Error()}) },
	})
	connect := &paho.Connect{
		ClientID: o.ID, CleanStart: !o.Resume, KeepAlive: o.KeepAlive,
		Username: o.User, UsernameFlag: o.User != "", Password: []byte(o.Password), PasswordFlag: o.Password != "",
		Properties: &paho.ConnectProperties{
			SessionExpiryInterval: optional(o.SessionExpiry), ReceiveMaximum: optional(o.ReceiveMaximum), AuthMethod: o.AuthMethod,
			TopicAliasMaximum: optional(o.AliasMaximum), MaximumPacketSize: optional(o.MaxPacketSize), RequestProblemInfo: true,
		},
	}
	if o.Will != nil {
		will := o.Will.forPaho()
		with := will.Properties
		connect.WillMessage = &paho.WillMessage{Topic: will.Topic, Payload: will.Payload, QoS: will.QoS, Retain: will.Retain}
		connect.WillProperties = &paho.WillProperties{
			WillDelayInterval: optional(o.WillDelay), PayloadFormat: with.PayloadFormat, MessageExpiry: with.MessageExpiry,
			ContentType: with.ContentType, ResponseTopic: with.ResponseTopic, CorrelationData: with.CorrelationData, User: with.User,
		}
	}
	connack, err := p.client.Connect(context.Background(), connect)
	if connack == nil {
		return Answer{}, err
	}
	p.owner.Present, p.owner.Granted = connack.SessionPresent, connack.Properties
	return Answer{connack.ReasonCode, connack.Properties.ReasonString}, nil
}

func (p *paho5) publish(messages []Message) (answer Answer, err error) {
	for i, m := range messages {
		options := paho.PublishOptions{Method: paho.PublishMethod_AsyncSend}
		if i == len(messages)-1 || messages[i+1].QoS != m.QoS {
			options.Method = paho.PublishMethod_Blocking // answers of one kind come in order
		}
		response, err := p.client.PublishWithOptions(context.Background(), m.forPaho(), options)
		if response != nil {
			answer = Answer{response.ReasonCode, orZero(response.Properties).ReasonString}
		} else if err != nil {
			return Answer{}, err
		}
	}
	return answer, nil
}

func (p *paho5) subscribe(s Subscription) (Answer, error) {
	suback, err := p.client.Subscribe(context.Background(), &paho.Subscribe{
		Properties: &paho.SubscribeProperties{SubscriptionIdentifier: optional(s.ID), User: userProperties(s.User)},
		Subscriptions: []paho.SubscribeOptions{{
			Topic: s.Filter, QoS: s.QoS, NoLocal: s.NoLocal, RetainAsPublished: s.RetainAsPublished, RetainHandling: s.RetainHandling,
		}},
	})
	if suback == nil {
		return Answer{}, err
	}
	return Answer{suback.Reasons[0], orZero(suback.Properties).ReasonString}, nil
}

func (p *paho5) unsubscribe(filter string) (Answer, error) {
	unsuback, err := p.client.Unsubscribe(context.Background(), &paho.Unsubscribe{Topics: []string{filter}})
	if unsuback == nil {
		return Answer{}, err
	}
	return Answer{unsuback.Reasons[0], orZero(unsuback.Properties).ReasonString}, nil
}

func (p *paho5) disconnect() { must(p.owner.T, p.client.Disconnect(&paho.Disconnect{})) }
