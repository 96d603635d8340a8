package websocket

import (
	"net"
	"net/http"
	"strconv"
	"testing"

	"github.com/coder/websocket"

	"runnel/test/harness"
	"runnel/test/support/mqtttest"
)

func over(socket net.Conn, version mqtttest.Version) mqtttest.Options {
	return mqtttest.Options{Socket: socket, Version: version, User: "guest", Password: "guest"}
}

func TestTheSubprotocolOrElseThePathChoosesMQTT(t *testing.T) {
	_, url := start(t)
	subscriber := over(dial(t, url+"/mqtt"), mqtttest.V5).Connect(t).Subscribe("a/#", 2)
	over(dial(t, url+"/mqtt/?token=1"), mqtttest.V311).Connect(t).Put("a/b", 1, "1")
	over(dial(t, url+"/ws", "mqtt"), mqtttest.V311).Connect(t).Put("a/b", 2, "2")
	over(dial(t, url, "mqttv3.1"), mqtttest.V31).Named("old").Connect(t).Put("a/b", 1, "3")
	subscriber.Expect("1 2 3")
}

func TestMQTTWithOneByteInEachFrameOrTenPackets(t *testing.T) {
	_, url := start(t)
	subscriber := over(byteByByte{dial(t, url, "mqtt")}, mqtttest.V5).Connect(t).Subscribe("a", 1)
	over(byteByByte{dial(t, url, "mqtt")}, mqtttest.V311).Connect(t).Put("a", 2, "first")
	publisher := over(dial(t, url, "mqtt"), mqtttest.V311).ConnectRaw(t)
	var ten []byte
	for n := range 10 {
		ten = append(ten, mqtttest.V311.PublishPacket(mqtttest.Message{Topic: "a", Payload: strconv.Itoa(n), QoS: 1, ID: uint16(n + 1)})...)
	}
	publisher.Send(ten)
	for n := range 10 {
		publisher.ExpectAck(mqtttest.PUBACK, uint16(n+1))
	}
	subscriber.Expect("first 0 1 2 3 4 5 6 7 8 9")
}

func TestAnMQTTClientIsToldWhyItIsClosedAndALostOneLeavesItsWill(t *testing.T) {
	b, url := start(t)
	watcher := over(dial(t, url, "mqtt"), mqtttest.V5).Named("watcher").Connect(t).Subscribe("gone", 1)
	over(dial(t, url, "mqtt"), mqtttest.V311).WithWill("gone", "polite").Connect(t).Disconnect()
	tab := dial(t, url, "mqtt")
	over(tab, mqtttest.V311).WithWill("gone", "tab").ConnectRaw(t)
	tab.Close() // as a browser does, with a close frame and no DISCONNECT
	watcher.Expect("tab")
	b.Shell(t).Ok("connections").Shows(`MQTT 5.0 \(WebSocket\) .* watcher$`)
	b.Shell(t).Ok("connections", "close", "watcher")
	watcher.ExpectClosed(mqtttest.AdministrativeAction)
}

func TestMQTTRefusesGuestThroughAReverseProxy(t *testing.T) {
	_, url := start(t)
	proxied := harness.DialWebSocket(t, url+"/mqtt", &websocket.DialOptions{HTTPHeader: http.Header{"Forwarded": {"for=192.0.2.7"}}})
	_, answer := over(proxied, mqtttest.V5).TryConnect(t)
	answer.Expect(t, mqtttest.NotAuthorized, mqtttest.BadLogin)
}
