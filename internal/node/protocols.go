package node

import (
	"strings"

	"runnel/internal/config"
	"runnel/internal/front/amqp091"
	"runnel/internal/front/mqtt"
	"runnel/internal/front/websocket"
	"runnel/internal/front/wire"
)

// Followers name a client's protocol to their leader by these. Every node serves
// HTTP itself, and passes on only what devices publish.
const (
	protocolAMQP      = "amqp"
	protocolHTTP      = "http"
	protocolMQTT      = "mqtt"
	protocolWebSocket = "websocket"
)

// portsOf lists the ways in. The first takes an inherited socket that has no name.
func portsOf(cfg *config.Config) wire.Ports {
	return wire.Ports{
		{Protocol: protocolAMQP, Name: "amqp", APIName: "amqp", Title: "AMQP", Addr: cfg.AMQP.Addr, Setting: "--amqp-addr"},
		{Protocol: protocolAMQP, Name: "amqps", APIName: "amqp/ssl", Title: "AMQP over TLS", Addr: cfg.AMQP.TLSAddr, Setting: "amqp.tls_addr =", TLS: true, PlainRefusal: plainRefusal},
		{Protocol: protocolHTTP, Name: "http", APIName: "http", Title: "HTTP", Addr: cfg.HTTP.Addr, Setting: "--http-addr"},
		{Protocol: protocolHTTP, Name: "https", APIName: "https", Title: "HTTPS", Addr: cfg.HTTP.TLSAddr, Setting: "http.tls_addr =", TLS: true, PlainRefusal: plainRefusal},
		{Protocol: protocolMQTT, Name: "mqtt", APIName: "mqtt", Title: "MQTT", Addr: cfg.MQTT.Addr, Setting: "--mqtt-addr"},
		{Protocol: protocolMQTT, Name: "mqtts", APIName: "mqtt/ssl", Title: "MQTT over TLS", Addr: cfg.MQTT.TLSAddr, Setting: "mqtt.tls_addr =", TLS: true, PlainRefusal: plainRefusal},
		{Protocol: protocolWebSocket, Name: "ws", APIName: "ws", Title: "WebSocket", Addr: cfg.WebSocket.Addr, Setting: "websocket.addr ="},
		{Protocol: protocolWebSocket, Name: "wss", APIName: "wss", Title: "WebSocket over TLS", Addr: cfg.WebSocket.TLSAddr, Setting: "websocket.tls_addr =", TLS: true, PlainRefusal: plainRefusal},
	}
}

// startServers gives a leader its server for each protocol. The caller holds mu.
func (n *node) startServers(l *leading) {
	limits := wire.NewLimits(n.config.Limits)
	l.amqp = amqp091.New(l.broker, amqp091.Options{Config: n.config, Logger: n.logger, Version: n.options.Version, Limits: limits})
	l.mqtt = mqtt.New(l.broker, mqtt.Options{Config: n.config, Logger: n.logger, Limits: limits})
	l.webSocket = websocket.New(websocket.Options{Config: n.config, Logger: n.logger, Limits: limits, AMQP: l.amqp, MQTT: l.mqtt})
	l.servers = wire.Servers{protocolAMQP: l.amqp, protocolMQTT: l.mqtt, protocolWebSocket: l.webSocket}
}

// plainRefusal answers a client without TLS in its own protocol, before it can send an AMQP password.
func plainRefusal(start string) []byte {
	if strings.HasPrefix(start, "AMQP") {
		return amqp091.PlainRefusal()
	}
	if strings.HasPrefix(start, "\x10") { // CONNECT
		return mqtt.PlainRefusal()
	}
	return []byte("HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nthis port needs TLS; connect with https:// or wss://\n")
}
