package direct

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

// maxFrameBytes is the most that is agreed to.
const maxFrameBytes = 128 << 10

// Options say how to log in.
type Options struct {
	User, Password string
	// External logs in with the client certificate instead.
	External bool
	VHost    string
	// Heartbeat is in whole seconds, and holds whatever the broker proposes. It is for the
	// caller to give up a silent socket.
	Heartbeat time.Duration
	// Properties are more client properties.
	Properties amqp.Table
	// Blocked, if set, is called by Next with the broker's reason for blocking publishers, and with nil when that ends.
	Blocked func(reason *string)
}

// Login finishes the handshake. Closing the socket ends the wait, and later the connection.
func (g *Greeting) Login(options Options) (*Conn, error) {
	c := &Conn{FrameMax: maxFrameBytes, socket: g.socket, in: g.in, blocked: options.Blocked, ended: make(chan struct{})}
	var start amqp.ConnectionStart
	err := g.Err()
	if err == nil {
		err = c.expect(&start)
	}
	if fault, _ := errors.AsType[*amqp091.Error](err); fault != nil && fault.Server {
		return nil, err
	} else if fault != nil {
		err = errors.New(fault.Reason)
	}
	if err != nil {
		return nil, fmt.Errorf("no AMQP greeting came (%w); check the port, amqp:// or amqps://, and any client certificate", err)
	}
	c.Properties = slices.Clone(start.ServerProperties)

	startOk := options.startOk()
	if !slices.Contains(strings.Fields(start.Mechanisms), startOk.Mechanism) {
		const reason = "the broker does not offer this way to log in; for EXTERNAL it must trust the client certificate's authority"
		return nil, &amqp091.Error{Code: amqp091.AccessRefused, Reason: reason}
	}
	var tune amqp.ConnectionTune
	if err := c.call(startOk.Append(nil, 0), &tune); err != nil {
		return nil, err
	}
	c.FrameMax = int(max(min(cmp.Or(tune.FrameMax, maxFrameBytes), maxFrameBytes), amqp.MinFrameMax))
	tuneOk := amqp.ConnectionTuneOk{ChannelMax: tune.ChannelMax, FrameMax: uint32(c.FrameMax), Heartbeat: uint16(options.Heartbeat / time.Second)}
	if err := c.call((&amqp.ConnectionOpen{VirtualHost: options.VHost}).Append(tuneOk.Append(nil, 0), 0), &amqp.ConnectionOpenOk{}); err != nil {
		return nil, err
	}
	if options.Heartbeat > 0 {
		go c.beat(options.Heartbeat / 2)
	}
	return c, nil
}

func (o *Options) startOk() *amqp.ConnectionStartOk {
	var capabilities amqp.Table
	for _, name := range [...]string{"connection.blocked", "consumer_cancel_notify", "authentication_failure_close"} {
		capabilities = capabilities.With(name, amqp.Bool(true))
	}
	properties := amqp.Table(nil).With("product", amqp.String("runnel")).With("capabilities", amqp.TableValue(capabilities))
	m := &amqp.ConnectionStartOk{ClientProperties: append(properties, o.Properties...), Mechanism: "EXTERNAL", Locale: "en_US"}
	if !o.External {
		m.Mechanism, m.Response = "PLAIN", "\x00"+o.User+"\x00"+o.Password
	}
	return m
}

func (c *Conn) call(frames []byte, reply amqp.Method) error {
	_ = c.Write(frames) // the read tells more, if the broker has said why
	return c.expect(reply)
}

func (c *Conn) expect(method amqp.Method) error {
	frame, err := c.Next()
	if err != nil {
		return err
	}
	return method.Decode(frame.Payload)
}
