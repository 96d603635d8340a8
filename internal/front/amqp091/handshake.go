package amqp091

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"time"

	"runnel/amqp"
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

// handshake takes a new connection as far as connection.open-ok. It writes to
// the socket itself, since the writer has not started.
func (c *connection) handshake() error {
	timeout := c.server.config.Limits.HandshakeTimeout
	if c.overLimit {
		timeout = min(timeout, closeTimeout)
	}
	deadline := time.Now().Add(timeout)
	if err := c.socket.SetWriteDeadline(deadline.Add(closeTimeout)); err != nil {
		return err
	}
	if err := c.readProtocolHeader(deadline); err != nil {
		return err
	}
	var startOk amqp.ConnectionStartOk
	if err := c.exchange(c.greeting(), &startOk, deadline); err != nil {
		return err
	}
	c.noteCapabilities(startOk.ClientProperties)
	c.facts.noteClient(&startOk)
	user, err := c.authenticate(startOk.Mechanism, startOk.Response, deadline)
	if err != nil {
		return err
	}
	c.user = user.Name

	offer := &amqp.ConnectionTune{
		ChannelMax: uint16(c.server.config.Limits.MaxChannels),
		FrameMax:   uint32(c.server.config.AMQP.FrameMax),
		Heartbeat:  uint16(c.server.config.AMQP.Heartbeat / time.Second),
	}
	var tuneOk amqp.ConnectionTuneOk
	if err := c.exchange(offer, &tuneOk, deadline); err != nil {
		return err
	}
	if err := c.tune(offer, &tuneOk); err != nil {
		return err
	}
	var open amqp.ConnectionOpen
	if err := c.expect(&open, deadline); err != nil {
		return err
	}
	if c.overLimit {
		return amqp.Errorf(amqp.NotAllowed, "the broker has %d connections (limits.max_connections)", c.server.config.Limits.MaxConnections)
	}
	if err := c.enter(user, open.VirtualHost); err != nil {
		return err
	}
	c.facts.vhost = open.VirtualHost
	c.channels = make(map[uint16]*channel)
	// A client that has been told so finds itself listed.
	c.noteOpen()
	if err := c.write(&amqp.ConnectionOpenOk{}); err != nil {
		return err
	}
	return c.socket.SetWriteDeadline(time.Time{})
}

func (c *connection) readProtocolHeader(deadline time.Time) error {
	for {
		got := c.in.pending()
		got = got[:min(len(got), len(amqp.ProtocolHeader))]
		if string(got) != amqp.ProtocolHeader[:len(got)] && string(got) != protocolHeader09[:len(got)] {
			if got[0] == tlsRecordStart {
				return errUnexpectedTLS
			}
			return errWrongProtocol
		}
		if len(got) == len(amqp.ProtocolHeader) {
			c.in.consume(len(got))
			return nil
		}
		if err := c.fill(deadline); err != nil {
			return err
		}
	}
}

func (c *connection) greeting() *amqp.ConnectionStart {
	var capabilities amqp.Table
	for _, name := range [...]string{
		"publisher_confirms", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"authentication_failure_close", "per_consumer_qos", "exchange_exchange_bindings",
		"consumer_priorities", "direct_reply_to",
	} {
		capabilities = capabilities.With(name, amqp.Bool(true))
	}
	return &amqp.ConnectionStart{
		VersionMinor: 9,
		ServerProperties: amqp.Table(nil).
			With("product", amqp.String("runnel")).
			With("version", amqp.String(c.server.version)).
			With("platform", amqp.String(runtime.GOOS+"/"+runtime.GOARCH)).
			With("capabilities", amqp.TableValue(capabilities)),
		Mechanisms: c.mechanisms(),
		Locales:    "en_US",
	}
}

func (c *connection) noteCapabilities(properties amqp.Table) {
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
func (c *connection) tune(offer *amqp.ConnectionTune, answer *amqp.ConnectionTuneOk) error {
	frameMax := cmp.Or(answer.FrameMax, offer.FrameMax)
	if frameMax < amqp.MinFrameMax || frameMax > offer.FrameMax {
		return amqp.Errorf(amqp.NotAllowed, "frame_max is %d; it must be from %d to %d", frameMax, amqp.MinFrameMax, offer.FrameMax)
	}
	if answer.ChannelMax > offer.ChannelMax {
		return amqp.Errorf(amqp.NotAllowed, "channel_max is %d; it must be at most %d", answer.ChannelMax, offer.ChannelMax)
	}
	c.frameMax, c.channelMax = int(frameMax), cmp.Or(answer.ChannelMax, offer.ChannelMax)
	c.heartbeat = time.Duration(answer.Heartbeat) * time.Second
	return nil
}

func (c *connection) write(method amqp.Method) error {
	_, err := c.socket.Write(method.Append(nil, 0))
	return err
}

func (c *connection) exchange(send, answer amqp.Method, deadline time.Time) error {
	if err := c.write(send); err != nil {
		return err
	}
	return c.expect(answer, deadline)
}

// expect decodes the next method into want. What it aliases lasts until the next read.
func (c *connection) expect(want amqp.Method, deadline time.Time) error {
	for {
		frame, size, err := amqp.ParseFrame(c.in.pending(), handshakeFrameMax)
		if errors.Is(err, amqp.ErrIncomplete) {
			if err := c.fill(deadline); err != nil {
				return err
			}
			continue
		}
		if err != nil {
			return err
		}
		c.in.consume(size)
		if frame.Type == amqp.FrameHeartbeat && frame.Channel == 0 {
			continue
		}
		if frame.Type != amqp.FrameMethod {
			return amqp.Errorf(amqp.UnexpectedFrame, "expected %s, got a frame of type %d", want.ID(), frame.Type)
		}
		c.method = frame.MethodID()
		if c.method == amqp.IDConnectionClose {
			return &clientClose{}
		}
		if c.method != want.ID() || frame.Channel != 0 {
			return amqp.Errorf(amqp.CommandInvalid, "expected %s on channel 0, got %s on channel %d", want.ID(), c.method, frame.Channel)
		}
		return want.Decode(frame.Payload)
	}
}

// endHandshake tells the client why it is refused. Writes may fail: it may have gone.
func (c *connection) endHandshake(why error) {
	fault, isFault := asFault(why)
	_, byClient := errors.AsType[*clientClose](why)
	switch {
	case byClient:
		_ = c.write(&amqp.ConnectionCloseOk{})
	case isFault:
		if fault != errShutdown {
			c.logger().Warn("refusing a connection", "reason", fault.Error())
		}
		_ = c.write(&amqp.ConnectionClose{Code: fault.Code, Text: fault.Error(), Cause: c.method})
		c.linger()
	case errors.Is(why, errWrongProtocol), errors.Is(why, errUnexpectedTLS):
		c.logger().Warn("refusing a connection", "reason", why)
		_, _ = io.WriteString(c.socket, amqp.ProtocolHeader)
		_ = c.socket.SetReadDeadline(time.Now().Add(closeTimeout))
		c.drain()
	case errors.Is(why, os.ErrDeadlineExceeded):
		c.logger().Warn("refusing a connection", "reason", "the handshake took too long (limits.handshake_timeout)")
	default:
		// Port scans and health checks end here.
		c.logger().Debug("connection lost during the handshake", "reason", why)
	}
}
