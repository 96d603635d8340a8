package message

import (
	"math"

	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
)

const (
	headerProducerID  = "x-producer-id"
	headerProducerSeq = "x-producer-seq"

	maxSequence = math.MaxInt64 - 1
)

// Number is a producer and a sequence number that the broker has given a message. Unlike those
// in headers, it counts in every kind of queue, but a client's stream prefers those. The ID starts with a zero byte.
type Number struct {
	Producer []byte
	Sequence int64
}

// Producer reads the message's producer, if it names one in a valid way. The ID is borrowed.
func (m *Message) Producer() (id []byte, sequence int64, ok bool) {
	headers := Headers(m.Header)
	id, _ = args.Lookup(headers, headerProducerID).Value.Bytes()
	sequence, ok = args.Lookup(headers, headerProducerSeq).Number()
	return id, sequence, ok && validProducerID(id) && sequence >= 0 && sequence <= maxSequence
}

func validProducerID(id []byte) bool { return len(id) > 0 && len(id) <= math.MaxUint8 }

// CheckProducer says why a stream could not use the producer headers of a message that has some.
func (m *Message) CheckProducer() error {
	id, _, ok := m.Producer()
	if ok {
		return nil
	}
	name, other, accepted := headerProducerID, headerProducerSeq, "a string of 1 to 255 bytes"
	if validProducerID(id) {
		name, other, accepted = other, name, "a whole number from 0 to 2^63-2"
	}
	header := args.Lookup(Headers(m.Header), name)
	if !header.Given() {
		return errs.Invalid.Errorf("the header %s is missing; a stream needs it together with %s, as %s", name, other, accepted)
	}
	return args.Arg{Name: "the header " + name, Value: header.Value}.Refuse(accepted)
}
