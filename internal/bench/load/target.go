package load

import (
	"cmp"
	"errors"
	"net"
	"os"
	"strings"
	"time"

	"runnel/internal/bench/box"
	"runnel/internal/bench/private"
	"runnel/internal/bench/task"
	"runnel/internal/config"
	"runnel/internal/link/client"
)

// defaultTimeout outlasts the pauses of a healthy broker on a slow disk.
const defaultTimeout = time.Minute

// Target is a broker to measure.
type Target struct {
	// Name heads the broker's column. Empty means its host and port.
	Name string

	// URL is amqp[s]://[USER:PASSWORD@]HOST[:PORT][/VHOST].
	URL string
	// MQTT says that the host and port of URL speak MQTT instead.
	MQTT bool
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

// broker is a Target that has been checked, with its defaults filled in. Each
// start of a private one changes its process and its ports.
type broker struct {
	Target
	main   *port
	secure *port  // nil without TLS; it may be main
	mqtt   *port  // nil without MQTT; it is main if the target has no AMQP
	dir    string // Plan.Dir
	failed bool   // the private broker failed, and has been killed
}

// port is a way into a broker.
type port struct {
	client.Route
	endpoint client.Endpoint
}

func newBroker(g *task.Group, t Target) *broker {
	b := &broker{Target: t}
	b.Timeout = cmp.Or(t.Timeout, defaultTimeout)
	if b.Private != nil {
		b.startEmpty(g, private.Listeners{})
		return b
	}
	b.resolvePorts(g)
	b.Name = cmp.Or(t.Name, b.main.Address)
	if b.PID != 0 {
		if _, err := b.process().Memory(); err != nil {
			g.Failf("%s: cannot measure process %d: %w", b.Name, b.PID, err)
		}
	}
	if b.DataDir != "" {
		if _, err := os.ReadDir(b.DataDir); err != nil {
			g.Failf("%s: cannot read the data folder: %w", b.Name, err)
		}
	}
	return b
}

func (b *broker) process() box.Process { return box.Process(b.PID) }

func (b *broker) resolvePorts(g *task.Group) {
	resolve := func(url string) *port {
		e := client.Endpoint{URL: url, Password: b.Password, Name: clientName}
		if strings.HasPrefix(strings.ToLower(url), "amqps:") {
			e.CAFile, e.CertFile, e.KeyFile = b.CAFile, b.CertFile, b.KeyFile
		}
		route, err := e.Route()
		g.Check(err)
		return &port{route, e}
	}
	b.main, b.secure, b.mqtt = resolve(b.URL), nil, nil
	if b.MQTT {
		b.mqtt = b.main
	} else if b.Private != nil && b.Private.MQTT {
		b.mqtt = resolve("amqp://" + b.Private.MQTTAddr)
	}
	if b.main.TLS != nil {
		b.secure = b.main
	} else if b.TLSURL != "" {
		b.secure = resolve(b.TLSURL)
	}
}

func (b *broker) portFor(w Workload) *port {
	if w.Needs == NeedsTLS {
		return b.secure
	}
	return b.main
}

// syncs reports whether a confirm is taken to wait for a sync.
func (b *broker) syncs() bool { return b.Private == nil || b.Private.Sync != config.SyncInterval }

// skipError is why a workload was not tried.
type skipError string

func (e skipError) Error() string { return string(e) }

// lacks returns a skipError if the broker cannot run the workload.
func (b *broker) lacks(w Workload) error {
	switch {
	case w.overMQTT && !b.MQTT && b.Private == nil:
		return skipError("needs an mqtt:// URL")
	case !w.overMQTT && b.MQTT:
		return skipError("needs an amqp:// URL")
	case w.Needs == NeedsPrivate && b.Private == nil:
		return skipError("only a private broker can be restarted")
	case w.Needs == NeedsPID && b.PID == 0,
		w.Needs == NeedsTLS && b.secure == nil && b.Private == nil,
		w.Needs == NeedsDataDir && b.DataDir == "":
		return skipError("needs " + string(w.Needs))
	}
	return nil
}

// prepare replaces a private broker that has failed, or that has other listeners
// than the workload needs.
func (b *broker) prepare(g *task.Group, w Workload) {
	g.Check(b.lacks(w))
	if b.Private == nil {
		return
	}
	with := private.Listeners{TLS: w.Needs == NeedsTLS, MQTT: w.overMQTT}
	if b.failed || with != b.Private.Listeners {
		b.startEmpty(g, with)
	}
	g.Check(b.Private.Err())
}

func (b *broker) startEmpty(g *task.Group, with private.Listeners) {
	b.Private.Timeout, b.failed = b.Timeout, false
	g.Check(b.Private.StartEmpty(g, with))
	b.locatePrivate(g)
}

// locatePrivate follows each start.
func (b *broker) locatePrivate(g *task.Group) {
	own := b.Private
	b.URL, b.TLSURL, b.CAFile, b.DataDir = own.URL, own.TLSURL, own.CAFile(), own.DataDir()
	if box.CanMeasureProcesses {
		b.PID = own.PID()
	}
	b.resolvePorts(g)
}

// ErrUnreachable is wrapped by the error of a broker that let nobody in at the start.
var ErrUnreachable = errors.New("cannot be reached")

// describe logs in, which finds a wrong address or password before any long run has started.
func (b *broker) describe(g *task.Group) Broker {
	about := Broker{Name: b.Name, URL: b.main.endpoint.String()}
	if b.Private != nil {
		about.URL, about.Sync = "", b.Private.Sync
	}
	if b.MQTT {
		if err := b.mqttBroker().Check(g); err != nil {
			g.Failf("%s %w: %w", b.Name, ErrUnreachable, err)
		}
		about.URL = "mqtt" + strings.TrimPrefix(about.URL, "amqp")
		return about
	}
	for _, p := range []*port{b.main, cmp.Or(b.secure, b.main)} {
		c, err := b.dial(g, p)
		if err != nil {
			g.Failf("%s %w: %w", b.Name, ErrUnreachable, err)
		}
		about.Product = c.product
		c.close()
	}
	return about
}
