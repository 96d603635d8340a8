package faults

import (
	"bytes"
	"encoding/binary"

	"runnel/amqp"
)

// message is everything needed to make a message's bytes, and to know them again.
// IDs rise in the order of publishing.
type message struct {
	queue     string
	id        int
	bodyBytes int
	traits
}

// traits are the properties that only classic queues heed.
type traits struct {
	transient  bool
	priority   uint8
	expiration string
}

// delivery is an intact message that a consumer got.
type delivery struct {
	id     int
	offset int64
}

const (
	minBodyBytes = 8
	maxBodyBytes = 128 << 10
	// fillerShifts is how many different places a body's filler can start at.
	fillerShifts = 4093
)

// filler has no zero byte, so that zeroing always changes a body.
var filler = func() []byte {
	letters, state := make([]byte, maxBodyBytes+fillerShifts), uint32(1)
	for i := range letters {
		state = state*1664525 + 1013904223
		letters[i] = 'a' + byte(state>>24)%26
	}
	return letters
}()

func (m message) body() []byte {
	body := binary.BigEndian.AppendUint32(make([]byte, 0, m.bodyBytes), uint32(m.id))
	body = binary.BigEndian.AppendUint32(body, uint32(m.bodyBytes))
	return append(body, m.filling()...)
}

func (m message) filling() []byte { return filler[m.id%fillerShifts:][:m.bodyBytes-minBodyBytes] }

func recognize(body []byte) (m message, intact bool) {
	if len(body) < minBodyBytes || len(body) > maxBodyBytes {
		return m, false
	}
	m = message{id: int(binary.BigEndian.Uint32(body) & (1<<31 - 1)), bodyBytes: len(body)}
	return m, bytes.Equal(body, m.body())
}

// filterValues go to messages in turn. The empty one stands for no header.
var filterValues = [...]string{"", "red", "blue"}

var propertiesInTurn = func() (all [len(filterValues)]amqp.Properties) {
	persistent := amqp.Properties{0x10, 0, 2}
	for i, value := range filterValues {
		if all[i] = persistent; value != "" {
			all[i], _ = persistent.AppendWithHeader(nil, "x-stream-filter-value", amqp.String(value))
		}
	}
	return all
}()

// hasProducer says that its ID goes with it as a sequence number.
func (m message) hasProducer() bool { return m.queue == onceStream.name }

func (m message) properties() amqp.Properties {
	if m.hasProducer() {
		headers := amqp.Table(nil).With("x-producer-id", amqp.String("p")).With("x-producer-seq", amqp.Int64(int64(m.id)))
		return amqp.BasicProperties{DeliveryMode: 2, Headers: headers}.Append(nil)
	}
	if m.traits == (traits{}) {
		return propertiesInTurn[m.id%len(filterValues)]
	}
	properties := amqp.BasicProperties{DeliveryMode: 2, Priority: m.priority, Expiration: m.expiration}
	if m.transient {
		properties.DeliveryMode = 1
	}
	return properties.Append(nil)
}

func idsOf(deliveries []delivery) []int {
	var ids []int
	for _, d := range deliveries {
		ids = append(ids, d.id)
	}
	return ids
}

// idRange returns the IDs from first to last, both included.
func idRange(first, last int) []int {
	var ids []int
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}
