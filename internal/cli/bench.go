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
	"runnel/internal/cli/command"
)

var (
	benchDirOption     = command.Option{Name: "dir", Placeholder: "DIR", Summary: "a folder on the disk to measure (default: TMPDIR, else /var/tmp)"}
	workloadsOption    = command.Option{Name: "workloads", Placeholder: "LIST", Summary: "names or patterns, such as 'publish-16,replay-*' (default: all)"}
	durationOption     = command.Option{Name: "duration", Placeholder: "DURATION", Summary: "choose counts that take about so long (default: 1m a broker)"}
	scaleOption        = command.Option{Name: "scale", Placeholder: "X", Summary: "use fixed counts instead: X times those of --list"}
	roundsOption       = command.Option{Name: "rounds", Placeholder: "N", Summary: "rounds of each workload (default: 3, fewer if time is short)"}
	benchTimeoutOption = command.Option{Name: "timeout", Placeholder: "DURATION", Summary: "how long a broker may make no progress (default: 1m)"}
	listOption         = command.Option{Name: "list", Summary: "list the workloads, and run none"}
	benchstatOption    = command.Option{Name: "benchstat", Summary: "print Go's benchmark format, a line for each round"}
)

var benchCommand = command.Command{
	Name:    "bench",
	Aliases: []string{"benchmark", "perf", "load"},
	Summary: "Measure this box, or compare brokers",
	Details: `Starts a private broker in a temporary folder, measures the disk and loopback,
runs the workloads for about a minute, and prints each result with its share of
what the box allows. It checks what it reads, and leaves nothing behind.

With --url it measures any AMQP 0-9-1 or MQTT brokers instead, in turns and on
queues and topics of its own. Ratios are to the first. Flags marked * follow
their broker's --url.

  runnel bench --dir /mnt/card --sync always,interval
  runnel bench --url old=amqp://localhost:5673 --pid 812 --private

A password comes from --password-file, ` + command.PasswordVariable + ` or a prompt. It is
refused in --url, where other users could see it.`,
	Options: []command.Option{
		benchDirOption, syncOption, workloadsOption, durationOption, scaleOption, roundsOption, benchTimeoutOption,
		listOption, command.JSONOption, benchstatOption, benchURLOption, privateOption,
		pidOption, benchDataDirOption, tlsPortOption, benchPasswordOption, benchCAOption, benchCertOption, benchKeyOption,
	},
	Run: runBench,
}

func runBench(c command.Call) error {
	plan, err := benchPlan(c)
	if err != nil {
		return err
	}
	if c.Has(listOption) {
		return c.Print(plan.Workloads, func(w io.Writer) { bench.WriteWorkloads(w, plan.Workloads) })
	}
	plan.Targets, err = benchTargets(c)
	if err != nil {
		return err
	}
	if plan.Scale == 0 && plan.Duration == 0 {
		plan.Duration = time.Minute * time.Duration(len(plan.Targets))
	}
	if err := plan.Validate(); err != nil {
		return command.WithStatus(command.ExitUsage, err)
	}
	ctx, stop := untilBenchInterrupted(c)
	report, err := bench.Run(ctx, plan, benchDir(c), c.Process)
	stop()
	if errors.Is(err, load.ErrUnreachable) {
		return command.WithStatus(command.ExitUnreachable, err)
	}
	if report.Failed() {
		err = errors.Join(err, errors.New("some workloads failed"))
	}
	if len(report.Comparisons) == 0 {
		return err
	}
	report.Version = c.Version
	if c.Has(benchstatOption) {
		return errors.Join(err, c.Print(report, func(w io.Writer) { bench.WriteBenchstat(w, report) }))
	}
	return errors.Join(err, c.Print(report, func(w io.Writer) { bench.WriteTable(w, report, benchDir(c)) }))
}

// benchPlan reads all but the brokers.
func benchPlan(c command.Call) (plan load.Plan, err error) {
	if c.Has(benchstatOption) && (c.Has(command.JSONOption) || c.Has(listOption)) {
		return plan, command.UsageErrorf("--benchstat cannot go with --json or --list")
	}
	if c.Has(benchDirOption) && c.Value(benchDirOption) == "" {
		return plan, command.UsageErrorf("--dir is empty")
	}
	plan.Rounds, err = strconv.Atoi(c.ValueOr(roundsOption, "0"))
	if c.Has(roundsOption) && (err != nil || plan.Rounds < 1) {
		return plan, c.BadValue(roundsOption, fmt.Errorf("want a whole number from 1 to %d", load.MaxRounds))
	}
	plan.Scale, err = strconv.ParseFloat(c.ValueOr(scaleOption, "0"), 64)
	if c.Has(scaleOption) && (err != nil || plan.Scale <= 0) {
		return plan, c.BadValue(scaleOption, fmt.Errorf("want a number above 0 and at most %d", load.MaxScale))
	}
	plan.Workloads, err = load.Select(listed(c, workloadsOption))
	if err != nil {
		return plan, command.UsageErrorf("%w; --list names them", err)
	}
	plan.Duration, err = benchDuration(c, durationOption)
	return plan, err
}

// benchDuration returns 0 for a flag that was not given.
func benchDuration(c command.Call, o command.Option) (time.Duration, error) {
	duration, err := time.ParseDuration(c.Value(o))
	if c.Has(o) && (err != nil || duration <= 0 || duration > load.MaxDuration) {
		return 0, c.BadValue(o, errors.New("want a duration such as 30s or 5m, of at most 24h"))
	}
	return duration, nil
}

// listed returns the items of a flag that may be repeated or hold commas.
func listed(c command.Call, o command.Option) (items []string) {
	for _, list := range c.Values(o) {
		items = append(items, strings.Split(list, ",")...)
	}
	return items
}

// benchDir prefers /var/tmp to /tmp, which is often in memory.
func benchDir(c command.Call) string {
	fallback := "/var/tmp"
	if _, err := os.Stat(fallback); err != nil {
		fallback = "/tmp"
	}
	return cmp.Or(c.Value(benchDirOption), c.Variable("TMPDIR"), fallback)
}

// untilBenchInterrupted leaves time to clean up after Ctrl-C or a lost terminal.
// A second signal ends the process, in case a broker will not let that finish.
func untilBenchInterrupted(c command.Call) (context.Context, func()) {
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	c.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		c.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		select {
		case <-signals:
			cancel(command.ErrInterrupted)
		case <-ctx.Done():
		}
		signal.Stop(signals)
	}()
	return ctx, func() { cancel(nil) }
}
