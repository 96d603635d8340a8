package load

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"
)

// DefaultTimeout outlasts the pauses of a healthy broker on a slow disk.
const DefaultTimeout = time.Minute

// Target is a broker to measure.
type Target struct {
	// Name heads the broker's column. Empty means its host and port.
	Name string

	// URL is amqp[s]://[USER:PASSWORD@]HOST[:PORT][/VHOST].
	URL string

	// PID is the broker's process on this machine, whose CPU time and memory
	// are then measured too (on Linux). Zero means unknown.
	PID int

	// Timeout is how long the broker may make no progress before a run fails.
	// Zero means DefaultTimeout.
	Timeout time.Duration
}

// broker is a Target that has been checked, with its defaults filled in.
type broker struct {
	name           string
	address        string
	tls            bool
	user, password string
	virtualHost    string
	process        process
	timeout        time.Duration
}

func (t Target) resolve() (*broker, error) {
	u, err := url.Parse(t.URL)
	if err != nil || u.Hostname() == "" || (u.Scheme != "amqp" && u.Scheme != "amqps") {
		// The parser's error would repeat the password.
		return nil, errors.New("a broker's URL must look like amqp://USER:PASSWORD@HOST:PORT/VHOST")
	}
	b := &broker{
		tls:         u.Scheme == "amqps",
		user:        "guest",
		password:    "guest",
		virtualHost: cmp.Or(strings.TrimPrefix(u.Path, "/"), "/"),
		process:     process(t.PID),
		timeout:     cmp.Or(t.Timeout, DefaultTimeout),
	}
	defaultPort := "5672"
	if b.tls {
		defaultPort = "5671"
	}
	b.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort))
	b.name = cmp.Or(t.Name, b.address)
	if u.User != nil {
		b.user = u.User.Username()
		b.password, _ = u.User.Password()
	}
	if b.process.known() {
		if _, err := b.process.memory(); err != nil {
			return nil, fmt.Errorf("%s: cannot measure process %d: %w", b.name, t.PID, err)
		}
	}
	return b, nil
}

// process is the ID of a broker's process, or 0.
type process int

func (p process) known() bool { return p != 0 }

// memory is a process's resident memory.
type memory struct {
	residentBytes  int64
	anonymousBytes int64 // the part that no file backs, which the kernel cannot simply drop
}
