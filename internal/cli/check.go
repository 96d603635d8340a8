package cli

import (
	"time"

	"runnel/internal/broker"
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
damaged, and 2 if it could not be checked.

With no flags it checks ./runnel-data, or else the installed broker's folder.`,
	options: []option{configOption, dataDirOption},
	run:     check,
}

func check(c call) error {
	cfg, warnings, err := loadConfig(c.sources)
	if err != nil {
		return withStatus(exitUnchecked, err)
	}
	for _, warning := range warnings {
		c.note("warning: %s", warning)
	}
	if !c.namesBroker() && !exists(cfg.DataDir) {
		if installed, ok := c.locateInstalled(); ok {
			cfg.DataDir = installed.dataDir
		}
	}
	meter := progressMeter{w: c.stderr, verb: "Checked", redraw: isTerminal(c.stderr), now: time.Now}
	report, err := broker.Check(broker.CheckOptions{Dir: cfg.DataDir, Progress: meter.update})
	meter.finish()
	if err != nil {
		return withStatus(exitUnchecked, explainCheck(cfg.DataDir, err))
	}
	printReport(c.stdout, cfg.DataDir, report)
	if countProblems(report) > 0 {
		return withStatus(exitDamaged, nil)
	}
	return nil
}
