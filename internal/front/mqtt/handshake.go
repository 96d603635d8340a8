package mqtt

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

const (
	// maxControlBytes bounds every packet but PUBLISH.
	maxControlBytes = 384 << 10
	// receiveMaximum is how many QoS 2 messages a client of version 5 may leave unreleased.
	receiveMaximum = 1024
	// maxTopicAliases is how many a client may use.
	maxTopicAliases = 64
	// tlsHandshake is the first byte of TLS.
	tlsHandshake = 0x16
)

// handshake takes a connection from CONNECT to CONNACK.
type handshake struct {
	conn     *connection
	deadline time.Time
	connect  packet.Connect

	publisher *broker.Publisher
	store     *mqttstore.Store
}

func (h *handshake) run() error {
	c, s, m := h.conn, h.conn.server, &h.connect
	h.deadline = time.Now().Add(s.config.Limits.HandshakeTimeout)
	if err := h.readConnect(); err != nil {
		return err
	}
	arrival := s.arrivals.Add(1)
	if err := h.check(); err != nil {
		return err
	}
	if err := h.logIn(); err != nil {
		return err
	}
	if err := h.checkWill(); err != nil {
		return err
	}
	ctx, cancel := context.WithDeadline(s.lifetime, h.deadline)
	defer cancel()
	var err error
	c.client, err = h.store.Connect(&mqttstore.Options{
		ClientID: c.clientID, User: c.user, Name: c.socket.Name(), Version: c.version, CleanStart: m.CleanStart, Expiry: c.expiry, Arrival: arrival,
		ReceiveMaximum: int(m.Properties.Number(packet.ReceiveMaximum, 0)), MaxPacketBytes: c.maxPacketBytes,
		TopicAliases: int(m.Properties.Number(packet.TopicAliasMaximum, 0)),
	}, m.Will, c, ctx.Done())
	if err != nil {
		return err
	}
	h.publisher.SetSender(c.client.Serial())
	h.accept()
	return nil
}

func (h *handshake) readConnect() error {
	c, in := h.conn, &h.conn.socket.In
	for {
		data := in.Pending()
		switch {
		case len(data) == 0:
		case data[0] == tlsHandshake:
			return packet.ProtocolError.Errorf("the client uses TLS, and this port does not; see mqtt.tls_addr")
		case packet.Type(data[0]>>4) != packet.TypeConnect:
			return packet.ProtocolError.Errorf("the first packet is not CONNECT; the client may speak another protocol")
		}
		p, size, err := packet.Parse(data, maxControlBytes)
		if err == nil {
			err = h.connect.Decode(p)
			c.version = h.connect.Version
			in.Consume(size)
		}
		if !errors.Is(err, packet.ErrIncomplete) {
			return err
		}
		if err := c.fill(h.deadline); err != nil {
			return err
		}
	}
}

// check also takes over what the client has asked for.
func (h *handshake) check() error {
	c, m := h.conn, &h.connect
	c.clientID, c.bridge, c.keepAlive = m.ClientID, m.Bridge, time.Duration(m.KeepAlive)*time.Second
	c.maxPacketBytes = int(min(m.Properties.Number(packet.MaximumPacketSize, 0), packet.MaxBytes))
	c.noProblemInfo = m.Properties.Number(packet.RequestProblemInfo, 1) == 0
	c.expiry = int64(m.Properties.Number(packet.SessionExpiry, 0))
	if m.Version != packet.V5 && !m.CleanStart {
		c.expiry = mqttstore.ByConfig
	}
	_, hasMethod := m.Properties.Find(packet.AuthMethod)
	_, hasData := m.Properties.Find(packet.AuthData)
	switch {
	case c.overLimit:
		return packet.QuotaExceeded.Errorf("the broker has %d connections (limits.max_connections)", c.server.config.Limits.MaxConnections)
	case hasMethod:
		return packet.BadAuthMethod.Errorf("enhanced authentication is not supported; log in with a password or a certificate")
	case hasData:
		return packet.ProtocolError.Errorf("CONNECT has authentication data, and no method")
	case m.ClientID != "":
	case m.Version == packet.V31, m.Version == packet.V311 && !m.CleanStart:
		return packet.BadClientID.Errorf("the client ID is empty, which needs MQTT 5, or 3.1.1 with a clean session")
	default:
		c.clientID = "auto-" + rand.Text()
	}
	if !c.takes(h.connack(false)) {
		return packet.PacketTooLarge.Errorf("the client takes packets of %d bytes, which is too few for CONNACK", c.maxPacketBytes)
	}
	return nil
}

// connack leaves out, unless withLimits is set, all that a client can do without.
func (h *handshake) connack(withLimits bool) []byte {
	c := h.conn
	answer := packet.Connack{SessionPresent: c.client != nil && c.client.Resumed}
	if withLimits {
		answer.Properties = answer.Properties.WithNumber(packet.ReceiveMaximum, receiveMaximum).WithNumber(packet.TopicAliasMaximum, maxTopicAliases).
			WithNumber(packet.MaximumPacketSize, uint32(c.server.maxPacketBytes))
	}
	if h.connect.ClientID == "" {
		answer.Properties = answer.Properties.WithString(packet.AssignedClientID, c.clientID)
	}
	return answer.Append(nil, c.version)
}

