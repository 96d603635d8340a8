package amqp

// BasicQos limits unacknowledged deliveries, in bytes and in number; 0 means no
// limit.
type BasicQos struct {
	PrefetchSize  uint32
	PrefetchCount uint16
	Global        bool
}

func (*BasicQos) ID() MethodID { return IDBasicQos }

func (m *BasicQos) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint32(m.PrefetchSize).uint16(m.PrefetchCount).bits(m.Global).end()
}

func (m *BasicQos) Decode(payload []byte) error {
	r := readMethod(payload)
	m.PrefetchSize = r.uint32()
	m.PrefetchCount = r.uint16()
	r.bits(&m.Global)
	return r.finish(m.ID())
}

// BasicQosOk answers [BasicQos].
type BasicQosOk struct{}

func (*BasicQosOk) ID() MethodID { return IDBasicQosOk }

func (m *BasicQosOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *BasicQosOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// BasicConsume starts a consumer. An empty tag asks the server to choose one.
type BasicConsume struct {
	Queue       string
	ConsumerTag string
	NoLocal     bool
	NoAck       bool
	Exclusive   bool
	NoWait      bool
	Arguments   Table
}

func (*BasicConsume) ID() MethodID { return IDBasicConsume }

func (m *BasicConsume) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Queue).shortString(m.ConsumerTag).
		bits(m.NoLocal, m.NoAck, m.Exclusive, m.NoWait).table(m.Arguments).end()
}

func (m *BasicConsume) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Queue = r.shortString()
	m.ConsumerTag = r.shortString()
	r.bits(&m.NoLocal, &m.NoAck, &m.Exclusive, &m.NoWait)
	m.Arguments = r.table()
	return r.finish(m.ID())
}

// BasicConsumeOk answers [BasicConsume].
type BasicConsumeOk struct {
	ConsumerTag string
}

func (*BasicConsumeOk) ID() MethodID { return IDBasicConsumeOk }

func (m *BasicConsumeOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).shortString(m.ConsumerTag).end()
}

func (m *BasicConsumeOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.ConsumerTag = r.shortString()
	return r.finish(m.ID())
}

// BasicCancel ends a consumer. A server sends it when the queue has gone.
type BasicCancel struct {
	ConsumerTag string
	NoWait      bool
}

func (*BasicCancel) ID() MethodID { return IDBasicCancel }

func (m *BasicCancel) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).shortString(m.ConsumerTag).bits(m.NoWait).end()
}

func (m *BasicCancel) Decode(payload []byte) error {
	r := readMethod(payload)
	m.ConsumerTag = r.shortString()
	r.bits(&m.NoWait)
	return r.finish(m.ID())
}

// BasicCancelOk answers [BasicCancel].
type BasicCancelOk struct {
	ConsumerTag string
}

func (*BasicCancelOk) ID() MethodID { return IDBasicCancelOk }

func (m *BasicCancelOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).shortString(m.ConsumerTag).end()
}

func (m *BasicCancelOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.ConsumerTag = r.shortString()
	return r.finish(m.ID())
}

// BasicGet asks for one message.
type BasicGet struct {
	Queue string
	NoAck bool
}

func (*BasicGet) ID() MethodID { return IDBasicGet }

func (m *BasicGet) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).uint16(0).shortString(m.Queue).bits(m.NoAck).end()
}

func (m *BasicGet) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Queue = r.shortString()
	r.bits(&m.NoAck)
	return r.finish(m.ID())
}

// BasicGetEmpty answers [BasicGet] when no message waits.
type BasicGetEmpty struct{}

func (*BasicGetEmpty) ID() MethodID { return IDBasicGetEmpty }

func (m *BasicGetEmpty) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).shortString("").end()
}

func (m *BasicGetEmpty) Decode(payload []byte) error {
	r := readMethod(payload)
	r.shortBytes() // reserved
	return r.finish(m.ID())
}
