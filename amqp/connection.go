package amqp

// ConnectionStart opens the handshake with what the server offers. Mechanisms
// and Locales are lists separated by spaces.
type ConnectionStart struct {
	VersionMajor     uint8
	VersionMinor     uint8
	ServerProperties Table
	Mechanisms       string
	Locales          string
}

func (*ConnectionStart) ID() MethodID { return IDConnectionStart }

func (m *ConnectionStart) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint8(m.VersionMajor).uint8(m.VersionMinor).table(m.ServerProperties).
		longString(m.Mechanisms).longString(m.Locales).end()
}

func (m *ConnectionStart) Decode(payload []byte) error {
	r := readMethod(payload)
	m.VersionMajor = r.uint8()
	m.VersionMinor = r.uint8()
	m.ServerProperties = r.table()
	m.Mechanisms = r.longString()
	m.Locales = r.longString()
	return r.finish(m.ID())
}

// ConnectionStartOk picks a login mechanism and gives its first response.
type ConnectionStartOk struct {
	ClientProperties Table
	Mechanism        string
	Response         string
	Locale           string
}

func (*ConnectionStartOk) ID() MethodID { return IDConnectionStartOk }

func (m *ConnectionStartOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		table(m.ClientProperties).shortString(m.Mechanism).longString(m.Response).
		shortString(m.Locale).end()
}

func (m *ConnectionStartOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.ClientProperties = r.table()
	m.Mechanism = r.shortString()
	m.Response = r.longString()
	m.Locale = r.shortString()
	return r.finish(m.ID())
}

// ConnectionSecure asks the client for more proof of identity.
type ConnectionSecure struct {
	Challenge string
}

func (*ConnectionSecure) ID() MethodID { return IDConnectionSecure }

func (m *ConnectionSecure) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).longString(m.Challenge).end()
}

func (m *ConnectionSecure) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Challenge = r.longString()
	return r.finish(m.ID())
}

// ConnectionSecureOk answers [ConnectionSecure].
type ConnectionSecureOk struct {
	Response string
}

func (*ConnectionSecureOk) ID() MethodID { return IDConnectionSecureOk }

func (m *ConnectionSecureOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).longString(m.Response).end()
}

func (m *ConnectionSecureOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Response = r.longString()
	return r.finish(m.ID())
}

// ConnectionTune proposes the connection's limits. FrameMax is in bytes and
// Heartbeat in seconds; 0 means no limit, or no heartbeats.
type ConnectionTune struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16
}

func (*ConnectionTune) ID() MethodID { return IDConnectionTune }

func (m *ConnectionTune) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(m.ChannelMax).uint32(m.FrameMax).uint16(m.Heartbeat).end()
}

func (m *ConnectionTune) Decode(payload []byte) error {
	r := readMethod(payload)
	m.ChannelMax = r.uint16()
	m.FrameMax = r.uint32()
	m.Heartbeat = r.uint16()
	return r.finish(m.ID())
}

// ConnectionTuneOk settles the limits that [ConnectionTune] proposed.
type ConnectionTuneOk struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16
}

func (*ConnectionTuneOk) ID() MethodID { return IDConnectionTuneOk }

func (m *ConnectionTuneOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(m.ChannelMax).uint32(m.FrameMax).uint16(m.Heartbeat).end()
}

func (m *ConnectionTuneOk) Decode(payload []byte) error {
	r := readMethod(payload)
	m.ChannelMax = r.uint16()
	m.FrameMax = r.uint32()
	m.Heartbeat = r.uint16()
	return r.finish(m.ID())
}

// ConnectionOpen picks a virtual host.
type ConnectionOpen struct {
	VirtualHost string
}

func (*ConnectionOpen) ID() MethodID { return IDConnectionOpen }

func (m *ConnectionOpen) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		shortString(m.VirtualHost).shortString("").uint8(0).end()
}

func (m *ConnectionOpen) Decode(payload []byte) error {
	r := readMethod(payload)
	m.VirtualHost = r.shortString()
	r.shortBytes() // reserved
	r.uint8()      // reserved
	return r.finish(m.ID())
}

// ConnectionOpenOk ends the handshake.
type ConnectionOpenOk struct{}

func (*ConnectionOpenOk) ID() MethodID { return IDConnectionOpenOk }

func (m *ConnectionOpenOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).shortString("").end()
}

func (m *ConnectionOpenOk) Decode(payload []byte) error {
	r := readMethod(payload)
	r.shortBytes() // reserved
	return r.finish(m.ID())
}

// ConnectionClose ends the connection. Cause is the method at fault, or 0.
type ConnectionClose struct {
	Code  ReplyCode
	Text  string
	Cause MethodID
}

func (*ConnectionClose) ID() MethodID { return IDConnectionClose }

func (m *ConnectionClose) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).
		uint16(uint16(m.Code)).shortString(m.Text).uint32(uint32(m.Cause)).end()
}

func (m *ConnectionClose) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Code = ReplyCode(r.uint16())
	m.Text = r.shortString()
	m.Cause = MethodID(r.uint32())
	return r.finish(m.ID())
}

// ConnectionCloseOk says that the socket may now be closed.
type ConnectionCloseOk struct{}

func (*ConnectionCloseOk) ID() MethodID { return IDConnectionCloseOk }

func (m *ConnectionCloseOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ConnectionCloseOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// ConnectionBlocked tells a client that the server has stopped taking its
// messages.
type ConnectionBlocked struct {
	Reason string
}

func (*ConnectionBlocked) ID() MethodID { return IDConnectionBlocked }

func (m *ConnectionBlocked) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).shortString(m.Reason).end()
}

func (m *ConnectionBlocked) Decode(payload []byte) error {
	r := readMethod(payload)
	m.Reason = r.shortString()
	return r.finish(m.ID())
}

// ConnectionUnblocked lifts [ConnectionBlocked].
type ConnectionUnblocked struct{}

func (*ConnectionUnblocked) ID() MethodID { return IDConnectionUnblocked }

func (m *ConnectionUnblocked) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ConnectionUnblocked) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// ConnectionUpdateSecret replaces a credential that is about to expire.
type ConnectionUpdateSecret struct {
	NewSecret string
	Reason    string
}

func (*ConnectionUpdateSecret) ID() MethodID { return IDConnectionUpdateSecret }

func (m *ConnectionUpdateSecret) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).longString(m.NewSecret).shortString(m.Reason).end()
}

func (m *ConnectionUpdateSecret) Decode(payload []byte) error {
	r := readMethod(payload)
	m.NewSecret = r.longString()
	m.Reason = r.shortString()
	return r.finish(m.ID())
}

// ConnectionUpdateSecretOk answers [ConnectionUpdateSecret].
type ConnectionUpdateSecretOk struct{}

func (*ConnectionUpdateSecretOk) ID() MethodID { return IDConnectionUpdateSecretOk }

func (m *ConnectionUpdateSecretOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *ConnectionUpdateSecretOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }
