package amqp

// BasicAck settles a delivery or, from a server, confirms a publish. Multiple
// covers all earlier tags too.
type BasicAck struct {
	DeliveryTag uint64
	Multiple    bool
}

func (*BasicAck) ID() MethodID { return IDBasicAck }

func (m *BasicAck) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).uint64(m.DeliveryTag).bits(m.Multiple).end()
}

func (m *BasicAck) Decode(payload []byte) error {
	r := readMethod(payload)
	m.DeliveryTag = r.uint64()
	r.bits(&m.Multiple)
	return r.finish(m.ID())
}

// BasicReject turns down one delivery.
type BasicReject struct {
	DeliveryTag uint64
	Requeue     bool
}

func (*BasicReject) ID() MethodID { return IDBasicReject }

func (m *BasicReject) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).uint64(m.DeliveryTag).bits(m.Requeue).end()
}

func (m *BasicReject) Decode(payload []byte) error {
	r := readMethod(payload)
	m.DeliveryTag = r.uint64()
	r.bits(&m.Requeue)
	return r.finish(m.ID())
}

// BasicRecoverAsync is the deprecated form of [BasicRecover], which has no
// answer.
type BasicRecoverAsync struct {
	Requeue bool
}

func (*BasicRecoverAsync) ID() MethodID { return IDBasicRecoverAsync }

func (m *BasicRecoverAsync) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).bits(m.Requeue).end()
}

func (m *BasicRecoverAsync) Decode(payload []byte) error {
	r := readMethod(payload)
	r.bits(&m.Requeue)
	return r.finish(m.ID())
}

// BasicRecover asks for the channel's unacknowledged messages again.
type BasicRecover struct {
	Requeue bool
}

func (*BasicRecover) ID() MethodID { return IDBasicRecover }

func (m *BasicRecover) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).bits(m.Requeue).end()
}

func (m *BasicRecover) Decode(payload []byte) error {
	r := readMethod(payload)
	r.bits(&m.Requeue)
	return r.finish(m.ID())
}

// BasicRecoverOk answers [BasicRecover].
type BasicRecoverOk struct{}

func (*BasicRecoverOk) ID() MethodID { return IDBasicRecoverOk }

func (m *BasicRecoverOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *BasicRecoverOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// BasicNack turns down a delivery or, from a server, reports a lost publish.
// Multiple covers all earlier tags too.
type BasicNack struct {
	DeliveryTag uint64
	Multiple    bool
	Requeue     bool
}

func (*BasicNack) ID() MethodID { return IDBasicNack }

func (m *BasicNack) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint64(m.DeliveryTag).bits(m.Multiple, m.Requeue).end()
}

func (m *BasicNack) Decode(payload []byte) error {
	r := readMethod(payload)
	m.DeliveryTag = r.uint64()
	r.bits(&m.Multiple, &m.Requeue)
	return r.finish(m.ID())
}
