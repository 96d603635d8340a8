package load

import (
	"math"
	"strings"
	"testing"
)

func TestCompareAlternatesBrokersAndGoesOnAfterARefusal(t *testing.T) {
	a, b := (&fakeBroker{}).start(t), (&fakeBroker{noClassic: true}).start(t)
	a.Name, b.Name = "a", "b"
	workloads, err := Select([]string{"idle", "classic-16", "replay-1k"})
	if err != nil {
		t.Fatal(err)
	}
	var progress strings.Builder
	report, err := Compare(t.Context(), Plan{[]Target{a, b}, workloads, 2, 0.001, &progress})
	if err != nil || report.Failed() {
		t.Fatalf("got %+v, %v", report, err)
	}

	var turns []string
	for line := range strings.Lines(progress.String()) {
		turn, _, _ := strings.Cut(line, ":")
		turns = append(turns, strings.TrimSuffix(turn, " of 2"))
	}
	want := "idle on a; idle on b; classic-16 on a, round 1; classic-16 on b; classic-16 on a, round 2; " +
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
		"no broker":          {Rounds: 1, Scale: 1},
		"rounds is 0":        {Targets: []Target{good}, Scale: 1},
		"scale is NaN":       {Targets: []Target{good}, Rounds: 1, Scale: math.NaN()},
		"must look like":     {Targets: with("amqp://guest:secret@127.0.0.1:port"), Rounds: 1, Scale: 1},
		"403 wrong password": {Targets: with(strings.Replace(good.URL, "//", "//guest:secret@", 1)), Rounds: 1, Scale: 1},
	} {
		_, err := Compare(t.Context(), plan)
		if wantFailure(t, err, text); err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%v shows the password", err)
		}
	}
}

func TestURLsHaveTheUsualDefaults(t *testing.T) {
	for url, want := range map[string]broker{
		"amqp://localhost":            {address: "localhost:5672", user: "guest", password: "guest", virtualHost: "/"},
		"amqp://localhost:1/%2f":      {address: "localhost:1", user: "guest", password: "guest", virtualHost: "/"},
		"amqps://ann:p%40ss@[::1]/v1": {address: "[::1]:5671", tls: true, user: "ann", password: "p@ss", virtualHost: "v1"},
	} {
		want.name, want.timeout = want.address, DefaultTimeout
		if got, err := (Target{URL: url}).resolve(); err != nil || *got != want {
			t.Errorf("%s: got %+v, %v", url, got, err)
		}
	}
}

func TestTableShowsMediansRatiosAndReasons(t *testing.T) {
	a, b := Outcome{Broker: "a", Status: Measured}, Outcome{Broker: "b", Status: Measured}
	for _, rate := range []float64{900_000, 100_000, 300_000} {
		a.add([]Metric{{"rate", "msg/s", rate}})
		b.add([]Metric{{"rate", "msg/s", 4 * rate}, {"CPU", "µs/msg", 0.25}})
	}
	b.relateTo(&a)
	report := Report{Brokers: []string{"a", "b"}, Rounds: 3, Comparisons: []Comparison{
		{Workload: "publish", Outcomes: []Outcome{a, b}},
		{Workload: "classic", Outcomes: []Outcome{a, {Broker: "b", Status: Refused, Reason: "streams only"}}},
	}}
	const want = `workload  median of 3  a     b        ratio
publish   rate, msg/s  300k  1.20M    4.00×
          CPU, µs/msg        0.250
classic   rate, msg/s  300k  refused

classic on b: streams only
`
	var got strings.Builder
	if err := report.WriteTable(&got); err != nil || got.String() != want {
		t.Errorf("got\n%s%v", got.String(), err)
	}
}
