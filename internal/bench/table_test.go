package bench

import (
	"io"
	"strings"
	"testing"

	"runnel/internal/bench/box"
	"runnel/internal/bench/load"
)

func TestReports(t *testing.T) {
	limit := func(share float64) *load.Limit { return &load.Limit{Name: "the disk", Value: 1.5e6, Share: share} }
	slow := load.Outcome{Broker: "a", Status: load.Measured, Figures: []load.Figure{
		{Name: "rate", Unit: "msg/s", Median: 3e5, Rounds: []float64{2e5, 4e5}, Limit: limit(0.2)},
		{Name: "cpu", Unit: "us/msg", Median: 2, Rounds: []float64{2, 2}},
	}}
	fast := load.Outcome{Broker: "b", Status: load.Measured, Figures: []load.Figure{
		{Name: "rate", Unit: "msg/s", Median: 1.2e6, Rounds: []float64{1.2e6}, Ratio: 4, Limit: limit(0.8)},
	}}
	refused := load.Outcome{Broker: "a", Status: load.Refused, Reason: "refused: streams\x1b only"}
	both := load.Report{
		Brokers: []load.Broker{{Name: "a", Product: "Old 1", URL: "amqp://a:5672"}, {Name: "b", Product: "runnel 1", Sync: "always"}},
		Comparisons: []load.Comparison{
			{Workload: "publish", Count: 40_000, Outcomes: []load.Outcome{slow, fast}},
			{Workload: "classic", Count: 20, Outcomes: []load.Outcome{refused, fast}},
		},
	}
	alone := both
	alone.Brokers = both.Brokers[:1]
	alone.Box = &box.Box{OS: "linux", Arch: "arm", Processor: "Pi", Cores: 4,
		SyncMicroseconds: 12_000, DiskBytesPerSecond: 20 << 20, LoopbackBytesPerSecond: 1 << 30, RoundTripMicroseconds: 90}

	wantText := func(write func(io.Writer), parts ...string) {
		t.Helper()
		var got strings.Builder
		write(&got)
		for _, part := range parts {
			if !strings.Contains(got.String(), part) {
				t.Errorf("got\n%s\nwhich lacks\n%s", got.String(), part)
			}
		}
	}
	wantText(func(w io.Writer) { WriteTable(w, alone, "/card") }, `Box       Pi, linux/arm, 4 cores
Disk      /card: 20 MiB/s, and 12.0 ms for a sync
Loopback  1 GiB/s, and 90.0 µs for a round trip
Broker    a: Old 1, amqp://a:5672

WORKLOAD  COUNT  RESULT      SHARE  OF THE LIMIT     ALSO
publish   40k    300k msg/s  20%    1.50M, the disk  2.00 µs/msg CPU
classic   -      refused     -      -                -

classic refused on a: streams\x1b only
`)
	wantText(func(w io.Writer) { WriteTable(w, both, "") }, `
WORKLOAD  FIGURE             a        b
publish   rate, msg/s        300k     1.20M  4.00×
          share of the disk  20%      80%
          CPU, µs/msg        2.00     -
classic   rate, msg/s        refused  1.20M  4.00×
          share of the disk  -        80%
`)
	wantText(func(w io.Writer) { WriteBenchstat(w, both) }, "\nUnit rate-msg/s better=higher\nBenchmarkLoad/workload=publish/broker=a-",
		" 40000 200000 rate-msg/s 2e-06 cpu-sec/msg\n", " 40000 400000 rate-msg/s 2e-06 cpu-sec/msg\n", " 20 1.2e+06 rate-msg/s\n")
}
