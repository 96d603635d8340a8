package test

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
		sh := shell{t: t}.with("RUNNEL_CONFIG=/absent.toml", "RUNNEL_LIMITS_MAX_QUEUES=1")
		report := printedJSON[benchReport](sh.ok("bench", "--dir", dir, "--scale", "0.0005", "--json",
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
		expectEqual(t, "the brokers left", len(brokersIn(dir)), 0)
		expectEmptyFolder(t, dir)
	}
}

func TestBenchComparesBrokersAndTouchesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	const password = "never-to-be-shown"
	b := newTLSBroker(t).started()
	admin := b.shell(t)
	admin.with("RUNNEL_PASSWORD="+password).ok("users", "add", "ann")
	admin.ok("streams", "create", "theirs")
	before := admin.ok("definitions", "export").text

	_, tlsPort, _ := strings.Cut(b.ports.AMQPS, ":")
	args := []string{"bench", "--dir", t.TempDir(), "--scale", "0.0005", "--rounds", "1", "--workloads", "ordinary-tls,stored-16,restart-streams",
		"--url", "theirs=amqp://ann@" + b.amqpAddr, "--pid", fmt.Sprint(b.cmd.Process.Pid), "--data-dir", b.dataDir,
		"--tls-port", tlsPort, "--ca-file", b.dir + "/ca"}
	j := shell{t: t}.with("RUNNEL_PASSWORD=" + password).start(slices.Concat(args, []string{"--sync", "interval"})...)
	printed{t, j.end(0, "write up to about", `\[1/3\] ordinary-tls on theirs, round 1 of 1`) + j.text()}.shows(
		`^Broker theirs: runnel.*, amqp://ann@127`, `^Broker private-interval: .*"interval"$`,
		`^ordinary-tls rate, msg/s \S+ \S+ \S+×$`, `^ share of the client \S+% \S+%$`, `^stored-16 stored, B/msg \d`,
		`^restart-streams skipped on theirs: only a private broker`,
	).lacks(password)
	admin.ok("definitions", "export").is(before)

	shell{t: t}.with("RUNNEL_PASSWORD=wrong").fails(3, "theirs cannot be reached.*403", args...).is("")
}

func TestBenchWarnsOfAFolderInMemory(t *testing.T) {
	t.Parallel()
	const dir = "/dev/shm"
	if room, err := machine.Room(dir); err != nil || room < 16<<20 || !machine.InMemory(dir) {
		t.Skip("this test needs room in a tmpfs at " + dir)
	}
	j := shell{t: t}.start("bench", "--dir", dir, "--workloads", "idle", "--duration", "1s")
	printed{t, j.end(0, "/dev/shm is in memory")}.shows("^Disk /dev/shm .in memory")
}

// startLongBench returns after the first of a thousand rounds.
func startLongBench(t *testing.T, dir, workload string, flags ...string) job {
	t.Helper()
	j := shell{t: t}.start(slices.Concat([]string{"bench", "--dir", dir, "--json", "--rounds", "1000", "--scale", "0.001",
		"--workloads", workload}, flags)...)
	j.awaitLine(t, workload+" on private, round 1 of")
	return j
}

func TestBenchCleansUpWhenInterrupted(t *testing.T) {
	t.Parallel()
	b, dir := startBroker(t), t.TempDir()
	before := b.shell(t).ok("definitions", "export").text
	// The stream of a replay stays from round to round.
	j := startLongBench(t, dir, "prefetch-1", "--url", "amqp://"+b.amqpAddr, "--private")
	j.signal(t, syscall.SIGINT)
	j.end(130, "interrupted")
	b.shell(t).ok("definitions", "export").is(before)
	expectEqual(t, "the brokers left", len(brokersIn(dir)), 0)
	expectEmptyFolder(t, dir)
}

func TestThePrivateBrokerDiesWithBench(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	j := startLongBench(t, dir, "idle-connections")
	expectEqual(t, "the brokers", len(brokersIn(dir)), 1)
	j.signal(t, syscall.SIGKILL)
	j.awaitExit(t)
	eventually(t, "the broker to die", func() bool { return len(brokersIn(dir)) == 0 })

	shell{t: t}.ok("bench", "--dir", dir, "--workloads", "idle", "--duration", "1s").shows(`^idle 1 \S+ MiB`)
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
	report := printedJSON[benchReport](printed{t, j.end(1, "some workloads failed")})
	expectEqual(t, "the status", report.Workloads[0].Outcomes[0].Status, "failed")
	expectEmptyFolder(t, dir)
}
