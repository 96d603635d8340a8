package load

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"runnel/internal/bench/box"
	"runnel/internal/bench/private"
	"runnel/internal/bench/task"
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

func measureMachine(g *task.Group, dir string, probeTime time.Duration) *machine {
	const leastRoom = 8 * units.MiB
	room, err := box.Room(dir)
	g.Check(err)
	if room < leastRoom {
		g.Failf("the disk of %s is too full to measure; choose another with --dir", dir)
	}
	measured, err := box.Measure(g, dir, probeTime, room)
	if err != nil {
		g.Failf("measuring the box: %w", err)
	}
	secure, err := private.NewTLS()
	g.Check(err)
	return &machine{measured, dir, probeTime, room, secure, map[string]float64{}}
}

// A limitFunc gives a limit's name and value.
type limitFunc func(conditions) Limit

// conditions are what a limit depends on.
type conditions struct {
	*task.Group
	*machine
	synced, secure bool
	timeout        time.Duration
	outcome        *Outcome
}

// setLimit gives an outcome's main figure its limit, if there is one. m may be nil.
func (m *machine) setLimit(ctx context.Context, w Workload, b *broker, o *Outcome) error {
	if m == nil || w.limit == nil || o.Status != Measured || !b.IsLocal() {
		return nil
	}
	return task.Run(ctx, func(g *task.Group) {
		limit := w.limit(conditions{g, m, b.syncs(), b.portFor(w).TLS != nil, b.Timeout, o})
		main := &o.Figures[0]
		if main.Median <= 0 || limit.Value <= 0 {
			return
		}
		limit.Share = limit.Value / main.Median
		if main.IsRate() {
			limit.Share = 1 / limit.Share
		}
		main.Limit = &limit
	})
}

// once gives all brokers the same limit. key tells apart those with one name.
func (c conditions) once(name, key string, measure func() float64) Limit {
	if _, ok := c.known[name+key]; !ok {
		c.known[name+key] = measure()
	}
	return Limit{Name: name, Value: c.known[name+key]}
}

func (c conditions) bareName(job string) string {
	if c.secure {
		return "bare " + job + ", TLS"
	}
	return "bare " + job
}

// lower is the tighter of two limits on a rate.
func lower(a, b Limit) Limit {
	if a.Value < b.Value {
		return a
	}
	return b
}

// perSecond turns a limit on the microseconds of one operation into one on the rate of some at once.
func (l Limit) perSecond(atOnce int) Limit {
	return Limit{Name: l.Name, Value: float64(atOnce) * 1e6 / l.Value}
}

func (c conditions) loopbackLimit(s shape) Limit {
	return Limit{Name: "loopback", Value: c.LoopbackBytesPerSecond / float64(s.bodyBytes)}
}

func appendLimit(s shape) limitFunc {
	return func(c conditions) Limit {
		if s.bodyBytes >= kibibyte.bodyBytes && c.synced && !c.secure && !c.InMemory {
			return lower(c.loopbackLimit(s), Limit{Name: "the disk", Value: c.DiskBytesPerSecond / float64(s.bodyBytes)})
		}
		return c.once(c.bareName("append"), fmt.Sprint(s, c.synced), func() float64 { return c.bareAppendRate(s) })
	}
}

func replayLimit(s shape, consumers int, options consumeOptions) limitFunc {
	return func(c conditions) Limit {
		if s == large && !c.secure {
			return c.loopbackLimit(s)
		}
		key := fmt.Sprint(s, consumers, options.ackEvery)
		return c.once(c.bareName("replay"), key, func() float64 { return c.bareReplayRate(s, consumers, options) })
	}
}

func classicLimit(c conditions) Limit {
	return lower(appendLimit(tiny)(c), replayLimit(tiny, 1, inBulk)(c))
}

func roundTripLimit(c conditions) Limit {
	return Limit{Name: "round trip", Value: c.RoundTripMicroseconds}
}

func confirmLimit(c conditions) Limit {
	if !c.synced {
		return roundTripLimit(c)
	}
	return Limit{Name: "sync + round trip", Value: c.SyncMicroseconds + c.RoundTripMicroseconds}
}

// declareLimit has a sync in either mode, since a declare must last.
func declareLimit(c conditions) Limit {
	c.synced = true
	return confirmLimit(c).perSecond(1)
}

func manyConfirmsLimit(c conditions) Limit {
	echo := c.once("bare echo", "", func() float64 { return box.RoundTripRate(c.Group, c.probeTime, manyPublishers) })
	return lower(confirmLimit(c).perSecond(manyPublishers), echo)
}

// clientLimit is the rate at which the client library alone would use every core.
func clientLimit(c conditions) Limit {
	return Limit{Name: "the client", Value: max(c.outcome.Figure(clientCPUFigure).Median, 1e-3)}.perSecond(c.Cores)
}

func wearLimit(c conditions) Limit {
	if !c.synced {
		return Limit{Name: "the payload", Value: 1}
	}
	return Limit{Name: "a page a sync", Value: box.PageBytes / float64(typical.bodyBytes)}
}

func storedLimit(conditions) Limit { return Limit{Name: "the payload", Value: float64(tiny.bodyBytes)} }

func startLimit(c conditions) Limit {
	return c.once("program start", "", func() float64 {
		return 1000 / box.BestRate(c.Group, c.probeTime, 1, 1, func(g *task.Group, _ int) time.Duration {
			return box.Time(g, func() { g.Check(private.RunNothing(g)) })
		})
	})
}