// splitLogin reads VHOST:USER. A user whose own name has a colon comes first.
func splitLogin(b *broker.Broker, login string) (vhost, user string) {
	if _, exists := b.Access().User(login); exists {
		return access.DefaultVHost, login
	}
	for at := range min(len(login), 256) {
		if login[at] != ':' {
			continue
		}
		if _, exists := b.VHost(login[:at]); exists {
			return login[:at], login[at+1:]
		}
	}
	if vhost, user, found := strings.Cut(login, ":"); found {
		return vhost, user
	}
	return access.DefaultVHost, login
}

func (h *handshake) logIn() error {
	c, b := h.conn, h.conn.server.broker
	vhost, name := splitLogin(b, h.connect.Username)
	user, err := h.authenticate(name)
	if err != nil {
		return err
	}
	c.user, c.vhost = user.Name, vhost
	if c.session, err = b.ConnectClient(user.Name, vhost, c.clientID, c); err != nil {
		return err
	}
	h.publisher = c.session.NewPublisher(false)
	h.store, err = c.session.VHost().OpenMQTT()
	return err
}

// authenticate returns the user that a login proves. Its errors never hold the password.
func (h *handshake) authenticate(name string) (access.User, error) {
	c, password := h.conn, h.connect.Password
	users, from, anonymous := c.server.broker.Access(), c.socket.PeerIP(), c.server.config.MQTT.AnonymousUser
	if password == "" && access.HasCertificate(c.socket.TLS()) {
		user, err := users.LoginByCertificate(c.socket.TLS(), from)
		if err == nil && (name == "" || name == user.Name) || name == "" && anonymous == "" {
			c.mechanism = "EXTERNAL"
			return user, err
		}
	}
	if name == "" && password == "" {
		c.mechanism = "ANONYMOUS"
		user, exists := users.User(anonymous)
		switch {
		case anonymous == "":
			return user, packet.NotAuthorized.Errorf("the client gave no user name; give it one, or set mqtt.anonymous_user")
		case !exists:
			return user, packet.NotAuthorized.Errorf("the user that mqtt.anonymous_user names does not exist")
		case user.Name == access.Guest && !from.IsLoopback():
			return user, access.ErrRemoteGuest
		}
		return user, nil
	}
	c.mechanism = "PLAIN"
	ctx, cancel := context.WithDeadline(c.server.lifetime, h.deadline)
	defer cancel()
	user, err := users.Login(ctx, name, password, from)
	if err != nil && !errors.Is(err, access.ErrBusy) && !errors.Is(err, access.ErrRemoteGuest) {
		return user, packet.BadLogin.Errorf("%v", err)
	}
	return user, err
}

// checkWill refuses one that the client could not publish now.
func (h *handshake) checkWill() error {
	will := h.connect.Will
	if will == nil {
		return nil
	}
	if !topic.Valid(will.Topic) {
		return packet.BadTopic.Errorf("the will's topic %.80q is empty or has a wildcard", will.Topic)
	}
	if err := checkProperties(will.Properties); err != nil {
		return err
	}
	pub := broker.Publication{}
	pub.Exchange, pub.Key, pub.Header, pub.Body = exchange, topic.AppendSwapped(nil, will.Topic), new(convert.ToAMQP).Append(nil, will), will.Payload
	err := prepare(h.publisher, &pub)
	_ = h.publisher.Flush() // nothing was added
	return err
}

func (h *handshake) accept() {
	c, answer := h.conn, h.connack(true)
	if !c.takes(answer) {
		answer = h.connack(false)
	}
	c.openedAt = time.Now()
	c.open.Store(true)
	c.server.opened.Add(1)
	c.logger().Debug("connection opened")
	c.out.reply(answer)
	c.out.flushHeld()
}

func (h *handshake) refuse(err error) {
	c, fault := h.conn, asFault(err)
	if fault == nil {
		// Port scans and health checks end here.
		c.logger().Debug("connection lost during the handshake", "reason", err)
		return
	}
	if fault.Reason != packet.ShuttingDown {
		c.logger().Warn("refusing a connection", "reason", fault.Text)
	}
	// Before version 5, a packet that breaks the rules gets no answer.
	broken := fault.Reason == packet.Malformed || fault.Reason == packet.ProtocolError || fault.Reason == packet.BadTopic || fault.Reason == packet.PacketTooLarge
	if c.version == packet.V5 || !broken {
		answer := packet.Connack{Reason: reasonIn(packet.TypeConnack, fault.Reason), Properties: c.explanation(packet.TypeConnack, fault.Text, 0)}
		if refusal := answer.Append(nil, max(c.version, packet.V31)); c.takes(refusal) {
			_ = c.socket.SetWriteDeadline(time.Now().Add(closeGrace))
			_ = c.socket.Out.Write(refusal) // it is closed in any case
		}
	}
	c.drain()
}
