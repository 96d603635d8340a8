package amqp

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
	r := readMethod(payload)
	r.uint16() // reserved
	m.Exchange = r.shortBytes()
	m.RoutingKey = r.shortBytes()
	r.bits(&m.Mandatory, &m.Immediate)
	return r.finish(m.ID())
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
	r := readMethod(payload)
	m.ConsumerTag = r.shortBytes()
	m.DeliveryTag = r.uint64()
	r.bits(&m.Redelivered)
	m.Exchange = r.shortBytes()
	m.RoutingKey = r.shortBytes()
	return r.finish(m.ID())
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
