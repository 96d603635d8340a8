package mqtttest

import (
	"errors"
	"net"
	"net/url"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"runnel/test/support/testenv"
)

// paho3 speaks versions 3.1 and 3.1.1.
type paho3 struct {
	owner  *Client
	client mqtt.Client
}

func await(token mqtt.Token) error {
	if !token.WaitTimeout(testenv.Patience) {
		return errors.New("the broker did not answer")
	}
	return token.Error()
}

func (p *paho3) connect(o Options) (Answer, error) {
	options := mqtt.NewClientOptions().AddBroker("tcp://127.0.0.1:0").SetProtocolVersion(uint(o.Version)).
		SetCustomOpenConnectionFn(func(*url.URL, mqtt.ClientOptions) (net.Conn, error) { return p.owner.socket, nil }).
		SetClientID(o.ID).SetUsername(o.User).SetPassword(o.Password).SetCleanSession(!o.Resume).
		SetAutoReconnect(false).SetConnectTimeout(testenv.Patience).SetPingTimeout(testenv.Patience).
		SetConnectionLostHandler(func(_ mqtt.Client, err error) { p.owner.end(Answer{Reason: err.Error()}) }).
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) {
			p.owner.receive(Message{
				Topic: m.Topic(), Payload: string(m.Payload()), QoS: m.Qos(), Retain: m.Retained(), ID: m.MessageID(), Duplicate: m.Duplicate(),
			})
		})
	options.KeepAlive = int64(o.KeepAlive)
	if w := o.Will; w != nil {
		options.SetWill(w.Topic, w.Payload, w.QoS, w.Retain)
	}
	p.client = mqtt.NewClient(options)
	token := p.client.Connect().(*mqtt.ConnectToken)
	err := await(token)
	const highestRefusal = 5
	if code := token.ReturnCode(); code > 0 && code <= highestRefusal {
		return Answer{Code: code}, nil
	}
	p.owner.Present = token.SessionPresent()
	return Answer{}, err
}

func (p *paho3) publish(messages []Message) (Answer, error) {
	tokens := make([]mqtt.Token, len(messages))
	const window = 500
	for i, m := range messages {
		if i >= window {
			if err := await(tokens[i-window]); err != nil {
				return Answer{}, err
			}
		}
		tokens[i] = p.client.Publish(m.Topic, m.QoS, m.Retain, m.Payload)
	}
	for _, token := range tokens {
		if err := await(token); err != nil {
			return Answer{}, err
		}
	}
	return Answer{}, nil
}

func (p *paho3) subscribe(s Subscription) (answer Answer, err error) {
	token := p.client.Subscribe(s.Filter, s.QoS, nil).(*mqtt.SubscribeToken)
	if err := await(token); err != nil {
		return Answer{}, err
	}
	for _, code := range token.Result() {
		answer.Code = code
	}
	return answer, nil
}

func (p *paho3) unsubscribe(filter string) (Answer, error) {
	return Answer{}, await(p.client.Unsubscribe(filter))
}

func (p *paho3) disconnect() { p.client.Disconnect(uint(testenv.Patience.Milliseconds())) }
