package load

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// The bounds of a Plan.
const (
	MaxTargets  = 8
	MaxRounds   = 1000
	MaxScale    = 100 // keeps the largest count within a 32-bit int
	MinDuration = time.Second
	MaxDuration = 24 * time.Hour
)

// usualRounds are the fewest whose median ignores one bad round.
const usualRounds = 3

// Plan is a comparison to run.
type Plan struct {
	Targets   []Target // the first is the baseline for ratios
	Workloads []Workload

	// Either Scale multiplies each workload's count, or counts are chosen so
	// that the run takes about Duration. The other is zero.
	Scale    float64
	Duration time.Duration

	// Rounds may be zero for the usual number, or fewer if Duration is short.
	Rounds int

	// Dir is an empty folder in which to measure this machine, on the disk that
	// its brokers use. Without one, results get no limits.
	Dir string

	// Both may be nil. Announce is called once, before the workloads, and
	// Progress before and after each round.
	Announce func(Forecast)
	Progress func(Step)
}

// Step is a round that starts or has ended.
type Step struct {
	Workload, Broker string
	Number           int // of the workload in the plan, from 1
	Round, Rounds    int // Rounds is 0 for a trial that chooses the count

	// At the end, one of these is set.
	Main *Metric
	Err  error
}

// Validate finds a number that is out of bounds, and does nothing else.
func (p Plan) Validate() error {
	switch {
	case len(p.Targets) == 0:
		return errors.New("there is no broker to measure")
	case len(p.Targets) > MaxTargets:
		return fmt.Errorf("there are %d brokers, but at most %d can be compared", len(p.Targets), MaxTargets)
	case p.Rounds < 0 || p.Rounds > MaxRounds:
		return fmt.Errorf("rounds is %d, but must be from 1 to %d", p.Rounds, MaxRounds)
	case p.Duration != 0 && p.Scale != 0:
		return errors.New("a scale and a duration both set the counts; give one of them")
	case p.Duration != 0 && (p.Duration < MinDuration || p.Duration > MaxDuration):
		return fmt.Errorf("the duration is %v, but must be from %v to %v", p.Duration, MinDuration, MaxDuration)
	case p.Duration == 0 && (math.IsNaN(p.Scale) || p.Scale <= 0 || p.Scale > MaxScale):
		return fmt.Errorf("the scale is %v, but must be above 0 and at most %d", p.Scale, MaxScale)
	}
	return nil
}

func (p Plan) scaled(w Workload) int { return max(int(math.Round(float64(w.Count)*p.Scale)), 1) }

func (p Plan) rounds(w Workload) int {
	switch {
	case p.Rounds != 0:
		return p.Rounds
	case p.Duration != 0 && w.oneRound:
		return 1
	}
	return usualRounds
}
