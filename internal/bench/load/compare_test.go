package load

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"runnel/internal/bench/task"
)

func TestCompareAlternatesBrokersAndGoesOnAfterARefusal(t *testing.T) {
	a, b := (&fakeBroker{}).start(t), (&fakeBroker{noClassic: true}).start(t)
	a.Name, b.Name = "a", "b"
	workloads, err := Select([]string{"idle", "classic-16", "replay-1k"})
	if err != nil {
		t.Fatal(err)
	}
	var turns []string
	progress := func(step Step) {
		if step.Main != nil || step.Err != nil {
			turns = append(turns, fmt.Sprintf("%s on %s, round %d", step.Workload, step.Broker, step.Round))
		}
	}
	report, err := Compare(t.Context(), Plan{Targets: []Target{a, b}, Workloads: workloads, Rounds: 2, Scale: 0.001, Progress: progress})
	if err != nil || report.Failed() {
		t.Fatalf("got %+v, %v", report, err)
	}

	want := "classic-16 on a, round 1; classic-16 on b, round 1; classic-16 on a, round 2; " +
		"replay-1k on a, round 1; replay-1k on b, round 1; replay-1k on a, round 2; replay-1k on b, round 2"
	if got := strings.Join(turns, "; "); got != want {
		t.Errorf("turns: %s", got)
	}
	for i, status := range []Status{Skipped, Refused, Measured} {
		if got := report.Comparisons[i].Outcomes[1]; got.Status != status {
			t.Errorf("%s: %+v, want it %s", report.Comparisons[i].Workload, got, status)
		}
	}
	replay := report.Comparisons[2]
	base, other := replay.Outcomes[0].Figures[0], replay.Outcomes[1].Figures[0]
	if replay.Count != 500 || len(other.Rounds) != 2 || other.Ratio != other.Median/base.Median {
		t.Errorf("replay = %+v", replay)
	}
}

func TestCompareRefusesABadPlanWithoutShowingPasswords(t *testing.T) {
	good := (&fakeBroker{}).start(t)
	with := func(url string) []Target { return []Target{{URL: url}} }
	for text, plan := range map[string]Plan{
		"no broker":             {Rounds: 1, Scale: 1},
		"rounds is 1001":        {Targets: []Target{good}, Rounds: 1001, Scale: 1},
		"two brokers are named": {Targets: []Target{good, good}, Scale: 1},
		"scale is NaN":          {Targets: []Target{good}, Rounds: 1, Scale: math.NaN()},
		"bad URL":               {Targets: with("amqp://guest:secret@127.0.0.1:port"), Rounds: 1, Scale: 1},
		"403 wrong password":    {Targets: with(strings.Replace(good.URL, "//", "//guest:secret@", 1)), Rounds: 1, Scale: 1},
	} {
		_, err := Compare(t.Context(), plan)
		wantFailure(t, err, text)
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%v shows the password", err)
		}
	}
}

func TestURLsHaveTheUsualDefaults(t *testing.T) {
	for url, want := range map[string]string{
		"amqp://localhost":            "localhost:5672 / \x00guest\x00guest tls=false local=true",
		"amqp://pump:1/%2f":           "pump:1 / \x00guest\x00guest tls=false local=false",
		"amqps://ann:p%40ss@[::1]/v1": "[::1]:5671 v1 \x00ann\x00p@ss tls=true local=true",
	} {
		var b *broker
		if err := task.Run(t.Context(), func(g *task.Group) { b = newBroker(g, Target{URL: url}) }); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%s %s %s tls=%v local=%v", b.Name, b.main.VHost, b.main.Login.Response(), b.secure != nil, b.IsLocal()); got != want {
			t.Errorf("%s: got %q", url, got)
		}
	}
}
