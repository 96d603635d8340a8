package link

import (
	"log/slog"
	"math/bits"
	"sync"
	"time"
)

// A flapping link may log logBurst lines at once, and then one each logInterval.
const (
	logBurst    = 20
	logInterval = 30 * time.Second
)

// report keeps an uplink's status, and logs its changes. It is safe for concurrent use.
type report struct {
	logger  *slog.Logger
	traffic traffic

	mu     sync.Mutex
	status Status
	// lag fills in the lags of a snapshot. It is nil while they are not known.
	lag func(*Status)
	// logged is what was last logged, so that retries do not repeat it.
	logged string
	// nextLogAt is when the lines so far would have been logged at one each logInterval.
	nextLogAt time.Time
}

func (r *report) snapshot() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	status.SentBytes, status.ReceivedBytes = r.traffic.sent.Load(), r.traffic.received.Load()
	if r.lag != nil {
		r.lag(&status)
	}
	return status
}

func (r *report) setLag(lag func(*Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lag = lag
}

func (r *report) setURL(url string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.URL = url
}

func (r *report) setProtocol(protocol string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Protocol = protocol
}

func (r *report) stopped() { r.logger.Info("the uplink has stopped", "url", r.snapshot().URL) }

// enter needs mu.
func (r *report) enter(state State) {
	if r.status.State != state {
		r.status.State, r.status.Since = state, time.Now()
	}
}

// connecting says that there is a new source or connection, which has proved
// nothing yet. A held message is held until it is confirmed or gone.
func (r *report) connecting(newSource bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if newSource || r.status.State != Held {
		r.enter(Connecting)
	}
}

func (r *report) running() {
	r.mu.Lock()
	r.enter(Running)
	mayLog, url := r.mayLog(string(Running)), r.status.URL
	r.mu.Unlock()
	if mayLog {
		r.logger.Info("the uplink is running", "url", url)
	}
}

// stalled enters a state in which messages do not move.
func (r *report) stalled(state State, reason error) {
	text := reason.Error()
	r.mu.Lock()
	isNews := state != r.status.State || text != r.status.LastError
	r.enter(state)
	isFailure := state == Held || state == Down
	if isFailure || isNews {
		r.status.LastError, r.status.LastErrorAt = text, time.Now()
		if isFailure {
			r.status.Errors++
		}
	}
	mayLog, url := r.mayLog(text), r.status.URL
	r.mu.Unlock()
	if mayLog {
		r.logger.Warn("the uplink is "+string(state), "url", url, "reason", text)
	}
}

// deadLettered counts messages that have gone to the dead-letter queue. It logs ever more rarely.
func (r *report) deadLettered(count int64, reason string) {
	r.mu.Lock()
	before := r.status.DeadLettered
	r.status.DeadLettered += count
	r.status.Errors += count
	r.status.LastError, r.status.LastErrorAt = reason, time.Now()
	r.mu.Unlock()
	if bits.Len64(uint64(before+count)) > bits.Len64(uint64(before)) {
		r.logger.Warn("a refused message went to the dead_letter queue", "so_far", before+count, "reason", reason)
	}
}

// mayLog needs mu. What it holds back is logged later, if it still holds then.
func (r *report) mayLog(news string) bool {
	if news == r.logged {
		return false
	}
	now := time.Now()
	if r.nextLogAt.Before(now) {
		r.nextLogAt = now
	}
	if r.nextLogAt.Sub(now) > (logBurst-1)*logInterval {
		return false
	}
	r.logged, r.nextLogAt = news, r.nextLogAt.Add(logInterval)
	return true
}

func (r *report) progress(confirmed, bodyBytes int64, inFlight int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.InFlight = int64(inFlight)
	if confirmed > 0 {
		r.status.Forwarded += confirmed
		r.status.ForwardedBytes += bodyBytes
		r.status.LastSuccess = time.Now()
	}
}
