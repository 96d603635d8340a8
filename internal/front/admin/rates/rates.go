// Package rates turns counters into rates.
package rates

import (
	"maps"
	"math"
	"sync"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/front/wire"
)

const (
	// minRateWindow keeps requests that come close together from seeing only noise.
	minRateWindow = time.Second
	// sampleLifetime is how long the sample of something that nobody asks for is kept.
	sampleLifetime = 10 * time.Minute
	// sweepInterval bounds what churn leaves behind, while the broker is being watched.
	sweepInterval = 10 * time.Second
)

// Sampler turns counters into rates when they are asked for, so that a broker
// that nobody watches does no work for them.
type Sampler struct {
	mu      sync.Mutex
	samples map[Key]sample
	sweptAt time.Time
}

// Key names a counter: what it counts, and for whom. That is a connection, a
// queue in a vhost, or else the whole broker as a user sees it.
type Key struct {
	Kind, VHost, Name string
	OfConnection      bool
}

type sample struct {
	value int64
	at    time.Time
	rate  float64
}

// Of returns the rise each second since the counter was last seen, or else since it began.
func (r *Sampler) Of(c Key, value int64, began, now time.Time) api.Rate {
	if value == 0 {
		return api.Rate{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	last, seen := r.samples[c]
	if !seen || value < last.value {
		last = sample{at: began}
	}
	return r.advance(c, last, value, now)
}

// OfLevel returns the change each second of something that also falls. It is 0 until it has been seen twice.
func (r *Sampler) OfLevel(c Key, value int64, now time.Time) api.Rate {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, seen := r.samples[c]
	if !seen {
		last = sample{value: value, at: now}
	}
	return r.advance(c, last, value, now)
}

// advance needs mu.
func (r *Sampler) advance(c Key, last sample, value int64, now time.Time) api.Rate {
	if elapsed := now.Sub(last.at); elapsed >= minRateWindow {
		last = sample{value, now, math.Round(float64(value-last.value)/elapsed.Seconds()*10) / 10}
	}
	if r.samples == nil {
		r.samples = make(map[Key]sample)
	}
	r.samples[c] = last
	return api.Rate{Rate: last.rate}
}

// Sweep drops the samples that nobody asks for, and those of connections and queues that have gone.
func (r *Sampler) Sweep(b *broker.Broker, connections func() []wire.ConnectionInfo, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.samples) == 0 || b == nil || now.Sub(r.sweptAt) < sweepInterval {
		return
	}
	r.sweptAt = now
	connected := map[string]bool{}
	for _, c := range connections() {
		connected[c.Name] = true
	}
	exists := func(c Key) bool {
		if c.VHost == "" {
			return !c.OfConnection || connected[c.Name]
		}
		v, found := b.VHost(c.VHost)
		if !found {
			return false
		}
		_, err := v.Inspect(c.Name)
		return err == nil
	}
	maps.DeleteFunc(r.samples, func(c Key, s sample) bool { return now.Sub(s.at) > sampleLifetime || !exists(c) })
}
