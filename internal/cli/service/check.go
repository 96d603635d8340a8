package service

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"runnel/internal/broker"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/node"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/vfs"
)

const (
	exitDamaged   = 1
	exitUnchecked = 2
)

var CheckCommand = command.Command{
	Name:    "check",
	Summary: "Verify a stopped broker's data folder",
	Details: `Reads everything in a stopped broker's data folder and reports damage. It
changes nothing. The exit status is 0 if the folder is sound, 1 if it is
damaged, and 2 if it could not be checked.

With no flags it checks ./runnel-data, or else the installed broker's folder.`,
	Options: []command.Option{command.ConfigOption, command.DataDirOption},
	Run:     check,
}

func check(c command.Call) error {
	cfg, warnings, err := local.LoadConfig(c.Sources)
	if err != nil {
		return command.WithStatus(exitUnchecked, err)
	}
	for _, warning := range warnings {
		c.Note("warning: %s", warning)
	}
	if !local.NamesBroker(c) && !local.Exists(cfg.DataDir) {
		if installed, ok := local.LocateInstalled(c); ok {
			cfg.DataDir = installed.DataDir
		}
	}
	meter := c.NewProgressMeter("Checked")
	report, err := broker.Check(broker.CheckOptions{Dir: cfg.DataDir, Progress: meter.Update})
	meter.Finish()
	if err != nil {
		return command.WithStatus(exitUnchecked, explainCheck(cfg.DataDir, err))
	}
	printReport(c.Stdout, cfg.DataDir, report)
	if countProblems(report) > 0 {
		return command.WithStatus(exitDamaged, nil)
	}
	return nil
}

// explainCheck turns a failure of broker.Check into one line that ends with the fix.
func explainCheck(dir string, err error) error {
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("the data folder %q is locked by a running broker; stop it, then check again", dir)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot read the data folder %q: %w; run the check as the broker's user", dir, node.PathCause(err))
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("there is no data folder at %q; name the broker's with %s", dir, command.DataDirOption.Usage())
	case errors.Is(err, datadir.ErrNewerFormat):
		return fmt.Errorf("the data folder %q has a newer format than this runnel reads; check it with a newer runnel", dir)
	}
	return fmt.Errorf("cannot check the data folder %q: %w", dir, err)
}
