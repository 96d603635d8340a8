// Loadgen measures AMQP 0-9-1 brokers side by side. Run it with --help.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"

	"runnel/internal/load"
)

const usage = `Usage: loadgen --url [NAME=]URL [--pid PID] [--url ...] [options]

Measures AMQP 0-9-1 brokers side by side, on queues of its own that it deletes.
The brokers take turns. Figures are medians, and ratios are to the first broker.

  --url [NAME=]URL  a broker, such as old=amqp://guest:guest@127.0.0.1:5672
  --pid PID         the process of the broker just named, for CPU time and memory
  --workloads LIST  names or patterns, such as 'publish-16,replay-*' (default all)
  --rounds N        rounds of each workload (default 3)
  --scale X         multiplies every count (default 1)
  --timeout D       how long a broker may make no progress (default 1m)
  --json            print JSON, with every round's figures, instead of a table
  --list            list the workloads

Brokers hold on to memory, so start them afresh before measuring it.
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal leaves time to delete the queues; a second one does not.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit status: 1 if a measurement failed, 2 for bad arguments.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	o, err := parseOptions(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage)
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "loadgen: %v (see --help)\n", err)
		return 2
	case o.list:
		err = list(stdout, o.plan.Workloads)
	default:
		o.plan.Progress = stderr
		err = compare(ctx, stdout, o)
	}
	if err != nil {
		fmt.Fprintln(stderr, "loadgen:", err)
		return 1
	}
	return 0
}

type options struct {
	plan       load.Plan
	json, list bool
}

func parseOptions(args []string) (options, error) {
	var o options
	var patterns []string
	flags := flag.NewFlagSet("loadgen", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("url", "", o.addURL)
	flags.Func("pid", "", o.setPID)
	flags.Func("workloads", "", func(list string) error {
		patterns = append(patterns, strings.Split(list, ",")...)
		return nil
	})
	flags.IntVar(&o.plan.Rounds, "rounds", 3, "")
	flags.Float64Var(&o.plan.Scale, "scale", 1, "")
	timeout := flags.Duration("timeout", load.DefaultTimeout, "")
	flags.BoolVar(&o.json, "json", false, "")
	flags.BoolVar(&o.list, "list", false, "")

	err := flags.Parse(args)
	switch {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, errors.New("every argument needs a flag, such as --url, before it")
	case len(o.plan.Targets) == 0 && !o.list:
		return o, errors.New("name at least one broker with --url")
	case *timeout <= 0:
		return o, errors.New("--timeout must be above 0")
	}
	for i := range o.plan.Targets {
		o.plan.Targets[i].Timeout = *timeout
	}
	o.plan.Workloads, err = load.Select(patterns)
	return o, err
}

func (o *options) addURL(value string) error {
	target := load.Target{URL: value}
	// An equals sign after the scheme belongs to the URL.
	if name, url, found := strings.Cut(value, "="); found && !strings.Contains(name, "://") {
		target = load.Target{Name: name, URL: url}
	}
	o.plan.Targets = append(o.plan.Targets, target)
	return nil
}

func (o *options) setPID(value string) error {
	pid, err := strconv.Atoi(value)
	if err != nil || pid <= 0 {
		return errors.New("not a process ID")
	}
	if len(o.plan.Targets) == 0 {
		return errors.New("it must follow its broker's --url")
	}
	o.plan.Targets[len(o.plan.Targets)-1].PID = pid
	return nil
}

func list(w io.Writer, workloads []load.Workload) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "workload\tcount\tdescription")
	for _, workload := range workloads {
		if workload.NeedsPID {
			workload.Description += " (needs --pid)"
		}
		fmt.Fprintf(table, "%s\t%d\t%s\n", workload.Name, workload.Count, workload.Description)
	}
	return table.Flush()
}

// compare prints whatever was measured, even if the run was interrupted.
func compare(ctx context.Context, w io.Writer, o options) error {
	report, err := load.Compare(ctx, o.plan)
	if len(report.Comparisons) == 0 {
		return err
	}
	if report.Failed() {
		err = errors.Join(err, errors.New("some workloads failed"))
	}
	if !o.json {
		return errors.Join(err, report.WriteTable(w))
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return errors.Join(err, encoder.Encode(report))
}
