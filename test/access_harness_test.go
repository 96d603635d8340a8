package test

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

// tenant is a user with a virtual host of its own, in which guest may do everything.
type tenant struct {
	t                     *testing.T
	broker                *broker
	user, password, vhost string
}

// accessBroker is anyBroker with its management API, which for a peer is at
// RUNNEL_TEST_PEER_HTTP_ADDR.
func accessBroker(t *testing.T) *broker {
	t.Helper()
	b := anyBroker(t)
	if peerURL != "" {
		if b.httpAddr = os.Getenv("RUNNEL_TEST_PEER_HTTP_ADDR"); b.httpAddr == "" {
			t.Skip("set RUNNEL_TEST_PEER_HTTP_ADDR to the peer's management HOST:PORT")
		}
	}
	return b
}

// accessCall makes a management request as guest, and returns the status and the body.
func (b *broker) accessCall(t *testing.T, method, path string, fields table) (int, string) {
	t.Helper()
	var body []byte
	var err error
	if fields != nil {
		body, err = json.Marshal(fields)
		must(t, err)
	}
	request, err := http.NewRequest(method, "http://"+b.httpAddr+"/api/"+path, bytes.NewReader(body))
	must(t, err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := (&http.Client{Timeout: patience}).Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

// accessChange is accessCall for a request that must succeed.
func (b *broker) accessChange(t *testing.T, method, path string, fields table) {
	t.Helper()
	if status, body := b.accessCall(t, method, path, fields); status >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %d %s", method, path, status, body)
	}
}

func (b *broker) accessGrant(t *testing.T, user, vhost, configure, write, read string) {
	t.Helper()
	path := "permissions/" + url.PathEscape(vhost) + "/" + url.PathEscape(user)
	b.accessChange(t, "PUT", path, table{"configure": configure, "write": write, "read": read})
}

// accessLogin connects with a password.
func (b *broker) accessLogin(t *testing.T, user, password, vhost string) (*client, error) {
	t.Helper()
	login := &amqp091.PlainAuth{Username: user, Password: password}
	return b.accessOpen(t, dialSocket(t, b.amqpAddr), login, vhost)
}

func (b *broker) accessOpen(t *testing.T, socket net.Conn, login amqp091.Authentication, vhost string) (*client, error) {
	t.Helper()
	conn, err := amqp091.Open(socket, amqp091.Config{SASL: []amqp091.Authentication{login}, Vhost: vhost, Heartbeat: time.Minute, Locale: "en_US"})
	if err != nil {
		return nil, err
	}
	return (&client{t: t, broker: b, conn: conn, socket: socket}).newChannel(), nil
}

func (b *broker) newTenant(t *testing.T) *tenant {
	t.Helper()
	n := &tenant{t, b, uniqueName("user"), uniqueName("secret"), uniqueName("vhost")}
	b.accessChange(t, "PUT", "vhosts/"+n.vhost, table{})
	b.accessChange(t, "PUT", "users/"+n.user, table{"password": n.password, "tags": ""})
	b.accessGrant(t, "guest", n.vhost, ".*", ".*", ".*")
	n.grant(".*", ".*", ".*")
	if peerURL != "" {
		t.Cleanup(func() {
			b.accessCall(t, "DELETE", "vhosts/"+n.vhost, nil)
			b.accessCall(t, "DELETE", "users/"+n.user, nil)
		})
	}
	return n
}

func (n *tenant) grant(configure, write, read string) {
	n.t.Helper()
	n.broker.accessGrant(n.t, n.user, n.vhost, configure, write, read)
}

// connect returns a confirming client.
func (n *tenant) connect() *client {
	n.t.Helper()
	return n.connectAs(n.user, n.password)
}

func (n *tenant) connectAs(user, password string) *client {
	n.t.Helper()
	c, err := n.broker.accessLogin(n.t, user, password, n.vhost)
	must(n.t, err)
	must(n.t, c.Confirm(false))
	return c
}

// accessPublish returns the error that closed the channel, if the message was not confirmed.
func (c *client) accessPublish(exchange, key string, m message) error {
	c.t.Helper()
	side := c.newChannel()
	must(c.t, side.Confirm(false))
	confirm, err := side.PublishWithDeferredConfirm(exchange, key, false, false, m)
	must(c.t, err)
	if confirm.Wait() {
		return nil
	}
	return receive(c.t, "the broker's close", side.closing)
}

// accessRefusal returns the broker's answer to a login that must fail. Libraries hide its text.
func (b *broker) accessRefusal(t *testing.T, user, password string) string {
	t.Helper()
	c := b.dialRaw(t)
	c.greet()
	c.send(0, startOk("PLAIN", "\x00"+user+"\x00"+password))
	var refusal amqp.ConnectionClose
	c.expect(&refusal)
	expectEqual(t, "the reply code", refusal.Code, amqp.AccessRefused)
	return refusal.Text
}
