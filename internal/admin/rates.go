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
)

// rates turns counters into rates when they are asked for, so that a broker
// that nobody watches does no work for them.
type rates struct {
	mu      sync.Mutex
	samples map[counter]sample
	sweptAt time.Time
}

// counter names a counter: what it counts, and for whom.
type counter struct {
	kind, vhost, name string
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
	if now.Sub(r.sweptAt) > sampleLifetime {
		maps.DeleteFunc(r.samples, func(_ counter, s sample) bool { return now.Sub(s.at) > sampleLifetime })
		r.sweptAt = now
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
