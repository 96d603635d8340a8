package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"runnel/internal/bench"
	"runnel/internal/bench/load"
)

var (
	benchDirOption     = option{name: "dir", placeholder: "DIR", summary: "a folder on the disk to measure (default: TMPDIR, else /var/tmp)"}
	workloadsOption    = option{name: "workloads", placeholder: "LIST", summary: "names or patterns, such as 'publish-16,replay-*' (default: all)"}
	durationOption     = option{name: "duration", placeholder: "DURATION", summary: "choose counts that take about so long (default: 1m a broker)"}
	scaleOption        = option{name: "scale", placeholder: "X", summary: "use fixed counts instead: X times those of --list"}
	roundsOption       = option{name: "rounds", placeholder: "N", summary: "rounds of each workload (default: 3, fewer if time is short)"}
	benchTimeoutOption = option{name: "timeout", placeholder: "DURATION", summary: "how long a broker may make no progress (default: 1m)"}
	listOption         = option{name: "list", summary: "list the workloads, and run none"}
	benchstatOption    = option{name: "benchstat", summary: "print Go's benchmark format, a line for each round"}
)

var benchCommand = command{
	name:    "bench",
	aliases: []string{"benchmark", "perf", "load"},
	summary: "Measure this box, or compare brokers",
	details: `Starts a private broker in a temporary folder, measures the disk and loopback,
runs the workloads for about a minute, and prints each result with its share of
what the box allows. It checks what it reads, and leaves nothing behind.

With --url it measures any AMQP 0-9-1 brokers instead, in turns and on queues of
its own. Ratios are to the first. Flags marked * follow their broker's --url.

  runnel bench --dir /mnt/card --sync always,interval
  runnel bench --url old=amqp://localhost:5673 --pid 812 --private

A password comes from --password-file, ` + passwordVariable + ` or a prompt. It is
refused in --url, where other users could see it.`,
	options: []option{
		benchDirOption, syncOption, workloadsOption, durationOption, scaleOption, roundsOption, benchTimeoutOption,
		listOption, jsonOption, benchstatOption, benchURLOption, privateOption,
		pidOption, benchDataDirOption, tlsPortOption, benchPasswordOption, benchCAOption, benchCertOption, benchKeyOption,
	},
	run: runBench,
}

func runBench(c call) error {
	plan, err := c.benchPlan()
	if err != nil {
		return err
	}
	if c.has(listOption) {
		return c.print(plan.Workloads, func(w io.Writer) { bench.WriteWorkloads(w, plan.Workloads) })
	}
	plan.Targets, err = c.benchTargets()
	if err != nil {
		return err
	}
	if plan.Scale == 0 && plan.Duration == 0 {
		plan.Duration = time.Minute * time.Duration(len(plan.Targets))
	}
	if err := plan.Check(); err != nil {
		return withStatus(exitUsage, err)
	}
	ctx, stop := c.untilBenchInterrupted()
	report, err := bench.Run(ctx, plan, c.benchDir(), c.stderr, isTerminal(c.stderr))
	stop()
	if errors.Is(err, load.ErrUnreachable) {
		return withStatus(exitUnreachable, err)
	}
	if report.Failed() {
		err = errors.Join(err, errors.New("some workloads failed"))
	}
	if len(report.Comparisons) == 0 {
		return err
	}
	report.Version = currentVersion()
	if c.has(benchstatOption) {
		return errors.Join(err, c.print(report, report.WriteBenchstat))
	}
	return errors.Join(err, c.print(report, func(w io.Writer) { bench.WriteTable(w, report, c.benchDir()) }))
}

// benchPlan reads all but the brokers.
func (c call) benchPlan() (plan load.Plan, err error) {
	if c.has(benchstatOption) && (c.has(jsonOption) || c.has(listOption)) {
		return plan, usageErrorf("--benchstat cannot go with --json or --list")
	}
	if c.has(benchDirOption) && c.value(benchDirOption) == "" {
		return plan, usageErrorf("--dir is empty")
	}
	plan.Rounds, err = strconv.Atoi(c.valueOr(roundsOption, "0"))
	if c.has(roundsOption) && (err != nil || plan.Rounds < 1) {
		return plan, c.badValue(roundsOption, fmt.Errorf("want a whole number from 1 to %d", load.MaxRounds))
	}
	plan.Scale, err = strconv.ParseFloat(c.valueOr(scaleOption, "0"), 64)
	if c.has(scaleOption) && (err != nil || plan.Scale <= 0) {
		return plan, c.badValue(scaleOption, fmt.Errorf("want a number above 0 and at most %d", load.MaxScale))
	}
	plan.Workloads, err = load.Select(c.listed(workloadsOption))
	if err != nil {
		return plan, usageErrorf("%w; --list names them", err)
	}
	plan.Duration, err = c.benchDuration(durationOption)
	return plan, err
}

// benchDuration returns 0 for a flag that was not given.
func (c call) benchDuration(o option) (time.Duration, error) {
	duration, err := time.ParseDuration(c.value(o))
	if c.has(o) && (err != nil || duration <= 0 || duration > load.MaxDuration) {
		return 0, c.badValue(o, errors.New("want a duration such as 30s or 5m, of at most 24h"))
	}
	return duration, nil
}

// listed returns the items of a flag that may be repeated or hold commas.
func (c call) listed(o option) (items []string) {
	for _, list := range c.values(o) {
		items = append(items, strings.Split(list, ",")...)
	}
	return items
}

// benchDir prefers /var/tmp to /tmp, which is often in memory.
func (c call) benchDir() string {
	fallback := "/var/tmp"
	if _, err := os.Stat(fallback); err != nil {
		fallback = "/tmp"
	}
	return cmp.Or(c.value(benchDirOption), c.variable("TMPDIR"), fallback)
}

// untilBenchInterrupted leaves time to clean up after Ctrl-C or a lost terminal.
// A second signal ends the process, in case a broker will not let that finish.
func (c call) untilBenchInterrupted() (context.Context, func()) {
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	c.notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		c.notify(signals, syscall.SIGHUP)
	}
	go func() {
		select {
		case <-signals:
			cancel(errInterrupted)
		case <-ctx.Done():
		}
		signal.Stop(signals)
	}()
	return ctx, func() { cancel(nil) }
}
