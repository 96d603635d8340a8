package websocket

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
	"runnel/internal/front/wire"
	"runnel/test/support/vfstest"
)

var must = vfstest.Must

// taker is a protocol's server that hands on its sockets.
type taker struct {
	wire.Server
	taken chan net.Conn
}

func (s taker) Take(socket net.Conn) { s.taken <- socket }

func TestAPongThatCannotBeWrittenForLongHoldsUpNoInputAndClosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, socket := net.Pipe()
		defer client.Close()
		protocol := taker{taken: make(chan net.Conn, 1)}
		s := New(Options{Config: config.Default(), Logger: slog.New(slog.DiscardHandler), AMQP: protocol})
		s.http.ConnState = nil
		wire.ServeHTTP(&s.http, socket)
		_, err := io.WriteString(client, "GET / HTTP/1.1\r\nHost: box\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
		must(t, err)
		in := bufio.NewReader(client)
		response, err := http.ReadResponse(in, nil)
		must(t, err)
		defer response.Body.Close()
		upgraded := (<-protocol.taken).(*conn)

		// The client sends a ping and a message, and then reads nothing for a minute.
		go func() {
			_, _ = client.Write([]byte("\x89\x82\x00\x00\x00\x00hi" + "\x82\x82\x00\x00\x00\x00in"))
		}()
		input := make([]byte, 2)
		_, err = io.ReadFull(upgraded, input)
		must(t, err)
		time.Sleep(time.Minute)
		go func() { _, _ = upgraded.Write([]byte("out")) }()
		const want = "\x8a\x02hi" + "\x82\x03out"
		output := make([]byte, len(want))
		_, err = io.ReadFull(in, output)
		if err != nil || string(input) != "in" || string(output) != want {
			t.Fatalf("read %q and wrote %q, %v", input, output, err)
		}
	})
}
