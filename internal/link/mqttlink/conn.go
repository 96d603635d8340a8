// Package mqttlink is the MQTT client of a link: 3.1.1 and 5, at QoS 1, on a socket that its caller has opened.
//
// [Login] makes a [Conn], which then serves one [Publisher] or one [Subscriber]. Nothing here times out
// or tries again: the caller closes the socket to end any call, and knows what to send again.
package mqttlink

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"runnel/internal/mqtt/packet"
)

const (
	// maxAnswerBytes bounds every packet but a message.
	maxAnswerBytes = 128 << 10
	// receiveMaximum is how many messages the far side may send ahead of their acknowledgements.
	receiveMaximum = 1024
	// olderWindow is what is sent ahead in version 3.1.1, where the far side cannot say what it takes.
	olderWindow = 100
)

// Options are what a client says of itself.
type Options struct {
	Version                  packet.Version
	ClientID, User, Password string
	// Heartbeat is the time between two pings, unless the far side asks for less.
	Heartbeat time.Duration
	// Persistent asks for a session that lasts as long as the far side allows.
	Persistent bool
}

// Conn is a connection that has logged in.
type Conn struct {
	Version packet.Version
	// SessionPresent says that the far side still had the session, and Lasts that it will keep it.
	SessionPresent, Lasts bool
	// Window is how many messages may be unacknowledged.
	Window int

	maxPacketBytes int
	retains        bool

	socket  net.Conn
	input   *bufio.Reader
	scratch []byte
	writeMu sync.Mutex
	closing sync.Once
	closed  chan struct{}
}

// Login sends CONNECT and reads the answer. Its error may be a [*Refusal] or a [*VersionError].
// The caller must close the connection or, after an error, the socket.
func Login(socket net.Conn, o Options) (*Conn, error) {
	c := &Conn{Version: o.Version, socket: socket, input: bufio.NewReader(socket), closed: make(chan struct{})}
	// The far side waits only half as long again as this, and a ping may be late.
	keepAlive := uint16(min(max(math.Ceil(2*o.Heartbeat.Seconds()), 1), math.MaxUint16))
	connect := packet.Connect{Version: o.Version, CleanStart: !o.Persistent, KeepAlive: keepAlive, ClientID: o.ClientID, Username: o.User, Password: o.Password}
	if o.Persistent {
		// With a Maximum Packet Size, the far side would drop what is larger without a word.
		connect.Properties = connect.Properties.WithNumber(packet.SessionExpiry, math.MaxUint32).WithNumber(packet.ReceiveMaximum, receiveMaximum)
	}
	if err := c.write(connect.Append(nil)); err != nil {
		return nil, err
	}
	answer, err := c.readConnack()
	if err != nil {
		return nil, err
	}
	limits := answer.Properties
	if limits.Number(packet.MaximumQoS, 1) == 0 {
		return nil, &Refusal{packet.QoSUnsupported, "the far side takes only QoS 0, which promises nothing"}
	}
	c.SessionPresent, c.Lasts = answer.SessionPresent, o.Persistent && limits.Number(packet.SessionExpiry, 1) > 0
	c.Window, c.retains = olderWindow, limits.Number(packet.RetainAvailable, 1) == 1
	if c.Version == packet.V5 {
		c.Window = int(limits.Number(packet.ReceiveMaximum, math.MaxUint16))
	}
	c.maxPacketBytes = int(min(limits.Number(packet.MaximumPacketSize, math.MaxUint32), packet.MaxBytes))
	interval := o.Heartbeat
	if seconds := limits.Number(packet.ServerKeepAlive, uint32(keepAlive)); seconds > 0 {
		interval = min(interval, time.Duration(seconds)*time.Second/2)
	}
	go c.ping(interval)
	return c, nil
}

func (c *Conn) readConnack() (answer packet.Connack, err error) {
	const advice = "check the port, mqtt:// or mqtts://, the login and any client certificate"
	first, err := c.input.Peek(1)
	switch {
	case isHangUp(err):
		return answer, &VersionError{cause: errors.New("the far side hung up on CONNECT; " + advice)}
	case err != nil:
		return answer, err
	case packet.Type(first[0]>>4) != packet.TypeConnack:
		return answer, errors.New("what came is no MQTT greeting; " + advice)
	}
	p, err := c.nextAnswer()
	if err != nil {
		return answer, err
	}
	if err := answer.Decode(p, c.Version); err != nil {
		return answer, malformed(err)
	}
	if !answer.Reason.Failed() {
		return answer, nil
	}
	refusal := &Refusal{answer.Reason, "the far side refuses the connection: " + explain(answer.Reason, answer.Properties)}
	// A code of an earlier version may only mean that the far side has misread the packet.
	if certain := answer.Reason == packet.UnsupportedVersion; certain || c.Version == packet.V5 && !packet.Reason(p.Body[1]).Failed() {
		return answer, &VersionError{certain, refusal}
	}
	return answer, refusal
}

// ping ends with the connection. A broker says nothing unasked, so it also pings while messages flow.
func (c *Conn) ping(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = c.write(packet.AppendPingreq(nil)) // the reader tells of a failure
		case <-c.closed:
			return
		}
	}
}

func (c *Conn) write(parts ...[]byte) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for _, part := range parts {
		if len(part) == 0 {
			continue
		}
		if _, err := c.socket.Write(part); err != nil {
			return lost(err)
		}
	}
	return nil
}

// peek returns the type and the whole size of the next packet.
func (c *Conn) peek() (packet.Type, int, error) {
	for length := 2; ; length++ {
		head, err := c.input.Peek(length)
		if err != nil {
			return 0, 0, lost(err)
		}
		p, size, err := packet.Parse(head, packet.MaxBytes)
		switch {
		case size > 0:
			return p.Type, size, nil
		case !errors.Is(err, packet.ErrIncomplete):
			return 0, 0, malformed(err)
		}
	}
}

// read reads a packet into memory of just its size.
func (c *Conn) read(into []byte) (packet.Packet, error) {
	if _, err := io.ReadFull(c.input, into); err != nil {
		return packet.Packet{}, lost(err)
	}
	p, _, err := packet.Parse(into, len(into))
	return p, err
}

// nextAnswer returns a packet that is no message, borrowed until the next call. DISCONNECT comes as a [*Goodbye].
func (c *Conn) nextAnswer() (packet.Packet, error) {
	kind, size, err := c.peek()
	switch {
	case err != nil:
		return packet.Packet{}, err
	case kind == packet.TypePublish:
		return packet.Packet{}, unasked(kind)
	case size > maxAnswerBytes:
		return packet.Packet{}, malformed(fmt.Errorf("%s has %d bytes; the limit is %d", kind, size, maxAnswerBytes))
	case size > cap(c.scratch):
		c.scratch = make([]byte, size)
	}
	p, err := c.read(c.scratch[:size])
	if err != nil || kind != packet.TypeDisconnect {
		return p, err
	}
	var last packet.Disconnect
	if err := last.Decode(p, c.Version); err != nil {
		return p, malformed(err)
	}
	return p, goodbyeOf(&last)
}

// Close says goodbye, unless that would have to wait for a write, and closes the socket.
func (c *Conn) Close() {
	c.closing.Do(func() {
		close(c.closed)
		if c.writeMu.TryLock() {
			_, _ = c.socket.Write(new(packet.Disconnect).Append(nil, c.Version)) // it is only polite
			defer c.writeMu.Unlock()
		}
		c.socket.Close()
	})
}
