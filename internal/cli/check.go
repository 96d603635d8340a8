package cli

import (
	"fmt"
	"time"

	"runnel/internal/broker"
	"runnel/internal/config"
)

const (
	exitDamaged   = 1
	exitUnchecked = 2
)

var checkCommand = command{
	name:    "check",
	summary: "Verify a stopped broker's data folder",
	details: `Reads everything in a stopped broker's data folder and reports damage. It
changes nothing. The exit status is 0 if the folder is sound, 1 if it is
damaged, and 2 if it could not be checked.`,
	options: []option{configOption, dataDirOption},
	run:     process.check,
}

func (p process) check(sources config.Sources) int {
	cfg, warnings, err := loadConfig(sources)
	if err != nil {
		p.complain(err)
		return exitUnchecked
	}
	for _, warning := range warnings {
		fmt.Fprintln(p.stderr, "runnel: warning:", printable(warning))
	}
	meter := progressMeter{w: p.stderr, redraw: isTerminal(p.stderr), now: time.Now}
	report, err := broker.Check(broker.CheckOptions{Dir: cfg.DataDir, Progress: meter.update})
	meter.finish()
	if err != nil {
		p.complain(explainCheck(cfg.DataDir, err))
		return exitUnchecked
	}
	printReport(p.stdout, cfg.DataDir, report)
	if countProblems(report) > 0 {
		return exitDamaged
	}
	return exitOK
}
