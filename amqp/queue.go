package amqp

// QueueDeclare creates a queue or, if Passive, checks that it exists. An empty
// name asks the server to choose one.
type QueueDeclare struct {
	Queue      string
	Passive    bool
	Durable    bool
	Exclusive  bool
	AutoDelete bool
	NoWait     bool
	Arguments  Table
}

func (*QueueDeclare) ID() MethodID { return IDQueueDeclare }

func (m *QueueDeclare) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Queue).
		bits(m.Passive, m.Durable, m.Exclusive, m.AutoDelete, m.NoWait).table(m.Arguments).end()
}

func (m *QueueDeclare) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Queue = r.shortString()
	r.bits(&m.Passive, &m.Durable, &m.Exclusive, &m.AutoDelete, &m.NoWait)
	m.Arguments = r.table()
	return r.finish(m.ID())
}

// QueueDeclareOk answers [QueueDeclare].
type QueueDeclareOk struct {
	Queue         string
	MessageCount  uint32
	ConsumerCount uint32
}

func (*QueueDeclareOk) ID() MethodID { return IDQueueDeclareOk }

func (m *QueueDeclareOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		shortString(m.Queue).uint32(m.MessageCount).uint32(m.ConsumerCount).end()
}

func (m *QueueDeclareOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Queue = r.shortString()
	m.MessageCount = r.uint32()
	m.ConsumerCount = r.uint32()
	return r.finish(m.ID())
}

// QueueBind routes messages from an exchange to a queue.
type QueueBind struct {
	Queue      string
	Exchange   string
	RoutingKey string
	NoWait     bool
	Arguments  Table
}

func (*QueueBind) ID() MethodID { return IDQueueBind }

func (m *QueueBind) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Queue).shortString(m.Exchange).shortString(m.RoutingKey).
		bits(m.NoWait).table(m.Arguments).end()
}

func (m *QueueBind) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Queue = r.shortString()
	m.Exchange = r.shortString()
	m.RoutingKey = r.shortString()
	r.bits(&m.NoWait)
	m.Arguments = r.table()
	return r.finish(m.ID())
}

// QueueBindOk answers [QueueBind].
type QueueBindOk struct{}

func (*QueueBindOk) ID() MethodID { return IDQueueBindOk }

func (m *QueueBindOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *QueueBindOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// QueuePurge drops the messages that wait in a queue.
type QueuePurge struct {
	Queue  string
	NoWait bool
}

func (*QueuePurge) ID() MethodID { return IDQueuePurge }

func (m *QueuePurge) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).uint16(0).shortString(m.Queue).bits(m.NoWait).end()
}

func (m *QueuePurge) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Queue = r.shortString()
	r.bits(&m.NoWait)
	return r.finish(m.ID())
}

// QueuePurgeOk says how many messages [QueuePurge] dropped.
type QueuePurgeOk struct {
	MessageCount uint32
}

func (*QueuePurgeOk) ID() MethodID { return IDQueuePurgeOk }

func (m *QueuePurgeOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).uint32(m.MessageCount).end()
}

func (m *QueuePurgeOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.MessageCount = r.uint32()
	return r.finish(m.ID())
}

// QueueDelete removes a queue and its messages.
type QueueDelete struct {
	Queue    string
	IfUnused bool
	IfEmpty  bool
	NoWait   bool
}

func (*QueueDelete) ID() MethodID { return IDQueueDelete }

func (m *QueueDelete) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Queue).bits(m.IfUnused, m.IfEmpty, m.NoWait).end()
}

func (m *QueueDelete) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Queue = r.shortString()
	r.bits(&m.IfUnused, &m.IfEmpty, &m.NoWait)
	return r.finish(m.ID())
}

// QueueDeleteOk says how many messages [QueueDelete] dropped.
type QueueDeleteOk struct {
	MessageCount uint32
}

func (*QueueDeleteOk) ID() MethodID { return IDQueueDeleteOk }

func (m *QueueDeleteOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).uint32(m.MessageCount).end()
}

func (m *QueueDeleteOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.MessageCount = r.uint32()
	return r.finish(m.ID())
}

// QueueUnbind undoes [QueueBind].
type QueueUnbind struct {
	Queue      string
	Exchange   string
	RoutingKey string
	Arguments  Table
}

func (*QueueUnbind) ID() MethodID { return IDQueueUnbind }

func (m *QueueUnbind) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(0).shortString(m.Queue).shortString(m.Exchange).shortString(m.RoutingKey).
		table(m.Arguments).end()
}

func (m *QueueUnbind) Decode(payload []byte) error {
	r := readMethod(payload)
	r.uint16() // reserved
	m.Queue = r.shortString()
	m.Exchange = r.shortString()
	m.RoutingKey = r.shortString()
	m.Arguments = r.table()
	return r.finish(m.ID())
}

// QueueUnbindOk answers [QueueUnbind].
type QueueUnbindOk struct{}

func (*QueueUnbindOk) ID() MethodID { return IDQueueUnbindOk }

func (m *QueueUnbindOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *QueueUnbindOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }
