package load

import (
	"testing"
	"time"
)

const firstTrial, allowed = 1000, 2 * time.Second

// simulate calibrates a workload whose times are known, and returns its last run and all the time taken.
func simulate(p calibration, fixed, fillEach, workEach time.Duration) (last size, taken time.Duration) {
	for next := (size{count: firstTrial}); next.count != 0; {
		spent := cost{fill: fillEach * time.Duration(next.count), work: workEach * time.Duration(next.count)}
		whole := spent.fill + time.Duration(max(next.rounds, 1))*(fixed+spent.work)
		last, taken = next, taken+whole
		if next.rounds != 0 {
			break
		}
		next = p.after(next.count, spent, whole, allowed-taken)
	}
	return last, taken
}

func TestCountsFillTheTimeOnAnyBox(t *testing.T) {
	const most = 4_000_000
	const us, ms = time.Microsecond, time.Millisecond
	for _, c := range []struct {
		name                      string
		fixed, fillEach, workEach time.Duration
		rounds                    int
	}{
		{"a server", ms, 0, us, 3},
		{"a small board", 20 * ms, 0, 30 * us, 3},
		{"a replay of a slow card", 100 * ms, 100 * us, us, 3},
		{"setting up takes long", 600 * ms, 0, 20 * us, 1},
	} {
		last, taken := simulate(calibration{most: most, rounds: 3}, c.fixed, c.fillEach, c.workEach)
		if last.rounds != c.rounds || last.count < 2*firstTrial || (taken-allowed).Abs() > allowed/100 {
			t.Errorf("%s: ran %+v, in %v", c.name, last, taken)
		}
	}

	if last, _ := simulate(calibration{most: most, rounds: 3}, ms, 0, 10*time.Nanosecond); last != (size{most, 3}) {
		t.Errorf("a fast box ran %+v, want the count of scale 1", last)
	}
	if last, _ := simulate(calibration{most: most, rounds: 3}, 0, 0, 3*ms); last != (size{firstTrial, 0}) {
		t.Errorf("without time it ran %+v, want only the trial", last)
	}
	if last, _ := simulate(calibration{most: most, rounds: 5, keepRounds: true}, 0, 0, 3*ms); last != (size{firstTrial, 5}) {
		t.Errorf("asked for five rounds it ran %+v", last)
	}
}

func TestARunSizedByTimeGivesBrokersOneCount(t *testing.T) {
	t.Parallel()
	a, b := &fakeBroker{}, &fakeBroker{}
	plan := Plan{Targets: []Target{a.start(t), b.start(t)}, Duration: MinDuration, Rounds: 2}
	plan.Workloads, _ = Select([]string{"prefetch-1"})
	report, err := Compare(t.Context(), plan)
	if err != nil || report.Failed() || !report.Complete {
		t.Fatalf("got %+v, %v", report, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	got := report.Comparisons[0]
	if len(a.acks) != len(b.acks) || len(a.acks) <= 2*got.Count || len(got.Outcomes[1].Figures[0].Rounds) != 2 {
		t.Errorf("%d and %d messages were read for %+v", len(a.acks), len(b.acks), got)
	}
}
