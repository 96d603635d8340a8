package service

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/config"
	"runnel/internal/node"
)

var ConfigCommand = command.Command{
	Name:    "config",
	Summary: "Check a config file",
	Subcommands: []command.Command{{
		Name: "check", Aliases: []string{"test", "validate"}, Arguments: "[FILE]", Summary: "Check a config file without starting anything",
		Details: `Checks a config file, the RUNNEL_* variables, and the certificates, secrets and
definitions that they name. It lists every mistake, and the exit status is then 1.
FILE defaults to RUNNEL_CONFIG, and then to ` + local.InstalledConfig + `.`,
		Options: []command.Option{{Name: command.ConfigOption.Name, Placeholder: "FILE", Summary: "the same as the argument"}, command.JSONOption},
		Run:     checkConfig,
	}},
}

type configVerdict struct {
	File     string   `json:"file"`
	Valid    bool     `json:"valid"`
	Mistakes []string `json:"mistakes"`
	Warnings []string `json:"warnings"`
}

func checkConfig(c command.Call) error {
	if len(c.Args) > 0 {
		if c.Has(command.ConfigOption) {
			return command.UsageErrorf("name the file once, as FILE or with --config")
		}
		c.Sources.File = c.Args[0]
	}
	installed := c.Root + local.InstalledConfig
	c.Sources.File = cmp.Or(c.Sources.File, c.Variable("RUNNEL_CONFIG"))
	if c.Sources.File == "" {
		if !local.Exists(installed) {
			return command.UsageErrorf("there is no %s; name the file to check", installed)
		}
		c.Sources.File = installed
	}
	cfg, warnings, err := config.Load(c.Sources)
	if err == nil {
		if c.Sources.File == installed {
			_ = os.Chdir(c.Root + local.InstalledDataDir) // the service's relative paths start there, if it has ever run
		}
		for _, fault := range node.CheckFiles(cfg) {
			// The broker's user may have rights that this one lacks.
			if errors.Is(fault, fs.ErrPermission) {
				warnings = append(warnings, "not checked: "+fault.Error())
			} else {
				err = errors.Join(err, fault)
			}
		}
	}
	verdict := configVerdict{File: c.Sources.File, Valid: err == nil, Mistakes: []string{}, Warnings: append([]string{}, warnings...)}
	for _, warning := range warnings {
		c.Note("warning: %s", warning)
	}
	if err == nil {
		return c.Done(verdict, "%s is valid.", verdict.File)
	}
	verdict.Mistakes = strings.Split(err.Error(), "\n")
	if errors.Is(err, fs.ErrPermission) {
		err = errors.Join(err, errors.New("run this with sudo"))
	}
	return errors.Join(err, c.Print(verdict, func(io.Writer) {}))
}
