package harness

import (
	"context"
	"encoding/json"
	"net"
	"testing"

	"github.com/coder/websocket"

	"runnel/test/support/testenv"
)

// WithWebSocket is the setting that opens the plain port.
const WithWebSocket = "RUNNEL_WEBSOCKET_ADDR=127.0.0.1:0"

// WebSocketURLs returns those of the plain port and of the one for TLS.
func (b *Broker) WebSocketURLs() (plain, secure string) {
	b.T.Helper()
	var ready struct{ WS, WSS string }
	must(b.T, json.Unmarshal([]byte(b.AwaitLine(b.T, `"msg":"ready"`)), &ready))
	return "ws://" + ready.WS, "wss://" + ready.WSS
}

// DialWebSocket returns a socket on which each write is one frame.
func DialWebSocket(t testing.TB, url string, options *websocket.DialOptions) net.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	frames, _, err := websocket.Dial(ctx, url, options) //nolint:bodyclose // the library owns it
	must(t, err)
	t.Cleanup(func() { _ = frames.CloseNow() })
	return websocket.NetConn(context.Background(), frames, websocket.MessageBinary)
}
