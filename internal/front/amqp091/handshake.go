package amqp091

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/batch"
	"runnel/internal/broker/feed"
	"runnel/internal/front/wire"
)

// handshakeFrameMax is above the specification's 4096, which some clients'
// properties and tokens exceed.
const handshakeFrameMax = 32 << 10

// protocolHeader09 is how older libraries announce the same protocol.
const protocolHeader09 = "AMQP\x01\x01\x00\x09"

// tlsRecordStart is the first byte that a TLS client sends.
const tlsRecordStart = 22

var (
	errWrongProtocol = errors.New("the client does not speak AMQP 0-9-1")
	errUnexpectedTLS = errors.New("the client uses TLS, and this port does not; connect to amqp.tls_addr, or with amqp://")
)

// client is what the handshake has learned and agreed. It does not change afterwards.
type client struct {
	name, user, vhost, mechanism string
	mayImpersonate               bool
	properties                   amqp.Table
	library                      library
	// The client has said that it understands these methods.
	takesCancel, takesBlocked bool
	// batches says that it is a runnel's link, and has chosen to speak in compressed batches.
	batches bool

	frameMax   int
	channelMax uint16
	heartbeat  time.Duration
	openedAt   time.Time
}

// handshake takes a new connection as far as connection.open-ok. It writes to
// the socket itself, since the writer has not started.
type handshake struct {
	conn      *connection
	server    *Server
	socket    *wire.Conn
	client    *client
	overLimit bool
	deadline  time.Time
	// method is what is being handled, to name in a close.
	method amqp.MethodID
	// session is set once the client is let into its virtual host.
	session *broker.Session
}

func (h *handshake) run() error {
	timeout := h.server.config.Limits.HandshakeTimeout
	if h.overLimit {
		timeout = min(timeout, closeTimeout)
	}
	h.deadline = time.Now().Add(timeout)
	if err := h.socket.SetWriteDeadline(h.deadline.Add(closeTimeout)); err != nil {
		return err
	}
	if err := h.readProtocolHeader(); err != nil {
		return err
	}
	var startOk amqp.ConnectionStartOk
	if err := h.exchange(h.greeting(), &startOk); err != nil {
		return err
	}
	h.client.learn(&startOk)
	h.client.batches = h.server.offersBatches && batch.Chosen(startOk.ClientProperties)
	user, err := h.authenticate(startOk.Mechanism, startOk.Response)
	if err != nil {
		return err
	}
	h.client.user = user.Name

	offer := &amqp.ConnectionTune{
		ChannelMax: uint16(h.server.config.Limits.MaxChannels),
		FrameMax:   uint32(h.server.config.AMQP.FrameMax),
		Heartbeat:  uint16(h.server.config.AMQP.Heartbeat / time.Second),
	}
	var tuneOk amqp.ConnectionTuneOk
	if err := h.exchange(offer, &tuneOk); err != nil {
		return err
	}
	if err := h.tune(offer, &tuneOk); err != nil {
		return err
	}
	var open amqp.ConnectionOpen
	if err := h.expect(&open); err != nil {
		return err
	}
	if h.overLimit {
		return amqp.Errorf(amqp.NotAllowed, "the broker has %d connections (limits.max_connections)", h.server.config.Limits.MaxConnections)
	}
	if err := h.enter(user, open.VirtualHost); err != nil {
		return err
	}
	h.client.vhost = open.VirtualHost
	// A client that has been told so finds itself listed.
	h.conn.noteOpen()
	if err := h.write(&amqp.ConnectionOpenOk{}); err != nil {
		return err
	}
	return h.socket.SetWriteDeadline(time.Time{})
}

func (h *handshake) readProtocolHeader() error {
	for {
		got := h.socket.In.Pending()
		got = got[:min(len(got), len(amqp.ProtocolHeader))]
		if string(got) != amqp.ProtocolHeader[:len(got)] && string(got) != protocolHeader09[:len(got)] {
			if got[0] == tlsRecordStart {
				return errUnexpectedTLS
			}
			return errWrongProtocol
		}
		if len(got) == len(amqp.ProtocolHeader) {
			h.socket.In.Consume(len(got))
			return nil
		}
		if err := h.conn.fill(h.deadline); err != nil {
			return err
		}
	}
}

func (h *handshake) greeting() *amqp.ConnectionStart {
	var capabilities amqp.Table
	for _, name := range [...]string{
		"publisher_confirms", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"authentication_failure_close", "per_consumer_qos", "exchange_exchange_bindings",
		"consumer_priorities", "direct_reply_to", feed.Capability,
	} {
		capabilities = capabilities.With(name, amqp.Bool(true))
	}
	start := &amqp.ConnectionStart{
		VersionMinor: 9,
		ServerProperties: amqp.Table(nil).
			With("product", amqp.String("runnel")).
			With("version", amqp.String(h.server.version)).
			With("platform", amqp.String(runtime.GOOS+"/"+runtime.GOARCH)).
			With("capabilities", amqp.TableValue(capabilities)),
		Mechanisms: h.mechanisms(),
		Locales:    "en_US",
	}
	if h.server.offersBatches {
		start.ServerProperties = start.ServerProperties.With(batch.Property, amqp.Int32(batch.Version))
	}
	return start
}

