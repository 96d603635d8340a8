package cli

import (
	"os"
	"strings"
	"testing"

	"runnel/internal/cli/command"
	"runnel/internal/cli/service"
	"runnel/internal/config"
)

type outcome struct {
	status         int
	stdout, stderr string
}

// runCommand runs a command that ends by itself.
func runCommand(environ []string, args ...string) outcome {
	var stdout, stderr strings.Builder
	p := command.Process{Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr, Environ: environ, Version: currentVersion(), Notify: func(chan<- os.Signal, ...os.Signal) {}}
	status := p.Run(commands, args)
	return outcome{status, stdout.String(), stderr.String()}
}

func (o outcome) wantOneLine(t *testing.T, status int, parts ...string) {
	t.Helper()
	if o.status != status || o.stdout != "" || strings.Count(o.stderr, "\n") != 1 || !strings.HasPrefix(o.stderr, "runnel: ") {
		t.Errorf("want status %d and one line on stderr, got %+v", status, o)
	}
	for _, part := range parts {
		if !strings.Contains(o.stderr, part) {
			t.Errorf("%q lacks %q", o.stderr, part)
		}
	}
}

func TestUsageErrors(t *testing.T) {
	for line, want := range map[string]string{
		"server":                          `unknown command "server"; did you mean "runnel serve"?`,
		"start":                           `did you mean "runnel serve"?`,
		"help chekc":                      `did you mean "runnel check"?`,
		"frobnicate":                      `"runnel help" lists the commands`,
		"--data-dir x":                    "flags follow a command",
		"serve --datadir=x":               `unknown flag "--datadir"; did you mean --data-dir?`,
		"check --amqp-addr :1":            "usage: runnel check [--config FILE] [--data-dir DIR]",
		"check folder":                    `too many arguments; usage: runnel check`,
		"version --short":                 "usage: runnel version",
		"serve --data-dir":                "--data-dir needs a value: --data-dir DIR",
		"serve --data-dir --config=x":     "--data-dir needs a value",
		"serve --config=":                 "--config needs a value",
		"serve --amqp-addr 5673":          `--amqp-addr: bad value "5673": want HOST:PORT or :PORT; did you mean ":5673"?`,
		"serve --data-dir=~/runnel-store": "not expanded",
	} {
		t.Run(line, func(t *testing.T) {
			runCommand(nil, strings.Fields(line)...).wantOneLine(t, command.ExitUsage, want)
		})
	}
}

func TestHelpAndVersion(t *testing.T) {
	for line, want := range map[string]string{
		"help":                 "  Verify a stopped",
		"-h":                   "Usage: runnel COMMAND",
		"help help":            "Usage: runnel COMMAND",
		"help serve":           `--amqp-addr HOST:PORT  where clients connect (default ":5672")`,
		"check --bad x --help": "Usage: runnel check [--config FILE] [--data-dir DIR]",
		"version -h":           "Usage: runnel version [--json]\n",
		"version":              "runnel " + currentVersion() + " (go",
		"--version":            "runnel " + currentVersion() + " (go",
	} {
		if got := runCommand(nil, strings.Fields(line)...); got.status != command.ExitOK || got.stderr != "" || !strings.Contains(got.stdout, want) {
			t.Errorf("%s: got %+v, want %q", line, got, want)
		}
	}
}

func TestNoCommandShowsTheOverview(t *testing.T) {
	if got := runCommand(nil); got.status != command.ExitUsage || !strings.Contains(got.stderr, "Commands:") {
		t.Errorf("got %+v", got)
	}
}

func TestFlagsReachTheirSettings(t *testing.T) {
	parsed, err := service.ServeCommand.Parse(command.Process{}, []string{"-data-dir", "a", "--data-dir=b=c", "--amqp-addr", ":1", "--http-addr", ""})
	if err != nil {
		t.Fatal(err)
	}
	cfg, _, err := config.Load(parsed.Sources)
	if err != nil || cfg.DataDir != "b=c" || cfg.AMQP.Addr != ":1" || cfg.HTTP.Addr != "" {
		t.Errorf("got %+v, %v", cfg, err)
	}
}
