// Package bench is `runnel bench` without its flags: it sets up a run, shows its
// progress and writes its report. Below it, load has the workloads, mqttload
// their MQTT clients, box measures the machine, private runs a broker to measure,
// and task stops work at its first error.
package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"

	"runnel/internal/bench/box"
	"runnel/internal/bench/load"
	"runnel/internal/bench/private"
	"runnel/internal/cli/command"
)

// Run carries out a plan with a temporary folder in dir, and shows its progress
// on standard error. It returns once the private brokers have ended and the
// folder is gone.
func Run(ctx context.Context, plan load.Plan, dir string, process command.Process) (report load.Report, err error) {
	p := progress{Process: process, plan: plan, redraw: command.IsTerminal(process.Stderr)}
	if slices.ContainsFunc(plan.Targets, load.Target.IsLocal) {
		folder, failure := private.NewFolder(dir)
		if failure != nil {
			return report, fmt.Errorf("cannot make a folder in %s: %w; --dir names another place", dir, failure)
		}
		defer func() { err = errors.Join(err, folder.Remove()) }()
		plan.Dir = folder.Path
		if box.InMemory(plan.Dir) {
			p.Note("%s is in memory (tmpfs), where syncs mean nothing; --dir names a folder on a disk", dir)
		}
	}
	// As in serve: with one thread, a sync would stall the sockets.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2))
	for _, target := range plan.Targets {
		if own := target.Private; own != nil {
			own.Dir = filepath.Join(plan.Dir, target.Name)
			defer own.Kill()
		}
	}
	plan.Announce, plan.Progress = p.announce, p.show
	p.draw("getting ready, and measuring the box")
	defer p.draw("")
	return load.Compare(ctx, plan)
}
