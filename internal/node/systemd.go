package node

import (
	"log/slog"
	"math"
	"net"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"runnel/internal/broker"
	"runnel/internal/front/wire"
	"runnel/internal/node/systemd"
	"runnel/internal/units"
)

// runtimeShare is the part of the unit's limit that goes to the Go runtime. The rest
// is for what it does not count: the program's code, sockets and cached files.
func runtimeShare(groupBytes int64) int64 {
	return max(min(groupBytes/100*80, groupBytes-24*units.MiB), groupBytes/2)
}

// A supervisor is the node's tie to systemd. Only Run's goroutine calls it.
type supervisor struct {
	logger   *slog.Logger
	notifier *systemd.Notifier
	sockets  systemd.Sockets
	// endPhase stops what reports on the current phase: the start, or serving.
	endPhase     func()
	current      func() *broker.Broker
	reloadFailed atomic.Bool
	// chosenMemory is limits.memory if the user has set it below what there is, and else 0.
	chosenMemory int64
}

func supervise(ports wire.Ports, memory int64, logger *slog.Logger) (*supervisor, error) {
	var socketNames []string
	for _, p := range ports {
		socketNames = append(socketNames, p.Name)
	}
	sockets, err := systemd.InheritSockets(os.Getenv, socketNames)
	if err != nil {
		return nil, err
	}
	s := &supervisor{logger: logger, notifier: systemd.NewNotifier(os.Getenv, logger), sockets: sockets}
	if memory < Memory() {
		s.chosenMemory = memory
	}
	s.limitMemory()
	s.endPhase = s.notifier.Starting("Opening the data folder")
	return s, nil
}

// inherited returns the listeners that replace a configured address.
func (s *supervisor) inherited(name string) []net.Listener { return s.sockets[name] }

// ready starts the watchdog. current returns nil while the node does not lead.
func (s *supervisor) ready(current func() *broker.Broker) {
	s.endPhase()
	s.current = current
	s.notifier.Ready(s.status())
	s.endPhase = s.notifier.Watch(s.probe)
}

func (s *supervisor) probe(patience time.Duration) (status string, err error) {
	// A broker that was closed during the probe, for a change of role, is no fault.
	if b := s.current(); b != nil {
		if err := b.Alive(patience); err != nil && s.current() == b {
			return "", err
		}
	}
	return s.status(), nil
}

func (s *supervisor) status() string {
	status := "Serving"
	if b := s.current(); b == nil {
		status = "Not the leader"
	} else if err := b.Healthy(); err != nil {
		status = "Serving, but " + err.Error()
	}
	if s.reloadFailed.Load() {
		status += "; the last reload failed, see the log"
	}
	return status
}

func (s *supervisor) reloading() { s.notifier.Reloading() }

func (s *supervisor) reloaded(err error) {
	s.limitMemory()
	s.reloadFailed.Store(err != nil)
	s.notifier.Ready(s.status())
}

func (s *supervisor) stopping() {
	s.endPhase()
	s.endPhase = func() {}
	s.notifier.Stopping()
}

func (s *supervisor) close() {
	s.endPhase()
	s.sockets.Close()
}

// limitMemory makes the garbage collector work harder before the kernel would kill the process.
func (s *supervisor) limitMemory() {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	groupBytes := systemd.MemoryLimit(os.DirFS("/"))
	if s.chosenMemory > 0 && (groupBytes == 0 || s.chosenMemory < groupBytes) {
		debug.SetMemoryLimit(runtimeShare(s.chosenMemory))
		return
	}
	if groupBytes == 0 {
		debug.SetMemoryLimit(math.MaxInt64)
		return
	}
	if bytes := runtimeShare(groupBytes); debug.SetMemoryLimit(bytes) != bytes {
		s.logger.Info("memory is limited", "control_group", units.FormatBytes(groupBytes), "runtime", units.FormatBytes(debug.SetMemoryLimit(-1)))
	}
}
