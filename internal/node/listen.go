package node

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"runnel/internal/config"
)

type listeners struct {
	amqp net.Listener
	http net.Listener // nil if HTTP is off
}

// listen binds every port or none.
func listen(cfg config.Config) (ports listeners, err error) {
	if ports.amqp, err = net.Listen("tcp", cfg.AMQP.Addr); err != nil {
		return listeners{}, explainListen("AMQP", cfg.AMQP.Addr, "--amqp-addr", err)
	}
	if cfg.HTTP.Addr == "" {
		return ports, nil
	}
	if ports.http, err = net.Listen("tcp", cfg.HTTP.Addr); err != nil {
		ports.amqp.Close()
		if cfg.HTTP.Addr == cfg.AMQP.Addr {
			return listeners{}, fmt.Errorf("AMQP and HTTP cannot both listen on %s; choose another port with %s", cfg.HTTP.Addr, "--http-addr HOST:PORT")
		}
		return listeners{}, explainListen("HTTP", cfg.HTTP.Addr, "--http-addr", err)
	}
	return ports, nil
}

func (l listeners) close() {
	l.amqp.Close()
	if l.http != nil {
		l.http.Close()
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
