package amqp091

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/uplink"
)

// mechanisms offers EXTERNAL only to a client that could use it.
func (c *connection) mechanisms() string {
	if access.HasCertificate(c.tlsState()) {
		return "PLAIN AMQPLAIN EXTERNAL"
	}
	return "PLAIN AMQPLAIN"
}

// tlsState returns nil for a plain connection. One that a follower has passed on
// reports its client's state.
func (c *connection) tlsState() *tls.ConnectionState {
	if secured, ok := c.socket.(interface{ ConnectionState() tls.ConnectionState }); ok {
		if state := secured.ConnectionState(); state.HandshakeComplete || len(state.VerifiedChains) > 0 {
			return &state
		}
	}
	return nil
}

// authenticate returns the user that a login proves. Its errors never hold the password.
func (c *connection) authenticate(mechanism, response string, deadline time.Time) (access.User, error) {
	users, from := c.server.broker.Access(), peerIP(c.socket.RemoteAddr())
	if mechanism == "EXTERNAL" {
		return users.LoginByCertificate(c.tlsState(), from)
	}
	name, password, err := credentials(mechanism, response)
	if err != nil {
		return access.User{}, err
	}
	ctx, cancel := context.WithDeadline(c.server.lifetime, deadline)
	defer cancel()
	user, err := users.Login(ctx, name, password, from)
	if c.server.stopping() {
		return access.User{}, errShutdown
	}
	return user, err
}

// enter opens the session of a user that has logged in.
func (c *connection) enter(user access.User, vhost string) error {
	b := c.server.broker
	// A client may put off connection.open, while its user is replaced.
	if current, _ := b.Access().User(user.Name); current.Password != user.Password {
		return amqp.Errorf(amqp.AccessRefused, "user %.64q has changed since the login; log in again", user.Name)
	}
	session, err := b.Connect(user.Name, vhost, c)
	if err != nil {
		return err
	}
	c.session, c.publisher = session, session.NewPublisher(slices.Contains(user.Tags, access.TagImpersonator))
	property, _ := c.facts.clientProperties.Lookup(uplink.ClientProperty)
	if name, isUplink := property.Bytes(); isUplink {
		session.ServeUplink(string(name))
	}
	return nil
}

// AccessChanged ends the connection if it may not stay, or consumes what it may not read.
func (c *connection) AccessChanged(session *broker.Session) {
	err := session.Revoked()
	if err == nil && c.facts.open.Load() {
		err = c.checkConsumers(session)
	}
	if fault, ok := asFault(err); ok {
		c.server.logger.Info("closing a connection", "client", c.socket.RemoteAddr().String(), "reason", fault.Error())
		c.abort(fault)
		// A client that reads slowly must not keep its deliveries coming.
		time.AfterFunc(shutdownGrace, func() { c.wire.Close() })
	}
}

func (c *connection) checkConsumers(session *broker.Session) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.channels {
		for _, consumer := range ch.consumers {
			if fault := session.CheckRead(consumer.reads); fault != nil && consumer.reads != "" {
				return fault
			}
		}
	}
	return nil
}

// peerIP returns the invalid address, which is not loopback, for anything but TCP.
func peerIP(peer net.Addr) netip.Addr {
	if tcp, ok := peer.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

func credentials(mechanism, response string) (user, password string, err error) {
	switch mechanism {
	case "PLAIN":
		// The first part is the identity to act as, which clients leave empty.
		parts := strings.SplitN(response, "\x00", 3)
		if len(parts) != 3 {
			return "", "", amqp.Errorf(amqp.AccessRefused, "the PLAIN response must be a name and a password, each after a zero byte")
		}
		return parts[1], parts[2], nil
	case "AMQPLAIN":
		var fields [2]string
		for i, key := range [...]string{"LOGIN", "PASSWORD"} {
			value, _ := amqp.Table(response).Lookup(key)
			text, ok := value.Bytes()
			if !ok {
				return "", "", amqp.Errorf(amqp.AccessRefused, "the AMQPLAIN response has no string %s", key)
			}
			fields[i] = string(text)
		}
		return fields[0], fields[1], nil
	default:
		return "", "", amqp.Errorf(amqp.AccessRefused, "login mechanism %.64q is not supported; use PLAIN, AMQPLAIN or EXTERNAL", mechanism)
	}
}
