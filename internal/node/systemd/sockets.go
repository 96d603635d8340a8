package systemd

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	firstInheritedDescriptor = 3
	maxSockets               = 64
)

// Sockets are inherited listeners, by the FileDescriptorName of their units.
type Sockets map[string][]net.Listener

// InheritSockets takes over the TCP listeners that systemd has passed. Each must
// have one of the known names; one without a name gets the first. Call it once.
func InheritSockets(getenv func(string) string, known []string) (Sockets, error) {
	names, err := socketNames(getenv, known)
	if err != nil {
		return nil, err
	}
	sockets := Sockets{}
	for i, name := range names {
		listener, err := inheritListener(firstInheritedDescriptor + i)
		if err != nil {
			sockets.Close()
			return nil, fmt.Errorf("cannot use the socket %q from systemd: %w; its unit needs ListenStream=PORT and Accept=no", name, err)
		}
		sockets[name] = append(sockets[name], listener)
	}
	return sockets, nil
}

// Close closes this process's copies. Those of systemd go on queueing clients.
func (s Sockets) Close() {
	for _, listeners := range s {
		for _, listener := range listeners {
			listener.Close()
		}
	}
}

func socketNames(getenv func(string) string, known []string) ([]string, error) {
	if !isThisProcess(getenv("LISTEN_PID")) {
		return nil, nil
	}
	count, err := strconv.Atoi(getenv("LISTEN_FDS"))
	if err != nil || count < 0 || count > maxSockets {
		return nil, fmt.Errorf("LISTEN_FDS is %q; want a number of sockets from 0 to %d", getenv("LISTEN_FDS"), maxSockets)
	}
	names := make([]string, count)
	if given := getenv("LISTEN_FDNAMES"); given != "" {
		names = strings.Split(given, ":")
		if len(names) != count {
			return nil, fmt.Errorf("LISTEN_FDNAMES has %d names, but LISTEN_FDS is %d", len(names), count)
		}
	}
	for i, name := range names {
		switch {
		case name == "", name == "unknown", strings.HasSuffix(name, ".socket"): // systemd's defaults
			names[i] = known[0]
		case !slices.Contains(known, name):
			return nil, fmt.Errorf("systemd passed a socket named %q; set its FileDescriptorName to one of %s", name, strings.Join(known, ", "))
		}
	}
	return names, nil
}

func inheritListener(descriptor int) (net.Listener, error) {
	// Asked first, so that a descriptor that is none of systemd's stays open.
	listening, err := syscall.GetsockoptInt(descriptor, syscall.SOL_SOCKET, syscall.SO_ACCEPTCONN)
	switch {
	case err != nil:
		return nil, err
	case listening == 0:
		return nil, errors.New("it is not listening")
	}
	file := os.NewFile(uintptr(descriptor), "socket")
	defer file.Close() // the listener has a copy
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	if _, isTCP := listener.(*net.TCPListener); !isTCP {
		listener.Close()
		return nil, errors.New("it is not a TCP socket")
	}
	return listener, nil
}
