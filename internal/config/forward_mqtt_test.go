package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatAnMQTTLinkMaySay(t *testing.T) {
	const pull = "direction = 'pull'\n"
	entry := func(name, queue, url, more string) string {
		return fmt.Sprintf("[[forward]]\nname = %q\nqueue = %q\nurl = %q\n%s\n", name, queue, url, more)
	}
	one := func(more string) string { return entry("a", "q", "mqtt://h", more) }
	got := mustLoad(t, one("client_id = 'thing/7'\nmqtt_version = 5\nmax_in_flight = 16")).Forward[0]
	if got.ClientID != "thing/7" || got.MQTTVersion != MQTT5 || got.MaxInFlight != 16 {
		t.Errorf("got %+v", got)
	}
	for text, want := range map[string]string{
		one("mqtt_version = '3.1.1'\nrouting_key = 'devices/7/events/'"):              "",
		entry("a", "$share/g/cmd/+/#", "mqtt://h", pull+"exchange = ''"):              "",
		one("client_id = 'c'") + entry("b", "q", "mqtt://other", "client_id = 'c'"):   "",
		one("client_id = 'c'") + entry("b", "q", "mqtt://v%3Au@h", "client_id = 'c'"): "",
		one("client_id = 'c'") + entry("b", "#", "mqtt://u@H", pull+"client_id='c'"):  "the same client_id",
		entry("a", "q", "amqp://h", "client_id = 'c'"):                                "only for a url of mqtt://",
		entry("a", "cmd.#", "mqtt://h", pull):                                         "topic filter",
		one("mqtt_version = '3.1'"):                                                   `"3.1.1"`,
		one(`client_id = "a\u0000"`):                                                  "client_id",
		one("exchange = 'amq.topic'"):                                                 "no exchanges",
		one("routing_key = ''"):                                                       "no MQTT topic",
		one("routing_key_prefix = 'a/+/'"):                                            "routing_key_prefix",
		one(pull + "filter = 'alarm'"):                                                "remove filter",
		one(pull + "max_in_flight = 1"):                                               "only for a push",
	} {
		_, _, err := Load(Sources{File: writeFile(t, text)})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
