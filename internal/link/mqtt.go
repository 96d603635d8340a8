package link

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"runnel/internal/config"
	"runnel/internal/link/mqttlink"
	"runnel/internal/mqtt/packet"
)

// mqttConn is a connection that has logged in over MQTT.
type mqttConn struct {
	*connection
	client *mqttlink.Conn
}

// mqttDialer is what a link knows of its MQTT brokers from one connection to the next.
type mqttDialer struct {
	*runner
	clientID string
	versions mqttlink.Versions
}

// newClientID has a random part, since boxes may have one name. Two clients with one ID would keep ending each other's connections.
func (r *runner) newClientID() string {
	return r.broker.Site() + "-" + r.config.Name + "-" + strings.ToLower(rand.Text()[:8])
}

// dial calls greeted, unless it is nil, after each CONNECT: with nil unless that was accepted.
func (d *mqttDialer) dial(ctx context.Context, target config.Target, greeted func(*mqttlink.Conn)) (conn *mqttConn, err error) {
	login := func(version packet.Version) (*mqttlink.Conn, error) {
		conn = new(mqttConn)
		var err error
		conn.connection, err = d.connect(ctx, target, func(c *connection) (err error) {
			conn.client, err = mqttlink.Login(c, mqttlink.Options{
				Version: version, ClientID: d.clientID, User: target.User, Password: c.password, Heartbeat: d.timing.heartbeat, Persistent: d.config.Pulls(),
			})
			if greeted != nil {
				greeted(conn.client)
			}
			return err
		})
		if err != nil && conn.client != nil {
			conn.client.Close() // the time was up just then
		}
		return conn.client, err
	}
	switch d.config.MQTTVersion {
	case config.MQTT5:
		_, err = login(packet.V5)
	case config.MQTT311:
		_, err = login(packet.V311)
	default:
		_, err = d.versions.Dial(target.Addr, login)
	}
	if err != nil {
		return nil, markRefusedLogin(err)
	}
	d.report.setProtocol("mqtt")
	return conn, nil
}

func markRefusedLogin(err error) error {
	if refused, ok := errors.AsType[*mqttlink.Refusal](err); ok && refused.Lasting() || isTLSRefusal(err) {
		return refusedLogin{err}
	}
	return err
}

// explain puts the end of the connection in the terms of links.
func (c *mqttConn) explain(err error) error {
	goodbye, saidWhy := errors.AsType[*mqttlink.Goodbye](err)
	switch {
	case saidWhy && goodbye.OverMessage:
		return &closedOver{reason: goodbye.Why, lasting: goodbye.Lasting}
	case saidWhy, errors.Is(err, mqttlink.ErrMalformed):
		return blameless{err}
	case c.socket.abortCause() != nil:
		return c.socket.abortCause()
	}
	return err
}

// blameless is [errGoingAway] in other words.
type blameless struct{ error }

func (blameless) Is(target error) bool { return target == errGoingAway }

func (c *mqttConn) close() {
	defer time.AfterFunc(c.timing.stopGrace/2, func() { c.socket.abort(nil) }).Stop()
	c.client.Close()
}
