package load

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"runnel/internal/bench/box"
	"runnel/internal/bench/private"
	"runnel/internal/units"
)

// Limit is the best that this machine allows for a figure, in the figure's unit.
type Limit struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Share float64 `json:"share"` // 1 is at the limit, and less is worse
}

// machine measures limits, each next to the first workload that has it.
type machine struct {
	box.Box
	dir       string
	probeTime time.Duration
	room      int64
	tls       *tls.Config
	known     map[string]float64
}

func measureMachine(ctx context.Context, dir string, probeTime time.Duration) (m *machine, err error) {
	const leastRoom = 8 * units.MiB
	m = &machine{dir: dir, probeTime: probeTime, known: map[string]float64{}}
	if m.room, err = box.Room(dir); err != nil {
		return nil, err
	}
	if m.room < leastRoom {
		return nil, fmt.Errorf("the disk of %s is too full to measure; choose another with --dir", dir)
	}
	if m.tls, err = private.NewTLS(); err != nil {
		return nil, err
	}
	m.Box, err = box.Measure(ctx, dir, probeTime, m.room)
	return m, err
}

// conditions are what a limit depends on.
type conditions struct {
	*machine
	ctx            context.Context
	synced, secure bool
	timeout        time.Duration
	outcome        *Outcome
}

// limit gives an outcome's main figure its limit, if there is one. m may be nil.
func (m *machine) limit(ctx context.Context, w Workload, b *broker, o *Outcome) error {
	if m == nil || w.limit == nil || o.Status != Measured || !b.local {
		return nil
	}
	limit, err := w.limit(conditions{m, ctx, b.syncs(), b.portFor(w).TLS != nil, b.timeout, o})
	main := &o.Figures[0]
	if err != nil || main.Median <= 0 || limit.Value <= 0 {
		return err
	}
	if limit.Share = limit.Value / main.Median; main.IsRate() {
		limit.Share = 1 / limit.Share
	}
	main.Limit = &limit
	return nil
}

// IsRate reports whether more is better.
func (f Figure) IsRate() bool { return strings.HasSuffix(f.Unit, "/s") }

// once gives all brokers the same limit. key tells apart those with one name.
func (c conditions) once(name, key string, measure func() (float64, error)) (Limit, error) {
	value, ok := c.known[name+key]
	if !ok {
		var err error
		if value, err = measure(); err != nil {
			return Limit{}, err
		}
		c.known[name+key] = value
	}
	return Limit{Name: name, Value: value}, nil
}

// lowest is the tighter of two limits on a rate.
func lowest(a, b func(conditions) (Limit, error)) func(conditions) (Limit, error) {
	return func(c conditions) (Limit, error) {
		first, err := a(c)
		if err != nil {
			return first, err
		}
		second, err := b(c)
		if first.Value < second.Value {
			return first, err
		}
		return second, err
	}
}

func (c conditions) bareName(job string) string {
	if c.secure {
		return "bare " + job + ", TLS"
	}
	return "bare " + job
}

func loopbackLimit(s shape) func(conditions) (Limit, error) {
	return func(c conditions) (Limit, error) {
		return Limit{Name: "loopback", Value: c.LoopbackBytesPerSecond / float64(s.bodyBytes)}, nil
	}
}

func appendLimit(s shape) func(conditions) (Limit, error) {
	return func(c conditions) (Limit, error) {
		if s.bodyBytes >= kibibyte.bodyBytes && c.synced && !c.secure && !c.InMemory {
			return lowest(loopbackLimit(s), func(c conditions) (Limit, error) {
				return Limit{Name: "the disk", Value: c.DiskBytesPerSecond / float64(s.bodyBytes)}, nil
			})(c)
		}
		return c.once(c.bareName("append"), fmt.Sprint(s, c.synced), func() (float64, error) { return c.bareAppendRate(s) })
	}
}

func replayLimit(s shape, consumers int, how reading) func(conditions) (Limit, error) {
	return func(c conditions) (Limit, error) {
		if s == large && !c.secure {
			return loopbackLimit(s)(c)
		}
		return c.once(c.bareName("replay"), fmt.Sprint(s, consumers, how.ackEvery), func() (float64, error) {
			return c.bareReplayRate(s, consumers, how)
		})
	}
}

func roundTripLimit(c conditions) (Limit, error) {
	return Limit{Name: "round trip", Value: c.RoundTripMicroseconds}, nil
}

func confirmLimit(c conditions) (Limit, error) {
	if !c.synced {
		return roundTripLimit(c)
	}
	return Limit{Name: "sync + round trip", Value: c.SyncMicroseconds + c.RoundTripMicroseconds}, nil
}

// inFlight turns a limit on the time of one operation into one on the rate of some at once.
func inFlight(operations int, each func(conditions) (Limit, error)) func(conditions) (Limit, error) {
	return func(c conditions) (Limit, error) {
		limit, err := each(c)
		limit.Value = float64(operations) * float64(time.Second/time.Microsecond) / limit.Value
		return limit, err
	}
}

func prefetchLimit(prefetch uint16) func(conditions) (Limit, error) {
	return inFlight(int(prefetch), roundTripLimit)
}

// declareLimit has a sync in either mode, since a declare must last.
func declareLimit(c conditions) (Limit, error) {
	c.synced = true
	return inFlight(1, confirmLimit)(c)
}

func manyConfirmsLimit(c conditions) (Limit, error) {
	return lowest(inFlight(manyPublishers, confirmLimit), func(c conditions) (Limit, error) {
		return c.once("bare echo", "", func() (float64, error) { return box.RoundTripRate(c.ctx, c.probeTime, manyPublishers) })
	})(c)
}

// clientLimit is the rate at which the client library alone would use every core.
func clientLimit(c conditions) (Limit, error) {
	return inFlight(c.Cores, func(c conditions) (Limit, error) {
		return Limit{Name: "the client", Value: max(c.outcome.Figure(clientCPUFigure).Median, 1e-3)}, nil
	})(c)
}

func wearLimit(c conditions) (Limit, error) {
	if !c.synced {
		return Limit{Name: "the payload", Value: 1}, nil
	}
	return Limit{Name: "a page a sync", Value: box.PageBytes / float64(typical.bodyBytes)}, nil
}

func payloadLimit(s shape) func(conditions) (Limit, error) {
	return func(conditions) (Limit, error) { return Limit{Name: "the payload", Value: float64(s.bodyBytes)}, nil }
}

func launchLimit(c conditions) (Limit, error) {
	return c.once("program start", "", func() (float64, error) {
		rate, err := box.BestRate(c.ctx, c.probeTime, 1, 1, func(int) (time.Duration, error) { return private.LaunchTime(c.ctx) })
		return float64(time.Second/time.Millisecond) / rate, err
	})
}
