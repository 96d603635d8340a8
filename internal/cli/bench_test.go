package cli

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/internal/box"
	"runnel/internal/load"
)

func TestBenchMistakes(t *testing.T) {
	const url = "--url amqp://127.0.0.1:1 "
	for line, want := range map[string]string{
		"--pid 7":                        "--pid must follow its broker's --url",
		"--data-dir x":                   "--dir says where the private broker goes",
		"--dir=":                         "--dir is empty",
		"--workloads seek,sek":           `no workload matches "sek"; --list`,
		"--rounds 0":                     "from 1 to 1000",
		"--rounds 1001":                  "from 1 to 1000",
		"--scale NaN":                    "above 0 and at most 100",
		"--scale 0":                      "above 0 and at most 100",
		"--scale 1 --duration 1m":        "give one of them",
		"--duration 10":                  "such as 30s",
		"--duration 10ms":                "from 1s",
		"--timeout -1s":                  "such as 30s",
		"--sync never":                   "want always, interval",
		"--sync always,always":           "want always, interval",
		"--json --benchstat":             "cannot go with",
		"--url nonsense":                 "want amqp://",
		"--url a/b=amqp://127.0.0.1:1":   "want a NAME",
		"--url amqp://u:secret@[::1]:1":  "--url holds a password",
		"--url u:secret=@127.0.0.1:1":    "want a NAME",
		"--url amqp://u:secret@[::1]:x":  "want amqp://",
		url + "--pid x":                  "want a process ID",
		url + "--pid 1 --pid 2":          "given twice",
		url + "--tls-port 70000":         "from 1 to 65535",
		url + "--ca-file x":              "not amqps://",
		url + "--tls-port 2 --ca-file /": "cannot read the CA file",
		strings.Repeat(url, 9):           "at most 8",
	} {
		got := runCommand(nil, strings.Fields("bench "+line)...)
		if got.wantOneLine(t, exitUsage, want); strings.Contains(got.stderr, "secret") {
			t.Errorf("%q shows the password", got.stderr)
		}
	}
}

func TestBenchFlagsBelongToTheURLBeforeThem(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("from the file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := benchCommand.parse(process{environ: []string{"RUNNEL_PASSWORD=from the variable"}}, strings.Fields(
		"--url old=amqp://localhost:1 --timeout 5s --pid 7 --tls-port 9 --url amqp://ann@localhost:2?heartbeat=5 --data-dir d "+
			"--url amqp://bo@localhost:3 --password-file "+file+" --pid 8"))
	if err != nil {
		t.Fatal(err)
	}
	const timeout = 5 * time.Second
	want := []load.Target{
		{Name: "old", URL: "amqp://localhost:1", TLSURL: "amqps://localhost:9", PID: 7, Timeout: timeout},
		{URL: "amqp://ann@localhost:2?heartbeat=5", Password: "from the variable", DataDir: "d", Timeout: timeout},
		{URL: "amqp://bo@localhost:3", Password: "from the file", PID: 8, Timeout: timeout},
	}
	if got, err := c.benchTargets(); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBenchReports(t *testing.T) {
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
	wantText(func(w io.Writer) { writeBench(w, alone, "/card") }, `Box       Pi, linux/arm, 4 cores
Disk      /card: 20 MiB/s, and 12.0 ms for a sync
Loopback  1 GiB/s, and 90.0 µs for a round trip
Broker    a: Old 1, amqp://a:5672

WORKLOAD  COUNT  RESULT      SHARE  OF THE LIMIT     ALSO
publish   40k    300k msg/s  20%    1.50M, the disk  2.00 µs/msg CPU
classic   -      refused     -      -                -

classic refused on a: streams\x1b only
`)
	wantText(func(w io.Writer) { writeBench(w, both, "") }, `
WORKLOAD  FIGURE             a        b
publish   rate, msg/s        300k     1.20M  4.00×
          share of the disk  20%      80%
          CPU, µs/msg        2.00     -
classic   rate, msg/s        refused  1.20M  4.00×
          share of the disk  -        80%
`)
	wantText(both.WriteBenchstat, "\nUnit rate-msg/s better=higher\nBenchmarkLoad/workload=publish/broker=a-",
		" 40000 200000 rate-msg/s 2e-06 cpu-sec/msg\n", " 40000 400000 rate-msg/s 2e-06 cpu-sec/msg\n", " 20 1.2e+06 rate-msg/s\n")
}
