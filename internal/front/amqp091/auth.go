package amqp091

import (
	"context"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/uplink"
)

// mechanisms offers EXTERNAL only to a client that could use it.
func (h *handshake) mechanisms() string {
	if access.HasCertificate(h.socket.TLS()) {
		return "PLAIN AMQPLAIN EXTERNAL"
	}
	return "PLAIN AMQPLAIN"
}

// authenticate returns the user that a login proves. Its errors never hold the password.
func (h *handshake) authenticate(mechanism, response string) (access.User, error) {
	users, from := h.server.broker.Access(), h.socket.PeerIP()
	if mechanism == "EXTERNAL" {
		return users.LoginByCertificate(h.socket.TLS(), from)
	}
	name, password, err := credentials(mechanism, response)
	if err != nil {
		return access.User{}, err
	}
	ctx, cancel := context.WithDeadline(h.server.lifetime, h.deadline)
	defer cancel()
	user, err := users.Login(ctx, name, password, from)
	if h.server.stopping() {
		return access.User{}, errShutdown
	}
	return user, err
}

// enter opens the session of a user that has logged in.
func (h *handshake) enter(user access.User, vhost string) error {
	b := h.server.broker
	// A client may put off connection.open, while its user is replaced.
	if current, _ := b.Access().User(user.Name); current.Password != user.Password {
		return amqp.Errorf(amqp.AccessRefused, "user %.64q has changed since the login; log in again", user.Name)
	}
	session, err := b.Connect(user.Name, vhost, h.conn)
	if errs.Is(err, errs.Exhausted) {
		return amqp.Errorf(amqp.NotAllowed, "%s", err)
	}
	if err != nil {
		return err
	}
	h.session, h.client.mayImpersonate = session, slices.Contains(user.Tags, access.TagImpersonator)
	property, _ := h.client.properties.Lookup(uplink.ClientProperty)
	name, isUplink := property.Bytes()
	if isUplink {
		session.ServeUplink(string(name))
	}
	if (isUplink || h.client.batches) && h.client.heartbeat > 0 {
		h.socket.StopKeepAlive() // its link may be metered, and its heartbeats do that job
	}
	return nil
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
