package wire

import (
	"net"
	"net/http"
)

// ServeHTTP gives one socket to a server, and does not block. It reports false,
// and closes the socket, if the server has been closed.
func ServeHTTP(server *http.Server, socket net.Conn) bool {
	l := &oneClient{socket: socket}
	_ = server.Serve(l) // it ends at the second Accept
	if !l.accepted {
		CloseNow(socket)
	}
	return l.accepted
}

type oneClient struct {
	socket   net.Conn
	accepted bool
}

func (l *oneClient) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.socket, nil
}

func (l *oneClient) Close() error   { return nil }
func (l *oneClient) Addr() net.Addr { return l.socket.LocalAddr() }

// IsForwarded reports whether a reverse proxy says that it asks for somebody else.
// Such a client is not on this machine, whatever its socket says.
func IsForwarded(header http.Header) bool {
	for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"} {
		if header.Get(name) != "" {
			return true
		}
	}
	return false
}
