package commands

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	machine "runnel/internal/bench/box"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// benchReport spells out the JSON that scripts rely on.
type benchReport struct {
	Complete bool
	Box      struct {
		SyncMicroseconds float64 `json:"sync_us"`
	}
	Brokers   []struct{ Name, Product, URL, Sync string }
	Workloads []struct {
		Name     string
		Count    int
		Outcomes []struct {
			Broker, Status, Reason string
			Figures                []struct {
				Name, Unit    string
				Median, Ratio float64
				Rounds        []float64
				Limit         struct {
					Name         string
					Value, Share float64
				}
			}
		}
	}
}

func expectEmptyFolder(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("%s still holds %v, %v", dir, left, err)
	}
}

// brokersIn returns the running processes whose data folder is below dir.
func brokersIn(dir string) (pids []int) {
	commandLines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commandLines {
		if words, _ := os.ReadFile(path); strings.Contains(string(words), "serve\x00--data-dir\x00"+dir+"/") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestBenchMeasuresAPrivateBroker(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		workloads                    string
		selected, firstCount, rounds int
	}{
		{"classic-16,latency-confirm,ordinary,stored-16", 4, 1000, 1},
		{"*-tls", 3, 100, 1},
		{"restart-*", 2, 1000, 2},
	} {
		dir := t.TempDir()
		// Either would stop a broker that heeded it.
		sh := harness.Shell{T: t}.With("RUNNEL_CONFIG=/absent.toml", "RUNNEL_LIMITS_MAX_QUEUES=1")
		report := harness.PrintedJSON[benchReport](sh.Ok("bench", "--dir", dir, "--scale", "0.0005", "--json",
			"--rounds", fmt.Sprint(c.rounds), "--workloads", c.workloads))
		if !report.Complete || report.Box.SyncMicroseconds <= 0 || report.Brokers[0].Sync != "always" ||
			len(report.Workloads) != c.selected || report.Workloads[0].Count != c.firstCount {
			t.Errorf("%s: got %+v", c.workloads, report)
		}
		for _, w := range report.Workloads {
			o := w.Outcomes[0]
			if o.Status != "measured" || len(o.Figures[0].Rounds) != c.rounds || o.Figures[0].Limit.Name == "" || o.Figures[0].Limit.Share <= 0 {
				t.Errorf("%s: %+v", w.Name, o)
			}
		}
		harness.ExpectEqual(t, "the brokers left", len(brokersIn(dir)), 0)
		expectEmptyFolder(t, dir)
	}
}

func TestBenchComparesBrokersAndTouchesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	const password = "never-to-be-shown"
	b := harness.NewTLSBroker(t).Started()
	admin := b.Shell(t)
	admin.With("RUNNEL_PASSWORD="+password).Ok("users", "add", "ann")
	admin.Ok("streams", "create", "theirs")
	before := admin.Ok("definitions", "export").Text

	_, tlsPort, _ := strings.Cut(b.AMQPSAddr, ":")
	args := []string{"bench", "--dir", t.TempDir(), "--scale", "0.0005", "--rounds", "1", "--workloads", "ordinary-tls,stored-16,restart-streams",
		"--url", "theirs=amqp://ann@" + b.AMQPAddr, "--pid", fmt.Sprint(b.Cmd.Process.Pid), "--data-dir", b.DataDir,
		"--tls-port", tlsPort, "--ca-file", b.Dir + "/ca"}
	j := harness.Shell{T: t}.With("RUNNEL_PASSWORD=" + password).Start(slices.Concat(args, []string{"--sync", "interval"})...)
	harness.Printed{T: t, Text: j.End(0, "write up to about", `\[1/3\] ordinary-tls on theirs, round 1 of 1`) + j.Text()}.Shows(
		`^Broker theirs: runnel.*, amqp://ann@127`, `^Broker private-interval: .*"interval"$`,
		`^ordinary-tls rate, msg/s \S+ \S+ \S+×$`, `^ share of the client \S+% \S+%$`, `^stored-16 stored, B/msg \d`,
		`^restart-streams skipped on theirs: only a private broker`,
	).Lacks(password)
	admin.Ok("definitions", "export").Is(before)

	harness.Shell{T: t}.With("RUNNEL_PASSWORD=wrong").Fails(3, "theirs cannot be reached.*403", args...).Is("")
}

func TestBenchWarnsOfAFolderInMemory(t *testing.T) {
	t.Parallel()
	const dir = "/dev/shm"
	if room, err := machine.Room(dir); err != nil || room < 16<<20 || !machine.InMemory(dir) {
		testenv.Unavailable(t, "this test needs room in a tmpfs at %s", dir)
	}
	j := harness.Shell{T: t}.Start("bench", "--dir", dir, "--workloads", "idle", "--duration", "1s")
	harness.Printed{T: t, Text: j.End(0, "/dev/shm is in memory")}.Shows("^Disk /dev/shm .in memory")
}

// startLongBench returns after the first of a thousand rounds.
func startLongBench(t *testing.T, dir, workload string, flags ...string) harness.Job {
	t.Helper()
	j := harness.Shell{T: t}.Start(slices.Concat([]string{"bench", "--dir", dir, "--json", "--rounds", "1000", "--scale", "0.001",
		"--workloads", workload}, flags)...)
	j.AwaitLine(t, workload+" on private, round 1 of")
	return j
}

func TestBenchCleansUpWhenInterrupted(t *testing.T) {
	t.Parallel()
	b, dir := harness.StartBroker(t), t.TempDir()
	before := b.Shell(t).Ok("definitions", "export").Text
	// The stream of a replay stays from round to round.
	j := startLongBench(t, dir, "prefetch-1", "--url", "amqp://"+b.AMQPAddr, "--private")
	j.Signal(t, syscall.SIGINT)
	j.End(130, "interrupted")
	b.Shell(t).Ok("definitions", "export").Is(before)
	harness.ExpectEqual(t, "the brokers left", len(brokersIn(dir)), 0)
	expectEmptyFolder(t, dir)
}

func TestThePrivateBrokerDiesWithBench(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	j := startLongBench(t, dir, "idle-connections")
	harness.ExpectEqual(t, "the brokers", len(brokersIn(dir)), 1)
	j.Signal(t, syscall.SIGKILL)
	j.AwaitExit(t)
	eventually(t, "the broker to die", func() bool { return len(brokersIn(dir)) == 0 })

	harness.Shell{T: t}.Ok("bench", "--dir", dir, "--workloads", "idle", "--duration", "1s").Shows(`^idle 1 \S+ MiB`)
	expectEmptyFolder(t, dir)
}

func TestBenchReportsAPrivateBrokerThatDies(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	j := startLongBench(t, dir, "idle-connections")
	pids := brokersIn(dir)
	if len(pids) != 1 {
		t.Fatalf("the brokers are %v", pids)
	}
	must(t, syscall.Kill(pids[0], syscall.SIGKILL))
	report := harness.PrintedJSON[benchReport](harness.Printed{T: t, Text: j.End(1, "some workloads failed")})
	harness.ExpectEqual(t, "the status", report.Workloads[0].Outcomes[0].Status, "failed")
	expectEmptyFolder(t, dir)
}
