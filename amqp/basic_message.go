package amqp

import "encoding/binary"

// BasicPublish starts a message from a client. After Decode its byte slices
// alias the payload.
type BasicPublish struct {
	Exchange   []byte
	RoutingKey []byte
	Mandatory  bool
	Immediate  bool
}

func (*BasicPublish) ID() MethodID { return IDBasicPublish }

func (m *BasicPublish) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortBytes(m.Exchange).shortBytes(m.RoutingKey).
		bits(m.Mandatory, m.Immediate).end()
}

func (m *BasicPublish) Decode(payload []byte) error {
	const exchangeAt = methodIDBytes + 2 // after a reserved number
	keyAt := shortEnd(payload, exchangeAt)
	bitsAt := shortEnd(payload, keyAt)
	if !endsAt(payload, bitsAt+1, IDBasicPublish) {
		return (&reader{buf: payload, at: bitsAt + 1}).methodError(IDBasicPublish)
	}
	bits := payload[bitsAt]
	m.Exchange, m.RoutingKey = payload[exchangeAt+1:keyAt:keyAt], payload[keyAt+1:bitsAt:bitsAt]
	m.Mandatory, m.Immediate = bits&1 != 0, bits&2 != 0
	return nil
}

// BasicReturn starts a message that goes back to its publisher. After Decode
// its byte slices alias the payload.
type BasicReturn struct {
	Code       ReplyCode
	Text       []byte
	Exchange   []byte
	RoutingKey []byte
}

func (*BasicReturn) ID() MethodID { return IDBasicReturn }

func (m *BasicReturn) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(uint16(m.Code)).shortBytes(m.Text).shortBytes(m.Exchange).
		shortBytes(m.RoutingKey).end()
}

func (m *BasicReturn) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Code = ReplyCode(r.uint16())
	m.Text = r.shortBytes()
	m.Exchange = r.shortBytes()
	m.RoutingKey = r.shortBytes()
	return r.finish(m.ID())
}

// BasicDeliver starts a message for a consumer. After Decode its byte slices
// alias the payload.
type BasicDeliver struct {
	ConsumerTag []byte
	DeliveryTag uint64
	Redelivered bool
	Exchange    []byte
	RoutingKey  []byte
}

func (*BasicDeliver) ID() MethodID { return IDBasicDeliver }

func (m *BasicDeliver) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		shortBytes(m.ConsumerTag).uint64(m.DeliveryTag).bits(m.Redelivered).
		shortBytes(m.Exchange).shortBytes(m.RoutingKey).end()
}

func (m *BasicDeliver) Decode(payload []byte) error {
	tagAt := shortEnd(payload, methodIDBytes)
	exchangeAt := tagAt + 8 + 1
	keyAt := shortEnd(payload, exchangeAt)
	end := shortEnd(payload, keyAt)
	if !endsAt(payload, end, IDBasicDeliver) {
		return (&reader{buf: payload, at: end}).methodError(IDBasicDeliver)
	}
	m.DeliveryTag, m.Redelivered = binary.BigEndian.Uint64(payload[tagAt:]), payload[tagAt+8]&1 != 0
	m.ConsumerTag = payload[methodIDBytes+1 : tagAt : tagAt]
	m.Exchange, m.RoutingKey = payload[exchangeAt+1:keyAt:keyAt], payload[keyAt+1:end:end]
	return nil
}

// BasicGetOk starts the message that answers [BasicGet], and says how many are
// left. After Decode its byte slices alias the payload.
type BasicGetOk struct {
	DeliveryTag  uint64
	Redelivered  bool
	Exchange     []byte
	RoutingKey   []byte
	MessageCount uint32
}

func (*BasicGetOk) ID() MethodID { return IDBasicGetOk }

func (m *BasicGetOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint64(m.DeliveryTag).bits(m.Redelivered).shortBytes(m.Exchange).
		shortBytes(m.RoutingKey).uint32(m.MessageCount).end()
}

func (m *BasicGetOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.DeliveryTag = r.uint64()
	r.bits(&m.Redelivered)
	m.Exchange = r.shortBytes()
	m.RoutingKey = r.shortBytes()
	m.MessageCount = r.uint32()
	return r.finish(m.ID())
}
