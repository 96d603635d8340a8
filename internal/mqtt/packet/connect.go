package packet

import "encoding/binary"

const (
	connectReserved   = 1 << 0
	connectClean      = 1 << 1
	connectWill       = 1 << 2
	willQoSShift      = 3
	connectWillRetain = 1 << 5
	connectPassword   = 1 << 6
	connectUsername   = 1 << 7

	// bridgeBit is how a Mosquitto bridge marks its protocol level.
	bridgeBit = 0x80
)

// Connect is a client's first packet.
type Connect struct {
	Version Version
	// Bridge asks, before version 5, for NoLocal and RetainAsPublished on every subscription.
	Bridge     bool
	CleanStart bool
	// KeepAlive is in seconds, and zero for none.
	KeepAlive  uint16
	ClientID   string
	Properties Properties
	// Will is nil if there is none. It has no ID.
	Will                     *Publish
	HasUsername, HasPassword bool
	Username, Password       string
}

func protocolName(v Version) string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

// Decode sets Version as soon as it knows a supported one, so that an error can be answered in it.
func (c *Connect) Decode(p Packet) error {
	*c = Connect{}
	r := reader{rest: p.Body, of: TypeConnect}
	name, level := string(r.binary()), r.uint8()
	v := Version(level &^ bridgeBit)
	switch {
	case r.err != nil:
		return r.err
	case name != protocolName(V31) && name != protocolName(V311):
		return Malformed.Errorf("CONNECT names the protocol %.20q", name)
	case v < V31 || v > V5 || name != protocolName(v):
		return UnsupportedVersion.Errorf("protocol level %d of %s is not supported; use MQTT 3.1, 3.1.1 or 5", level, name)
	}
	c.Version, c.Bridge = v, level&bridgeBit != 0
	p.Body = r.rest
	r = p.reader(v)
	flags := r.uint8()
	c.CleanStart, c.HasUsername, c.HasPassword = flags&connectClean != 0, flags&connectUsername != 0, flags&connectPassword != 0
	will := Publish{QoS: flags >> willQoSShift & 3, Retain: flags&connectWillRetain != 0}
	switch {
	case flags&connectWill != 0 && will.QoS == 3:
		r.fail(Malformed, "has a will of QoS 3")
	case v == V31:
	case flags&connectReserved != 0:
		r.fail(Malformed, "has its reserved flag set")
	case flags&connectWill == 0 && (will.QoS > 0 || will.Retain):
		r.fail(Malformed, "has the flags of a will, and no will")
	case v == V311 && c.HasPassword && !c.HasUsername:
		r.fail(Malformed, "has a password, and no user name")
	}
	c.KeepAlive, c.Properties, c.ClientID = r.uint16(), r.properties(), string(r.text())
	if flags&connectWill != 0 {
		will.Properties, will.Topic, will.Payload = r.propertiesIn(inWill), r.text(), r.binary()
		c.Will = &will
	}
	// In version 3.1 the packet's length outranks these two flags.
	if c.HasUsername && (v != V31 || len(r.rest) > 0) {
		c.Username = string(r.text())
	}
	if c.HasPassword && (v != V31 || len(r.rest) > 0) {
		c.Password = string(r.binary())
	}
	return r.finish()
}

// Append sends a name or a password that is not empty even without its flag.
func (c *Connect) Append(dst []byte) []byte {
	hasUsername, hasPassword := c.HasUsername || c.Username != "", c.HasPassword || c.Password != ""
	flags := flagIf(c.CleanStart, connectClean) | flagIf(hasUsername, connectUsername) | flagIf(hasPassword, connectPassword)
	if c.Will != nil {
		flags |= connectWill | c.Will.QoS<<willQoSShift | flagIf(c.Will.Retain, connectWillRetain)
	}
	body := append(appendSized(nil, protocolName(c.Version)), byte(c.Version)|flagIf(c.Bridge, bridgeBit), flags)
	body = appendSized(c.Properties.appendTo(binary.BigEndian.AppendUint16(body, c.KeepAlive), c.Version), c.ClientID)
	if c.Will != nil {
		body = appendSized(appendSized(c.Will.Properties.appendTo(body, c.Version), c.Will.Topic), c.Will.Payload)
	}
	if hasUsername {
		body = appendSized(body, c.Username)
	}
	if hasPassword {
		body = appendSized(body, c.Password)
	}
	return appendPacket(dst, TypeConnect, body)
}

// Connack answers CONNECT. Before version 5 its Reason travels as the nearest return code.
type Connack struct {
	SessionPresent bool
	Reason         Reason
	Properties     Properties
}

func (c *Connack) Decode(p Packet, v Version) error {
	r := p.reader(v)
	flags, code := r.uint8(), r.uint8()
	*c = Connack{SessionPresent: flags&1 != 0, Reason: Reason(code)}
	switch {
	case flags > 1 && v != V31:
		r.fail(Malformed, "has reserved flags")
	case v == V5 && (len(r.rest) > 0 || code == 0):
		c.Properties = r.properties()
	case int(code) < len(returnCodes): // also how an older server refuses version 5
		c.Reason = returnCodes[code]
	case v != V5:
		r.fail(Malformed, "has an unknown return code")
	}
	return r.finish()
}

func (c *Connack) Append(dst []byte, v Version) []byte {
	code := byte(c.Reason)
	if v != V5 {
		code = c.Reason.returnCode()
	}
	return appendPacket(dst, TypeConnack, c.Properties.appendTo([]byte{flagIf(c.SessionPresent && v != V31, 1), code}, v))
}

// Disconnect ends a connection. Only in version 5 may a server send it.
type Disconnect struct {
	Reason     Reason
	Properties Properties
}

func (d *Disconnect) Decode(p Packet, v Version) error {
	r := p.reader(v)
	d.Reason, d.Properties = r.outcome()
	return r.finish()
}

func (d *Disconnect) Append(dst []byte, v Version) []byte {
	return appendPacket(dst, TypeDisconnect, appendOutcome(nil, v, d.Reason, d.Properties))
}
