package formats

import (
	"fmt"
	"path"
	"strings"

	"runnel/amqp"
)

// mqttChanges gives, for each change and what it may be of, its fields: n for a uvarint and s for a sized one.
var mqttChanges = map[string]string{
	"1 s": "nss", "1 g": "n", "1 w": "nnnsssss", "2 s": "", "2 w": "", "3 s": "nn", "4 s": "nnnnns", "5 s": "n", "6 s": "nnn",
	"7 s": "nnn", "7 g": "nnn", "8 s": "nn", "9 g": "nn", "10 s": "nnnnn", "11 s": "n", "12 s": "nn", "13 s": "nn", "14 s": "n",
}

func mqttKinds() []string {
	all := []string{"an MQTT message", "a carried MQTT message", "a shared subscription", "a subscription to a stream"}
	for change := range mqttChanges {
		all = append(all, "MQTT change "+change)
	}
	for source := range 4 {
		all = append(all, fmt.Sprint("an MQTT delivery from source ", source))
	}
	return all
}

// findQueueNames fills in those of the folders that the definitions have ever named.
func (d *decoder) findQueueNames() {
	d.queueNames = map[string]string{}
	for _, name := range []string{"definitions.a", "definitions.b"} {
		d.name = name
		if d.files[name] == nil {
			continue
		}
		for _, f := range d.journal(d.files[name]) {
			kind, number := f.u8(), f.uvarint()
			if kind != 'I' && kind != 'P' || !strings.HasPrefix(string(f.sized()), "queue ") {
				continue
			}
			value, _ := amqp.Table(f).Lookup("name")
			text, _ := value.Bytes()
			id, found := amqp.Table(f).Lookup("id")
			folder := fmt.Sprint(number)
			if found {
				folder = id.String()
			}
			d.queueNames["queues/"+folder] = string(text)
		}
	}
}

// mqttRecord passes over those of other queues.
func (d *decoder) mqttRecord(exchange, key []byte, body fields) {
	switch d.queueNames[path.Dir(d.name)] {
	case "amq.mqtt.messages":
		d.require(len(exchange) >= 8 && len(exchange)%8 == 0, "an MQTT message's exchange")
		d.noteIf(len(exchange) == 8, "an MQTT message")
		d.noteIf(len(exchange) > 8, "a carried MQTT message")
	case "amq.mqtt.sessions":
		d.require(len(key) == 8 || string(exchange) == "g", "the key of MQTT's changes")
		for len(body) > 0 {
			d.mqttChange(string(exchange), &body)
		}
	}
}

func (d *decoder) mqttChange(of string, f *fields) {
	change := f.u8()
	name := fmt.Sprint(change, " ", of)
	layout, known := mqttChanges[name]
	d.require(known, "the MQTT change "+name)
	d.note("MQTT change", name)
	var numbers []uint64
	var text string
	for _, field := range layout {
		if field == 's' {
			text = string(f.sized())
		} else {
			numbers = append(numbers, f.uvarint())
		}
	}
	switch change {
	case 4:
		d.noteIf(strings.HasPrefix(text, "$share/"), "a shared subscription")
		d.noteIf(strings.HasPrefix(text, "$stream/"), "a subscription to a stream")
	case 7:
		for range f.uvarint() {
			f.uvarint() // the distance
			d.require(f.uvarint() > 0, "a range of a backlog")
		}
	case 10:
		d.require(numbers[0] < 64 && numbers[4] > 0, "a run of deliveries")
		d.note("an MQTT delivery from source", numbers[0]>>2&3)
	}
}
