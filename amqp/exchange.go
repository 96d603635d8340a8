package amqp

// ExchangeDeclare creates an exchange or, if Passive, checks that it exists.
type ExchangeDeclare struct {
	Exchange   string
	Type       string
	Passive    bool
	Durable    bool
	AutoDelete bool
	Internal   bool
	NoWait     bool
	Arguments  Table
}

func (*ExchangeDeclare) ID() MethodID { return IDExchangeDeclare }

func (m *ExchangeDeclare) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Exchange).shortString(m.Type).
		bits(m.Passive, m.Durable, m.AutoDelete, m.Internal, m.NoWait).table(m.Arguments).end()
}

func (m *ExchangeDeclare) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Exchange = r.shortString()
	m.Type = r.shortString()
	r.bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait)
	m.Arguments = r.table()
	return r.finish(m.ID())
}

// ExchangeDeclareOk answers [ExchangeDeclare].
type ExchangeDeclareOk struct{}

func (*ExchangeDeclareOk) ID() MethodID { return IDExchangeDeclareOk }

func (m *ExchangeDeclareOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ExchangeDeclareOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// ExchangeDelete removes an exchange and its bindings.
type ExchangeDelete struct {
	Exchange string
	IfUnused bool
	NoWait   bool
}

func (*ExchangeDelete) ID() MethodID { return IDExchangeDelete }

func (m *ExchangeDelete) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Exchange).bits(m.IfUnused, m.NoWait).end()
}

func (m *ExchangeDelete) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Exchange = r.shortString()
	r.bits(&m.IfUnused, &m.NoWait)
	return r.finish(m.ID())
}

// ExchangeDeleteOk answers [ExchangeDelete].
type ExchangeDeleteOk struct{}

func (*ExchangeDeleteOk) ID() MethodID { return IDExchangeDeleteOk }

func (m *ExchangeDeleteOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ExchangeDeleteOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// ExchangeBind routes messages from one exchange on to another.
type ExchangeBind struct {
	Destination string
	Source      string
	RoutingKey  string
	NoWait      bool
	Arguments   Table
}

func (*ExchangeBind) ID() MethodID { return IDExchangeBind }

func (m *ExchangeBind) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Destination).shortString(m.Source).shortString(m.RoutingKey).
		bits(m.NoWait).table(m.Arguments).end()
}

func (m *ExchangeBind) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Destination = r.shortString()
	m.Source = r.shortString()
	m.RoutingKey = r.shortString()
	r.bits(&m.NoWait)
	m.Arguments = r.table()
	return r.finish(m.ID())
}

// ExchangeBindOk answers [ExchangeBind].
type ExchangeBindOk struct{}

func (*ExchangeBindOk) ID() MethodID { return IDExchangeBindOk }

func (m *ExchangeBindOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ExchangeBindOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// ExchangeUnbind undoes [ExchangeBind].
type ExchangeUnbind struct {
	Destination string
	Source      string
	RoutingKey  string
	NoWait      bool
	Arguments   Table
}

func (*ExchangeUnbind) ID() MethodID { return IDExchangeUnbind }

func (m *ExchangeUnbind) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Destination).shortString(m.Source).shortString(m.RoutingKey).
		bits(m.NoWait).table(m.Arguments).end()
}

func (m *ExchangeUnbind) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Destination = r.shortString()
	m.Source = r.shortString()
	m.RoutingKey = r.shortString()
	r.bits(&m.NoWait)
	m.Arguments = r.table()
	return r.finish(m.ID())
}

// ExchangeUnbindOk answers [ExchangeUnbind].
type ExchangeUnbindOk struct{}

func (*ExchangeUnbindOk) ID() MethodID { return IDExchangeUnbindOk }

func (m *ExchangeUnbindOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ExchangeUnbindOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }
