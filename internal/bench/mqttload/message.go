package mqttload

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	mathrand "math/rand/v2"
	"strings"

	"runnel/internal/mqtt/packet"
)

const (
	sites, sensors = 100, 16
	topics         = sites * sensors

	minBodyBytes, maxBodyBytes = 25, 85
	// A body has its message's number as an ID, with a letter from a to p for each four bits.
	bodyBeforeID = `{"id":"`
	idAt, idEnd  = len(bodyBeforeID), len(bodyBeforeID) + 8
)

// newName is the first level of a round's topics, and starts its client IDs. Every
// broker must take an ID of up to 23 letters and digits.
func newName() string { return "load" + strings.ToLower(rand.Text()[:8]) }

// messages has one message for each topic. They are sent round and round, numbered from 0.
type messages [topics]struct{ topic, body []byte }

func newMessages(name string) *messages {
	random := mathrand.New(mathrand.NewPCG(1, 1)) // the same for every broker
	all := new(messages)
	for i := range all {
		body := fmt.Appendf(nil, `%s%*s","v":"`, bodyBeforeID, idEnd-idAt, "")
		for size := minBodyBytes + random.IntN(maxBodyBytes-minBodyBytes+1); len(body) < size-len(`"}`); {
			body = append(body, 'a'+byte(random.IntN(26)))
		}
		body = append(body, `"}`...)
		all[i].topic, all[i].body = fmt.Appendf(nil, "%s/site%d/sensor%d", name, i%sites, i/sites), body
	}
	return all
}

func idOf(number uint32) uint64 {
	n := uint64(number)
	n = (n | n<<16) & 0x0000FFFF0000FFFF
	n = (n | n<<8) & 0x00FF00FF00FF00FF
	n = (n | n<<4) & 0x0F0F0F0F0F0F0F0F
	return n + 0x6161616161616161
}

func numberOf(id uint64) uint32 {
	n := (id - 0x6161616161616161) & 0x0F0F0F0F0F0F0F0F
	n = (n | n>>4) & 0x00FF00FF00FF00FF
	n = (n | n>>8) & 0x0000FFFF0000FFFF
	return uint32(n | n>>16)
}

func (all *messages) appendPublish(dst []byte, number uint32, qos byte, packetID uint16) []byte {
	m := &all[number%topics]
	dst = (&packet.Publish{Topic: m.topic, Payload: m.body, QoS: qos, ID: packetID}).Append(dst, version)
	binary.BigEndian.PutUint64(dst[len(dst)-len(m.body)+idAt:], idOf(number))
	return dst
}

// check returns the number of a delivery whose topic and body are as they were sent.
func (all *messages) check(got *packet.Publish) (uint32, error) {
	if len(got.Payload) < minBodyBytes {
		return 0, fmt.Errorf("a body has only %d bytes", len(got.Payload))
	}
	id := binary.BigEndian.Uint64(got.Payload[idAt:])
	number := numberOf(id)
	want := &all[number%topics]
	switch {
	case id != idOf(number), string(got.Payload[:idAt]) != bodyBeforeID, !bytes.Equal(got.Payload[idEnd:], want.body[idEnd:]):
		return 0, fmt.Errorf("a body is damaged: %.100q", got.Payload)
	case !bytes.Equal(got.Topic, want.topic):
		return 0, fmt.Errorf("message %d has the topic %.100q in place of %q", number, got.Topic, want.topic)
	}
	return number, nil
}
