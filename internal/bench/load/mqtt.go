package load

import (
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/internal/bench/mqttload"
)

const (
	mqttBatch = 100
	// mqttBytes is about what a broker stores for a delivery at QoS 1, if it copies each.
	mqttBytes = 85 + overheadBytes
)

var idleSubscribers = Workload{Name: "mqtt-idle", Description: "MQTT: memory with idle subscribers, a topic each",
	Count: 1000, Needs: NeedsPID, overMQTT: true, least: 1000, oneRound: true, run: func(r *round) {
		var disconnect func()
		r.timed(r.count, func() { disconnect = mqttload.Subscribe(r.Group, r.broker.mqttBroker(), r.count) })
		defer disconnect()
		r.sleep(time.Second) // for the broker to finish its work
		r.reportMemory()
	}}

// delivering counts and measures deliveries, to all subscribers together.
func delivering(name, description string, count int, f mqttload.Flow) Workload {
	return Workload{Name: name, Description: description, Count: count, Needs: NeedsMQTT, overMQTT: true,
		least: 1000, bytesEach: int64(f.QoS) * mqttBytes,
		run: func(r *round) { f.Run(r.Group, r.broker.mqttBroker(), r.count, r.measureRate) }}
}

// mqttBroker names a virtual host as runnel, LavinMQ and RabbitMQ take it.
func (b *broker) mqttBroker() mqttload.Broker {
	m := mqttload.Broker{Address: b.mqtt.Address, TLS: b.mqtt.TLS, Timeout: b.Timeout}
	if login, ok := b.mqtt.Login.(*amqp091.PlainAuth); ok {
		m.User, m.Password = login.Username, login.Password
		if b.mqtt.VHost != "/" {
			m.User = b.mqtt.VHost + ":" + m.User
		}
	}
	return m
}
