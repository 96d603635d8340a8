package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"runnel/internal/api"
	"runnel/internal/config"
)

// port is one of the four ways in. It has no listener if it is off.
type port struct {
	// name is used by the log and by socket activation.
	name, protocol string
	// setting is how the user changes addr.
	addr, setting string
	listeners     []net.Listener
}

type listeners struct {
	amqp, amqps, http, https port
}

func (l *listeners) all() []*port { return []*port{&l.amqp, &l.amqps, &l.http, &l.https} }

// listen binds every port or none. Sockets inherited under a port's name replace its address.
func listen(cfg config.Config, inherited func(name string) []net.Listener) (*listeners, error) {
	l := &listeners{
		amqp:  port{name: "amqp", protocol: "AMQP", addr: cfg.AMQP.Addr, setting: "--amqp-addr"},
		amqps: port{name: "amqps", protocol: "AMQP over TLS", addr: cfg.AMQP.TLSAddr, setting: "amqp.tls_addr ="},
		http:  port{name: "http", protocol: "HTTP", addr: cfg.HTTP.Addr, setting: "--http-addr"},
		https: port{name: "https", protocol: "HTTPS", addr: cfg.HTTP.TLSAddr, setting: "http.tls_addr ="},
	}
	for i, p := range l.all() {
		if p.listeners = slices.Clone(inherited(p.name)); len(p.listeners) > 0 || p.addr == "" {
			continue
		}
		listener, err := net.Listen("tcp", p.addr)
		if err != nil {
			l.close()
			for _, earlier := range l.all()[:i] {
				if earlier.addr == p.addr {
					return nil, fmt.Errorf("%s and %s cannot both listen on %s; choose another port with %s HOST:PORT", earlier.protocol, p.protocol, p.addr, p.setting)
				}
			}
			return nil, explainListen(p.protocol, p.addr, p.setting, err)
		}
		p.listeners = []net.Listener{listener}
	}
	return l, nil
}

func (l *listeners) needTLS() bool { return len(l.amqps.listeners)+len(l.https.listeners) > 0 }

// secure puts TLS on the ports that are for it.
func (l *listeners) secure(h *handshaker) {
	for _, p := range []*port{&l.amqps, &l.https} {
		for i, plain := range p.listeners {
			p.listeners[i] = h.wrap(plain)
		}
	}
}

func (l *listeners) forAMQP() []net.Listener {
	return slices.Concat(l.amqp.listeners, l.amqps.listeners)
}
func (l *listeners) forHTTP() []net.Listener {
	return slices.Concat(l.http.listeners, l.https.listeners)
}

// describe returns the addresses as a log line's attributes.
func (l *listeners) describe() (attributes []any) {
	for _, p := range l.all() {
		var addrs []string
		for _, listener := range p.listeners {
			addrs = append(addrs, listener.Addr().String())
		}
		if len(addrs) > 0 {
			attributes = append(attributes, p.name, strings.Join(addrs, ","))
		} else if p == &l.amqp || p == &l.http {
			attributes = append(attributes, p.name, "off")
		}
	}
	return attributes
}

func (l *listeners) close() {
	for _, p := range l.all() {
		for _, listener := range p.listeners {
			listener.Close()
		}
	}
}

func explainListen(protocol, addr, flag string, err error) error {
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
		why = rootCause(err).Error() + "; choose another address"
	}
	return fmt.Errorf("cannot listen for %s on %s: %s with %s HOST:PORT", protocol, addr, why, flag)
}

// rootCause drops the wrapping, which repeats what the caller says better.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// forAPI describes the open ports with RabbitMQ's names for the protocols.
func (l *listeners) forAPI() (described []api.Listener) {
	for _, p := range l.all() {
		protocol := p.name
		if p == &l.amqps {
			protocol = "amqp/ssl"
		}
		for _, listener := range p.listeners {
			described = append(described, describeListener(protocol, listener.Addr()))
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
