package wire

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
)

// Server serves the clients of one protocol.
type Server interface {
	// Take serves a client whose TLS handshake, if any, is done. It must not block.
	Take(socket net.Conn)
	// Shutdown disconnects all clients, and returns when they are gone.
	Shutdown()

	// Connections describes the clients that have logged in, and Totals counts them.
	Connections() []ConnectionInfo
	Totals() Totals
	// CloseConnection starts to close the connection of that name, and reports whether
	// there is one. The reason may be empty.
	CloseConnection(name, reason string) (found bool)
}

// Port is one way in.
type Port struct {
	// Name is for the log and for socket activation, APIName for the HTTP API, and Title for errors.
	Name, APIName, Title string
	// Protocol names the server that takes its clients.
	Protocol string
	// Addr is empty if the port is off. Setting is how the user changes it.
	Addr, Setting string
	TLS           bool
	// PlainRefusal, if set, is the answer to a client that starts with those bytes and not with TLS.
	PlainRefusal func(start string) []byte

	// Listeners is set by Listen.
	Listeners []net.Listener
}

// Ports is the list of all ways in.
type Ports []*Port

// Listen binds every port or none. Sockets inherited under a port's name replace its address.
func (ports Ports) Listen(inherited func(name string) []net.Listener) error {
	for i, p := range ports {
		p.Listeners = slices.Clone(inherited(p.Name))
		if len(p.Listeners) > 0 || p.Addr == "" {
			continue
		}
		listener, err := net.Listen("tcp", p.Addr)
		if err != nil {
			ports.Close()
			for _, earlier := range ports[:i] {
				if earlier.Addr == p.Addr {
					return fmt.Errorf("%s and %s cannot both listen on %s; choose another port with %s HOST:PORT", earlier.Title, p.Title, p.Addr, p.Setting)
				}
			}
			return ExplainListen(p.Title, p.Addr, p.Setting, err)
		}
		p.Listeners = []net.Listener{listener}
	}
	return nil
}

// NeedTLS reports whether a port for TLS is on.
func (ports Ports) NeedTLS() bool {
	return slices.ContainsFunc(ports, func(p *Port) bool { return p.TLS && (p.Addr != "" || len(p.Listeners) > 0) })
}

// Close stops listening. Clients stay connected.
func (ports Ports) Close() {
	for _, p := range ports {
		for _, listener := range p.Listeners {
			listener.Close()
		}
	}
}

// ExplainListen says why listening has failed, and how to choose another address.
func ExplainListen(title, addr, setting string, err error) error {
	_, isUnknownHost := errors.AsType[*net.DNSError](err)
	var why string
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		why = "the port is already in use; stop the program that has it, or choose another"
	case errors.Is(err, syscall.EACCES):
		why = "permission denied; grant CAP_NET_BIND_SERVICE, or choose a port from 1024 up"
	case errors.Is(err, syscall.EADDRNOTAVAIL), isUnknownHost:
		why = "this machine has no such address; leave the host out to listen on all, or choose another"
	default:
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err)
		}
		why = err.Error() + "; choose another address"
	}
	return fmt.Errorf("cannot listen for %s on %s: %s with %s HOST:PORT", title, addr, why, setting)
}
