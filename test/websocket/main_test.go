// Package websocket tests the built binary's WebSocket ports. The tests from a real
// page are in test/admin, with the browser.
package websocket

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

var must, eventually = testenv.Must, testenv.Eventually

func TestMain(m *testing.M) { harness.Main(m) }

var guest = &amqp091.PlainAuth{Username: "guest", Password: "guest"}

func start(t *testing.T, settings ...string) (b *harness.Broker, url string) {
	t.Helper()
	t.Parallel()
	b = harness.StartBroker(t, append(settings, harness.WithWebSocket)...)
	url, _ = b.WebSocketURLs()
	return b, url
}

func dial(t *testing.T, url string, subprotocols ...string) net.Conn {
	t.Helper()
	return harness.DialWebSocket(t, url, &websocket.DialOptions{Subprotocols: subprotocols})
}

func logIn(t *testing.T, b *harness.Broker, socket net.Conn) *harness.Client {
	t.Helper()
	c, err := b.LogInOver(t, socket, guest, "/")
	must(t, err)
	must(t, c.Confirm(false))
	return c
}

// upgraded is a client that writes its own frames.
type upgraded struct {
	net.Conn
	in     *bufio.Reader
	status int
	header http.Header
	body   string
}

func upgrade(t *testing.T, url, path string, headers ...string) *upgraded {
	t.Helper()
	host := strings.TrimPrefix(url, "ws://")
	u := &upgraded{Conn: harness.DialSocket(t, host)}
	lines := append([]string{
		"GET " + path + " HTTP/1.1", "Host: " + host, "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
	}, headers...)
	_, err := io.WriteString(u.Conn, strings.Join(lines, "\r\n")+"\r\n\r\n")
	must(t, err)
	u.in = bufio.NewReader(u.Conn)
	response, err := http.ReadResponse(u.in, nil)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	u.status, u.header, u.body = response.StatusCode, response.Header, string(body)
	return u
}

// The first bytes of frames.
const (
	wholeText, wholeBinary                      = 0x81, 0x82
	firstFragment, middleFragment, lastFragment = 0x02, 0x00, 0x80
	closeFrame, ping, pong                      = 0x88, 0x89, 0x8a
)

// frame takes up to 125 bytes. Its mask is zero, which changes nothing.
func frame(first byte, payload string) string {
	return string([]byte{first, 0x80 | byte(len(payload)), 0, 0, 0, 0}) + payload
}

func (u *upgraded) send(t *testing.T, frames ...string) {
	t.Helper()
	_, err := io.WriteString(u.Conn, strings.Join(frames, ""))
	must(t, err)
}

// expect reads a frame of up to 65,535 bytes.
func (u *upgraded) expect(t *testing.T, first byte, part string) {
	t.Helper()
	read := func(n int) []byte {
		data := make([]byte, n)
		_, err := io.ReadFull(u.in, data)
		must(t, err)
		return data
	}
	header := read(2)
	size := int(header[1])
	if size == 126 {
		long := read(2)
		size = int(long[0])<<8 | int(long[1])
	}
	if payload := string(read(size)); header[0] != first || !strings.Contains(payload, part) {
		t.Fatalf("got frame %#x with %q, want %#x with %q", header[0], payload, first, part)
	}
}

// byteByByte sends one byte in each frame.
type byteByByte struct{ net.Conn }

func (c byteByByte) Write(data []byte) (int, error) {
	for i := range data {
		if _, err := c.Conn.Write(data[i : i+1]); err != nil {
			return i, err
		}
	}
	return len(data), nil
}
