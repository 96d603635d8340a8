package wire

import (
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"syscall"
)

// Conn is a client's socket. In belongs to the goroutine that reads, and Out to
// whoever writes.
type Conn struct {
	net.Conn
	In  Input
	Out Output
}

// NewConn takes a socket whose TLS handshake, if any, is done. One with no
// descriptor of its own is served through its Read and Write.
func NewConn(socket net.Conn, limits *Limits) *Conn {
	raw := descriptorOf(socket)
	c := &Conn{Conn: socket, In: Input{socket: socket, raw: raw, limits: limits}, Out: Output{socket: socket, raw: raw}}
	if tcp, ok := beneath(socket).(*net.TCPConn); ok {
		if descriptor := descriptorOf(tcp); descriptor != nil && peerIP(tcp).IsLoopback() {
			skipPacing(descriptor)
		}
		if bytes := limits.socketBufferBytes(); bytes > 0 {
			_, _ = tcp.SetReadBuffer(bytes), tcp.SetWriteBuffer(bytes) // the first read tells of a closed socket
			limitUnsent(descriptorOf(tcp), bytes/4)
			c.Out.copiesFiles = true
		}
	}
	return c
}

// descriptorOf returns nil if there is none.
func descriptorOf(socket net.Conn) syscall.RawConn {
	if withDescriptor, ok := socket.(syscall.Conn); ok {
		if raw, err := withDescriptor.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

// beneath returns what carries TLS, WebSocket, or the link of a follower that passes the client on.
func beneath(socket net.Conn) net.Conn {
	for {
		wrapper, ok := socket.(interface{ NetConn() net.Conn })
		if !ok {
			return socket
		}
		socket = wrapper.NetConn()
	}
}

// CloseNow closes a socket without the goodbye of TLS or WebSocket, so it never waits for the client.
func CloseNow(socket net.Conn) { beneath(socket).Close() }

// Drain ends our side, and discards input until the client's ends or the read deadline
// passes. Closing with unread input would reset the connection, and the client might
// lose the last that it was sent.
func Drain(socket net.Conn) {
	if half, ok := socket.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, socket)
}

// StopKeepAlive turns off TCP's probes of an idle connection.
func (c *Conn) StopKeepAlive() {
	if tcp, ok := beneath(c.Conn).(*net.TCPConn); ok {
		_ = tcp.SetKeepAlive(false) // the next read tells of a closed socket
	}
}

// PeerIP returns the invalid address, which is not loopback, for anything but TCP.
func (c *Conn) PeerIP() netip.Addr { return peerIP(c.Conn) }

func peerIP(socket net.Conn) netip.Addr {
	if tcp, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// TLS returns nil for a plain connection. One that a follower has passed on
// reports its client's state.
func (c *Conn) TLS() *tls.ConnectionState {
	if state := TLSState(c.Conn); state.HandshakeComplete || len(state.VerifiedChains) > 0 {
		return &state
	}
	return nil
}

// TLSState is zero for a plain socket.
func TLSState(socket net.Conn) tls.ConnectionState {
	if secured, ok := socket.(interface{ ConnectionState() tls.ConnectionState }); ok {
		return secured.ConnectionState()
	}
	return tls.ConnectionState{}
}

// HasHungUp reports whether the client is known to have closed its side, even with input unread.
func (c *Conn) HasHungUp() bool {
	descriptor := descriptorOf(beneath(c.Conn))
	return descriptor != nil && hasHungUp(descriptor)
}
