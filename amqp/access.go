package amqp

// AccessRequest is left over from AMQP 0-8, where a client asked for a ticket to
// a realm. Some libraries still send it.
type AccessRequest struct {
	Realm                                   string
	Exclusive, Passive, Active, Write, Read bool
}

func (*AccessRequest) ID() MethodID { return IDAccessRequest }

func (m *AccessRequest) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).shortString(m.Realm).bits(m.Exclusive, m.Passive, m.Active, m.Write, m.Read).end()
}

func (m *AccessRequest) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Realm = r.shortString()
	r.bits(&m.Exclusive, &m.Passive, &m.Active, &m.Write, &m.Read)
	return r.finish(m.ID())
}

// AccessRequestOk answers [AccessRequest]. The client puts the ticket in a field
// of later methods that is now reserved.
type AccessRequestOk struct {
	Ticket uint16
}

func (*AccessRequestOk) ID() MethodID { return IDAccessRequestOk }

func (m *AccessRequestOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).uint16(m.Ticket).end()
}

func (m *AccessRequestOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Ticket = r.uint16()
	return r.finish(m.ID())
}