func (c *client) learn(startOk *amqp.ConnectionStartOk) {
	properties := startOk.ClientProperties
	c.mechanism = startOk.Mechanism
	for name, value := range properties.All() {
		if with := c.properties.With(string(name), value); len(with) <= maxClientPropertiesBytes {
			c.properties = with
		}
	}
	c.properties = slices.Clone(c.properties)
	value, _ := properties.Lookup("capabilities")
	capabilities, _ := value.Table()
	has := func(name string) bool {
		value, _ := capabilities.Lookup(name)
		set, _ := value.Bool()
		return set
	}
	c.takesCancel, c.takesBlocked = has("consumer_cancel_notify"), has("connection.blocked")
	c.library = libraryOf(properties)
}

// tune takes the client's answer to our limits. Its 0, no limit of its own, means ours.
func (h *handshake) tune(offer *amqp.ConnectionTune, answer *amqp.ConnectionTuneOk) error {
	frameMax := cmp.Or(answer.FrameMax, offer.FrameMax)
	if frameMax < amqp.MinFrameMax || frameMax > offer.FrameMax {
		return amqp.Errorf(amqp.NotAllowed, "frame_max is %d; it must be from %d to %d", frameMax, amqp.MinFrameMax, offer.FrameMax)
	}
	if answer.ChannelMax > offer.ChannelMax {
		return amqp.Errorf(amqp.NotAllowed, "channel_max is %d; it must be at most %d", answer.ChannelMax, offer.ChannelMax)
	}
	h.client.frameMax, h.client.channelMax = int(frameMax), cmp.Or(answer.ChannelMax, offer.ChannelMax)
	h.client.heartbeat = time.Duration(answer.Heartbeat) * time.Second
	return nil
}

func (h *handshake) write(method amqp.Method) error {
	_, err := h.socket.Write(method.Append(nil, 0))
	return err
}

func (h *handshake) exchange(send, answer amqp.Method) error {
	if err := h.write(send); err != nil {
		return err
	}
	return h.expect(answer)
}

// expect decodes the next method into want. What it aliases lasts until the next read.
func (h *handshake) expect(want amqp.Method) error {
	for {
		frame, size, err := amqp.ParseFrame(h.socket.In.Pending(), handshakeFrameMax)
		if errors.Is(err, amqp.ErrIncomplete) {
			if err := h.conn.fill(h.deadline); err != nil {
				return err
			}
			continue
		}
		if err != nil {
			return err
		}
		h.socket.In.Consume(size)
		if frame.Type == amqp.FrameHeartbeat && frame.Channel == 0 {
			continue
		}
		if frame.Type != amqp.FrameMethod {
			return amqp.Errorf(amqp.UnexpectedFrame, "expected %s, got a frame of type %d", want.ID(), frame.Type)
		}
		h.method = frame.MethodID()
		if h.method == amqp.IDConnectionClose {
			return &clientClose{}
		}
		if h.method != want.ID() || frame.Channel != 0 {
			return amqp.Errorf(amqp.CommandInvalid, "expected %s on channel 0, got %s on channel %d", want.ID(), h.method, frame.Channel)
		}
		return want.Decode(frame.Payload)
	}
}

// refuse tells the client why it is refused. Writes may fail: it may have gone.
func (h *handshake) refuse(why error) {
	fault, isFault := asFault(why)
	_, byClient := errors.AsType[*clientClose](why)
	switch {
	case byClient:
		_ = h.write(&amqp.ConnectionCloseOk{})
	case isFault:
		if fault != errShutdown {
			h.conn.logger().Warn("refusing a connection", "reason", fault.Error())
		}
		_ = h.write(&amqp.ConnectionClose{Code: fault.Code, Text: fault.Error(), Cause: h.method})
		h.conn.linger(nil)
	case errors.Is(why, errWrongProtocol), errors.Is(why, errUnexpectedTLS):
		h.conn.logger().Warn("refusing a connection", "reason", why)
		_, _ = io.WriteString(h.socket, amqp.ProtocolHeader)
		_ = h.socket.SetReadDeadline(time.Now().Add(closeTimeout))
		wire.Drain(h.socket.Conn)
	case errors.Is(why, os.ErrDeadlineExceeded):
		h.conn.logger().Warn("refusing a connection", "reason", "the handshake took too long (limits.handshake_timeout)")
	default:
		// Port scans and health checks end here.
		h.conn.logger().Debug("connection lost during the handshake", "reason", why)
	}
}
