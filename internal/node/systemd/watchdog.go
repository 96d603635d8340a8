package systemd

import "time"

const (
	// probesPerTimeout lets two probes in a row fail without a restart.
	probesPerTimeout = 4
	minProbeInterval = time.Millisecond
	// maxProbeInterval keeps the status fresh when the watchdog is slow or off.
	maxProbeInterval = 30 * time.Second
	defaultMaxStall  = time.Minute
)

// A Probe returns a line for "systemctl status", or why the process needs a
// restart: its work has stood still for longer than maxStall. Blocking counts as failing.
type Probe func(maxStall time.Duration) (status string, err error)

// Watch feeds the watchdog each time that probe passes, and keeps the status up
// to date. stop does not wait for a probe, which may be stuck.
func (n *Notifier) Watch(probe Probe) (stop func()) {
	if n.socket == "" {
		return func() {}
	}
	interval, maxStall := maxProbeInterval, defaultMaxStall
	if n.watchdog > 0 {
		interval = min(max(n.watchdog/probesPerTimeout, minProbeInterval), maxProbeInterval)
		maxStall = n.watchdog / 2
	}
	ticker, stopping := time.NewTicker(interval), make(chan struct{})
	go func() {
		defer ticker.Stop()
		n.watch(probe, maxStall, ticker.C, stopping)
	}()
	return func() { close(stopping) }
}

func (n *Notifier) watch(probe Probe, maxStall time.Duration, ticks <-chan time.Time, stopping <-chan struct{}) {
	for {
		select {
		case <-stopping:
			return
		case <-ticks:
		}
		status, err := probe(maxStall)
		select {
		case <-stopping:
			return // the probe may have met a broker that was closing
		default:
		}
		switch {
		case err != nil:
			n.logger.Error("the liveness probe failed", "error", err, "watchdog", n.watchdog.String())
			n.send(statusField("Not responding: " + err.Error()))
		case n.watchdog > 0:
			n.send("WATCHDOG=1", statusField(status))
		default:
			n.send(statusField(status))
		}
	}
}
