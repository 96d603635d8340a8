package cli

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"runnel/internal/config"
	"runnel/internal/node"
)

var configCommand = command{
	name:    "config",
	summary: "Check a config file",
	subcommands: []command{{
		name: "check", aliases: []string{"test", "validate"}, arguments: "[FILE]", summary: "Check a config file without starting anything",
		details: `Checks a config file, the RUNNEL_* variables, and the certificates, secrets and
definitions that they name. It lists every mistake, and the exit status is then 1.
FILE defaults to RUNNEL_CONFIG, and then to ` + installedConfig + `.`,
		options: []option{{name: configOption.name, placeholder: "FILE", summary: "the same as the argument"}, jsonOption},
		run:     checkConfig,
	}},
}

type configVerdict struct {
	File     string   `json:"file"`
	Valid    bool     `json:"valid"`
	Mistakes []string `json:"mistakes"`
	Warnings []string `json:"warnings"`
}

func checkConfig(c call) error {
	if len(c.args) > 0 {
		if c.has(configOption) {
			return usageErrorf("name the file once, as FILE or with --config")
		}
		c.sources.File = c.args[0]
	}
	installed := c.root + installedConfig
	if c.sources.File = cmp.Or(c.sources.File, c.variable("RUNNEL_CONFIG")); c.sources.File == "" {
		if !exists(installed) {
			return usageErrorf("there is no %s; name the file to check", installed)
		}
		c.sources.File = installed
	}
	cfg, warnings, err := config.Load(c.sources)
	if err == nil {
		if c.sources.File == installed {
			_ = os.Chdir(c.root + installedDataDir) // the service's relative paths start there, if it has ever run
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
	verdict := configVerdict{File: c.sources.File, Valid: err == nil, Mistakes: []string{}, Warnings: append([]string{}, warnings...)}
	for _, warning := range warnings {
		c.note("warning: %s", warning)
	}
	if err == nil {
		return c.done(verdict, "%s is valid.", verdict.File)
	}
	verdict.Mistakes = strings.Split(err.Error(), "\n")
	if errors.Is(err, fs.ErrPermission) {
		err = errors.Join(err, errors.New("run this with sudo"))
	}
	return errors.Join(err, c.print(verdict, func(io.Writer) {}))
}
