package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"runnel/internal/bench/box"
	"runnel/internal/bench/private"
	"runnel/internal/bench/task"
	"runnel/internal/client"
	"runnel/internal/config"
)

// defaultTimeout outlasts the pauses of a healthy broker on a slow disk.
const defaultTimeout = time.Minute

// Target is a broker to measure.
type Target struct {
	// Name heads the broker's column. Empty means its host and port.
	Name string

	// URL is amqp[s]://[USER:PASSWORD@]HOST[:PORT][/VHOST].
	URL string
	// TLSURL is the same broker over TLS, if URL is plain. It may be empty.
	TLSURL string
	// Password replaces the URLs', unless it is empty.
	Password string
	// The PEM files of a URL with TLS, as in client.Endpoint.
	CAFile, CertFile, KeyFile string

	// PID is the broker's process on this machine, whose CPU time and memory
	// are then measured too (on Linux). Zero means unknown.
	PID int
	// DataDir is the broker's data folder on this machine. Empty means unknown.
	DataDir string

	// Private takes the place of all the above but Name. It is started and
	// restarted as needed, and left for the caller to kill.
	Private *private.Broker

	// Timeout is how long the broker may make no progress before a run fails.
	// Zero means a minute.
	Timeout time.Duration
}

// IsLocal reports whether the broker is known to be on this machine, whose
// limits are then its own.
func (t Target) IsLocal() bool {
	if t.Private != nil || t.PID != 0 || t.DataDir != "" {
		return true
	}
	parsed, err := client.ParseURL(t.URL)
	return err == nil && (cmp.Or(parsed.Hostname(), "localhost") == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback())
}

// broker is a Target that has been checked, with its defaults filled in.
type broker struct {
	name    string
	main    *port
	secure  *port // nil without TLS; it may be main
	process box.Process
	dataDir string
	local   bool
	timeout time.Duration

	private *private.Broker
	failed  bool // the private broker failed, and has been killed
}

// port is a way into a broker.
type port struct {
	client.Route
	endpoint client.Endpoint
}

func (t Target) resolve(ctx context.Context) (*broker, error) {
	b := &broker{name: t.Name, local: t.IsLocal(), private: t.Private, timeout: cmp.Or(t.Timeout, defaultTimeout)}
	if b.private != nil {
		return b, b.startPrivate(ctx, false)
	}
	if err := b.locate(t); err != nil {
		return nil, err
	}
	b.name = cmp.Or(t.Name, b.main.Address)
	if b.process != 0 {
		if _, err := b.process.Memory(); err != nil {
			return nil, fmt.Errorf("%s: cannot measure process %d: %w", b.name, t.PID, err)
		}
	}
	if b.dataDir != "" {
		if _, err := os.ReadDir(b.dataDir); err != nil {
			return nil, fmt.Errorf("%s: cannot read the data folder: %w", b.name, err)
		}
	}
	return b, nil
}

func (b *broker) locate(t Target) (err error) {
	b.process, b.dataDir, b.secure = box.Process(t.PID), t.DataDir, nil
	b.main, err = t.port(t.URL)
	if err != nil {
		return err
	}
	if b.main.TLS != nil {
		b.secure = b.main
	} else if t.TLSURL != "" {
		b.secure, err = t.port(t.TLSURL)
	}
	return err
}

func (t Target) port(url string) (*port, error) {
	e := client.Endpoint{URL: url, Password: t.Password, Name: clientName}
	if strings.HasPrefix(strings.ToLower(url), "amqps:") {
		e.CAFile, e.CertFile, e.KeyFile = t.CAFile, t.CertFile, t.KeyFile
	}
	route, err := e.Route()
	return &port{route, e}, err
}

func (b *broker) portFor(w Workload) *port {
	if w.Needs == NeedsTLS {
		return b.secure
	}
	return b.main
}

// syncs reports whether a confirm is taken to wait for a sync.
func (b *broker) syncs() bool { return b.private == nil || b.private.Sync != config.SyncInterval }

// skipError is why a workload was not tried.
type skipError string

func (e skipError) Error() string { return string(e) }

// lacks returns a skipError if the broker cannot run the workload.
func (b *broker) lacks(w Workload) error {
	switch {
	case w.Needs == NeedsPrivate && b.private == nil:
		return skipError("only a private broker can be restarted")
	case w.Needs == NeedsPID && b.process == 0,
		w.Needs == NeedsTLS && b.secure == nil && b.private == nil,
		w.Needs == NeedsDataDir && b.dataDir == "":
		return skipError("needs " + string(w.Needs))
	}
	return nil
}

// prepare replaces a private broker that has failed, or that has TLS on when it
// should be off or the reverse.
func (b *broker) prepare(ctx context.Context, w Workload) error {
	if err := b.lacks(w); err != nil || b.private == nil {
		return err
	}
	withTLS := w.Needs == NeedsTLS
	if b.failed || withTLS != (b.secure != nil) {
		return b.startPrivate(ctx, withTLS)
	}
	return b.private.Err()
}

func (b *broker) startPrivate(ctx context.Context, withTLS bool) error {
	b.private.Timeout, b.failed = b.timeout, false
	if err := b.private.StartEmpty(ctx, withTLS); err != nil {
		return err
	}
	return b.locatePrivate()
}

// locatePrivate follows a start, which changes the process and the ports.
func (b *broker) locatePrivate() error {
	own := b.private
	t := Target{URL: own.URL, TLSURL: own.TLSURL, CAFile: own.CAFile(), DataDir: own.DataDir()}
	if box.CanMeasureProcesses {
		t.PID = own.PID()
	}
	return b.locate(t)
}

// ErrUnreachable is wrapped by the error of a broker that let nobody in at the start.
var ErrUnreachable = errors.New("cannot be reached")

// describe logs in, which finds a wrong address or password before any long run has started.
func (b *broker) describe(g *task.Group) Broker {
	about := Broker{Name: b.name, URL: b.main.endpoint.String()}
	if b.private != nil {
		about.URL, about.Sync = "", b.private.Sync
	}
	for _, p := range []*port{b.main, cmp.Or(b.secure, b.main)} {
		c, err := b.dial(g, p)
		if err != nil {
			g.Failf("%s %w: %w", b.name, ErrUnreachable, err)
		}
		about.Product = c.product
		c.close()
	}
	return about
}
