package harness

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
	"runnel/test/support/testenv"
)

// Tenant is a user with a virtual host of its own, in which guest may do everything.
type Tenant struct {
	T                     *testing.T
	Broker                *Broker
	User, Password, Vhost string
}

// AnyBrokerWithAPI is AnyBroker with its management API, which for a peer is at
// RUNNEL_TEST_PEER_HTTP_ADDR.
func AnyBrokerWithAPI(t *testing.T) *Broker {
	t.Helper()
	b := AnyBroker(t)
	if PeerURL != "" {
		b.HTTPAddr = os.Getenv("RUNNEL_TEST_PEER_HTTP_ADDR")
		if b.HTTPAddr == "" {
			t.Skip("set RUNNEL_TEST_PEER_HTTP_ADDR to the peer's management HOST:PORT")
		}
	}
	return b
}

// CallAPI makes a management request as guest, and returns the status and the body.
func (b *Broker) CallAPI(t *testing.T, method, path string, fields Table) (int, string) {
	t.Helper()
	var body []byte
	var err error
	if fields != nil {
		body, err = json.Marshal(fields)
		must(t, err)
	}
	request, err := http.NewRequest(method, "http://"+b.HTTPAddr+"/api/"+path, bytes.NewReader(body))
	must(t, err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := (&http.Client{Timeout: testenv.Patience}).Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

// MustCallAPI is CallAPI for a request that must succeed.
func (b *Broker) MustCallAPI(t *testing.T, method, path string, fields Table) {
	t.Helper()
	if status, body := b.CallAPI(t, method, path, fields); status >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %d %s", method, path, status, body)
	}
}

func (b *Broker) Grant(t *testing.T, user, vhost, configure, write, read string) {
	t.Helper()
	path := "permissions/" + url.PathEscape(vhost) + "/" + url.PathEscape(user)
	b.MustCallAPI(t, "PUT", path, Table{"configure": configure, "write": write, "read": read})
}

// LogIn connects with a password.
func (b *Broker) LogIn(t *testing.T, user, password, vhost string) (*Client, error) {
	t.Helper()
	login := &amqp091.PlainAuth{Username: user, Password: password}
	return b.LogInOver(t, DialSocket(t, b.AMQPAddr), login, vhost)
}

func (b *Broker) LogInOver(t *testing.T, socket net.Conn, login amqp091.Authentication, vhost string) (*Client, error) {
	t.Helper()
	conn, err := amqp091.Open(socket, amqp091.Config{SASL: []amqp091.Authentication{login}, Vhost: vhost, Heartbeat: time.Minute, Locale: "en_US"})
	if err != nil {
		return nil, err
	}
	return (&Client{T: t, Broker: b, Conn: conn, Socket: socket}).NewChannel(), nil
}

func (b *Broker) NewTenant(t *testing.T) *Tenant {
	t.Helper()
	n := &Tenant{t, b, UniqueName("user"), UniqueName("secret"), UniqueName("vhost")}
	b.MustCallAPI(t, "PUT", "vhosts/"+n.Vhost, Table{})
	b.MustCallAPI(t, "PUT", "users/"+n.User, Table{"password": n.Password, "tags": ""})
	b.Grant(t, "guest", n.Vhost, ".*", ".*", ".*")
	n.Grant(".*", ".*", ".*")
	if PeerURL != "" {
		t.Cleanup(func() {
			b.CallAPI(t, "DELETE", "vhosts/"+n.Vhost, nil)
			b.CallAPI(t, "DELETE", "users/"+n.User, nil)
		})
	}
	return n
}

func (n *Tenant) Grant(configure, write, read string) {
	n.T.Helper()
	n.Broker.Grant(n.T, n.User, n.Vhost, configure, write, read)
}

// Connect returns a confirming client.
func (n *Tenant) Connect() *Client {
	n.T.Helper()
	return n.ConnectAs(n.User, n.Password)
}

func (n *Tenant) ConnectAs(user, password string) *Client {
	n.T.Helper()
	c, err := n.Broker.LogIn(n.T, user, password, n.Vhost)
	must(n.T, err)
	must(n.T, c.Confirm(false))
	return c
}

// TryPublish returns the error that closed the channel, if the message was not confirmed.
func (c *Client) TryPublish(exchange, key string, m Message) error {
	c.T.Helper()
	side := c.NewChannel()
	must(c.T, side.Confirm(false))
	confirm, err := side.PublishWithDeferredConfirm(exchange, key, false, false, m)
	must(c.T, err)
	if confirm.Wait() {
		return nil
	}
	return testenv.Receive(c.T, "the broker's close", side.Closing)
}

// LoginRefusal returns the broker's answer to a login that must fail. Libraries hide its text.
func (b *Broker) LoginRefusal(t *testing.T, user, password string) string {
	t.Helper()
	c := b.DialRaw(t)
	c.Greet()
	c.Send(0, StartOk("PLAIN", "\x00"+user+"\x00"+password))
	var refusal amqp.ConnectionClose
	c.Expect(&refusal)
	ExpectEqual(t, "the reply code", refusal.Code, amqp.AccessRefused)
	return refusal.Text
}
