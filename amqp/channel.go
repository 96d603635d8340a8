package amqp

// ChannelOpen opens the channel that its frame names.
type ChannelOpen struct{}

func (*ChannelOpen) ID() MethodID { return IDChannelOpen }

func (m *ChannelOpen) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).shortString("").end()
}

func (m *ChannelOpen) Decode(payload []byte) error {
	r := readMethod(payload)
	r.shortBytes() // reserved
	return r.finish(m.ID())
}

// ChannelOpenOk answers [ChannelOpen].
type ChannelOpenOk struct{}

func (*ChannelOpenOk) ID() MethodID { return IDChannelOpenOk }

func (m *ChannelOpenOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).longString("").end()
}

func (m *ChannelOpenOk) Decode(payload []byte) error {
	r := readMethod(payload)
	r.longBytes() // reserved
	return r.finish(m.ID())
}

// ChannelFlow asks the peer to pause or resume sending messages.
type ChannelFlow struct {
	Active bool
}

func (*ChannelFlow) ID() MethodID { return IDChannelFlow }

func (m *ChannelFlow) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).bits(m.Active).end()
}

func (m *ChannelFlow) Decode(payload []byte) error {
	r := readMethod(payload)
	r.bits(&m.Active)
	return r.finish(m.ID())
}

// ChannelFlowOk answers [ChannelFlow] with the state now in force.
type ChannelFlowOk struct {
	Active bool
}

func (*ChannelFlowOk) ID() MethodID { return IDChannelFlowOk }

func (m *ChannelFlowOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).bits(m.Active).end()
}

func (m *ChannelFlowOk) Decode(payload []byte) error {
	r := readMethod(payload)
	r.bits(&m.Active)
	return r.finish(m.ID())
}

// ChannelClose ends a channel. Cause is the method at fault, or 0.
type ChannelClose struct {
	Code  ReplyCode
	Text  string
	Cause MethodID
}

func (*ChannelClose) ID() MethodID { return IDChannelClose }

func (m *ChannelClose) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(uint16(m.Code)).shortString(m.Text).uint32(uint32(m.Cause)).end()
}

func (m *ChannelClose) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Code = ReplyCode(r.uint16())
	m.Text = r.shortString()
	m.Cause = MethodID(r.uint32())
	return r.finish(m.ID())
}

// ChannelCloseOk frees the channel's number for reuse.
type ChannelCloseOk struct{}

func (*ChannelCloseOk) ID() MethodID { return IDChannelCloseOk }

func (m *ChannelCloseOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ChannelCloseOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }
