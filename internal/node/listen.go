package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"runnel/internal/api"
	"runnel/internal/front/wire"
)

// acceptClients serves the ports until they are closed. It returns the first failure.
func (n *node) acceptClients() <-chan error {
	failed := make(chan error, 1)
	for _, p := range n.ports {
		if p.Protocol == protocolHTTP {
			continue
		}
		for _, listener := range p.Listeners {
			go func() {
				err := wire.Accept(listener, n.logger, func(socket net.Conn) { n.take(p.Protocol, socket) })
				select {
				case failed <- fmt.Errorf("cannot accept connections on %s: %w", listener.Addr(), err):
				default:
				}
			}()
		}
	}
	return failed
}

// take hands a client, past any TLS handshake, to whoever serves now. It must not block.
func (n *node) take(protocol string, socket net.Conn) {
	takeHere := func(socket net.Conn) bool {
		l := n.leading.Load()
		if l != nil {
			n.taker(l, protocol)(socket)
		}
		return l != nil
	}
	taken := takeHere(socket)
	switch {
	case taken:
	case n.cluster != nil:
		n.cluster.proxy(protocol, socket, takeHere)
	default:
		socket.Close()
	}
}

// taker returns the way in for a leader's clients of a protocol, or nil if there is none.
func (n *node) taker(l *leading, protocol string) func(net.Conn) {
	if server := l.servers[protocol]; server != nil {
		return server.Take
	}
	if server := n.httpServer.Load(); server != nil && protocol == protocolHTTP {
		return func(socket net.Conn) { wire.ServeHTTP(server, socket) }
	}
	return nil
}

// portsForLog returns the addresses as a log line's attributes.
func portsForLog(ports wire.Ports) (attributes []any) {
	for _, p := range ports {
		var addrs []string
		for _, listener := range p.Listeners {
			addrs = append(addrs, listener.Addr().String())
		}
		if len(addrs) > 0 {
			attributes = append(attributes, p.Name, strings.Join(addrs, ","))
		} else if !p.TLS {
			attributes = append(attributes, p.Name, "off")
		}
	}
	return attributes
}

// rootCause drops the wrapping, which repeats what the caller says better.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

func portsForAPI(ports wire.Ports) (described []api.Listener) {
	for _, p := range ports {
		for _, listener := range p.Listeners {
			described = append(described, describeListener(p.APIName, listener.Addr()))
		}
	}
	return described
}

func describeListener(protocol string, addr net.Addr) api.Listener {
	parsed, err := netip.ParseAddrPort(addr.String())
	if err != nil { // systemd may pass any kind of socket
		return api.Listener{Protocol: protocol, IPAddress: addr.String()}
	}
	return api.Listener{Protocol: protocol, IPAddress: parsed.Addr().String(), Port: int(parsed.Port())}
}
