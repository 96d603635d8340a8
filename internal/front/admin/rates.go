package admin

import (
	"maps"
	"math"
	"sync"
	"time"

	"runnel/internal/api"
)

const (
	// minRateWindow keeps requests that come close together from seeing only noise.
	minRateWindow = time.Second
	// sampleLifetime is how long the sample of something that nobody asks for is kept.
	sampleLifetime = 10 * time.Minute
	// sweepInterval bounds what churn leaves behind, while the broker is being watched.
	sweepInterval = 10 * time.Second
)

// rates turns counters into rates when they are asked for, so that a broker
// that nobody watches does no work for them.
type rates struct {
	mu      sync.Mutex
	samples map[counter]sample
	sweptAt time.Time
}

// counter names a counter: what it counts, and for whom. That is a connection, a
// queue in a vhost, or else the whole broker as a user sees it.
type counter struct {
	kind, vhost, name string
	ofConnection      bool
}

type sample struct {
	value int64
	at    time.Time
	rate  float64
}

// of returns the rise each second since the counter was last seen, or else since it began.
func (r *rates) of(c counter, value int64, began, now time.Time) api.Rate {
	if value == 0 {
		return api.Rate{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.samples == nil {
		r.samples = make(map[counter]sample)
	}
	last, seen := r.samples[c]
	if !seen || value < last.value {
		last = sample{at: began}
	}
	if elapsed := now.Sub(last.at); elapsed >= minRateWindow {
		last = sample{value, now, math.Round(float64(value-last.value)/elapsed.Seconds()*10) / 10}
	}
	r.samples[c] = last
	return api.Rate{Rate: last.rate}
}

// sweep drops the samples that nobody asks for, and those of connections and queues that have gone.
func (r *rates) sweep(backend *Backend, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.samples) == 0 || backend.Broker == nil || now.Sub(r.sweptAt) < sweepInterval {
		return
	}
	r.sweptAt = now
	connected := map[string]bool{}
	for _, c := range backend.Server.Connections() {
		connected[c.Name] = true
	}
	exists := func(c counter) bool {
		if c.vhost == "" {
			return !c.ofConnection || connected[c.name]
		}
		v, found := backend.Broker.VHost(c.vhost)
		if !found {
			return false
		}
		_, err := v.Inspect(c.name)
		return err == nil
	}
	maps.DeleteFunc(r.samples, func(c counter, s sample) bool { return now.Sub(s.at) > sampleLifetime || !exists(c) })
}
