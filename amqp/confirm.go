package amqp

// ConfirmSelect asks the server to answer each later publish on the channel
// with [BasicAck] or [BasicNack], counting from 1.
type ConfirmSelect struct {
	NoWait bool
}

func (*ConfirmSelect) ID() MethodID { return IDConfirmSelect }

func (m *ConfirmSelect) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).bits(m.NoWait).end()
}

func (m *ConfirmSelect) Decode(payload []byte) error {
	r := readMethod(payload)
	r.bits(&m.NoWait)
	return r.finish(m.ID())
}

// ConfirmSelectOk answers [ConfirmSelect].
type ConfirmSelectOk struct{}

func (*ConfirmSelectOk) ID() MethodID { return IDConfirmSelectOk }

func (m *ConfirmSelectOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ConfirmSelectOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }
