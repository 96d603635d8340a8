package cli

import (
	"slices"
	"strings"
	"testing"

	"runnel/internal/cli/command"
)

// eachCommand visits the commands that run, with the words that name them.
func eachCommand(commands []command.Command, path []string, visit func(c command.Command, words []string)) {
	for _, c := range commands {
		words := slices.Concat(path, []string{c.Name})
		if len(c.Subcommands) == 0 {
			visit(c, words)
		}
		eachCommand(c.Subcommands, words, visit)
	}
}

func TestEveryCommandHasHelpAndDistinctFlags(t *testing.T) {
	eachCommand(commands, nil, func(c command.Command, words []string) {
		got := runCommand(nil, append(words, "--help")...)
		if got.status != command.ExitOK || !strings.HasPrefix(got.stdout, "Usage: runnel "+strings.Join(words, " ")) || c.Summary == "" {
			t.Errorf("%v: %+v", words, got)
		}
		if other := runCommand(nil, append([]string{"help"}, words...)...); other != got {
			t.Errorf("help %v: %+v", words, other)
		}
		for i, o := range c.Options {
			repeated := slices.ContainsFunc(c.Options[:i], func(earlier command.Option) bool { return earlier.Name == o.Name })
			if repeated || !strings.Contains(got.stdout, o.Summary) {
				t.Errorf("%v: %s is repeated, or not in the help", words, o.Flag())
			}
		}
	})
}

func TestSubcommandMistakes(t *testing.T) {
	for line, want := range map[string]string{
		"queue":                       `did you mean "runnel queues"?`,
		"queues lsit":                 `did you mean "runnel queues list"?`,
		"queues --vhost v rm q":       `did you mean "runnel queues delete"?`,
		"queues frobnicate":           `"runnel help queues" lists the commands`,
		"definitions":                 "needs one of: import, apply, export",
		"bookmarks set s b":           "POSITION is missing; usage: runnel bookmarks set STREAM NAME POSITION",
		"queues list --json=yes":      "--json takes no value",
		"queues list --if-empty":      `unknown flag "--if-empty"`,
		"queues show q --vhost=":      "--vhost is empty",
		"tail s --count 0":            `--count: bad value "0"`,
		"tail s --unfiltered":         "needs a --filter",
		"tail s --filter {":           "bad JSON",
		"publish q -H novalue":        "want NAME=TEXT or NAME:=JSON",
		"publish q --timeout 5":       "such as 30s",
		"publish q --password-file -": "standard input carries the messages",

		"publish " + strings.Repeat("q", 256): "AMQP allows 255",
	} {
		runCommand(nil, strings.Fields(line)...).wantOneLine(t, command.ExitUsage, want)
	}
	runCommand(nil, "queues", "delete", "").wantOneLine(t, command.ExitUsage, "NAME is empty")
}
