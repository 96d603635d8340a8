package cli

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"
)

// eachCommand visits the commands that run, with the words that name them.
func eachCommand(commands []command, path []string, visit func(c command, words []string)) {
	for _, c := range commands {
		words := slices.Concat(path, []string{c.name})
		if len(c.subcommands) == 0 {
			visit(c, words)
		}
		eachCommand(c.subcommands, words, visit)
	}
}

func TestEveryCommandHasHelpAndDistinctFlags(t *testing.T) {
	eachCommand(commands, nil, func(c command, words []string) {
		got := runCommand(nil, append(words, "--help")...)
		if got.status != exitOK || !strings.HasPrefix(got.stdout, "Usage: runnel "+strings.Join(words, " ")) || c.summary == "" {
			t.Errorf("%v: %+v", words, got)
		}
		if other := runCommand(nil, append([]string{"help"}, words...)...); other != got {
			t.Errorf("help %v: %+v", words, other)
		}
		for _, o := range c.options {
			if first, _ := c.option(o.flag()); first != o || !strings.Contains(got.stdout, o.summary) {
				t.Errorf("%v: %s is repeated, or not in the help", words, o.flag())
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
		"definitions":                 "needs one of: import, export",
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
		runCommand(nil, strings.Fields(line)...).wantOneLine(t, exitUsage, want)
	}
	runCommand(nil, "queues", "delete", "").wantOneLine(t, exitUsage, "NAME is empty")
}

func TestFlagsMayStandAnywhere(t *testing.T) {
	for _, line := range []string{"s --from -3 --json", "--json s --from=-3", "-from -3 --json -- s", "--from 1 s --json --from -3"} {
		c, err := tailCommand.parse(process{}, strings.Fields(line))
		if err != nil || !reflect.DeepEqual(c.args, []string{"s"}) || c.value(fromOption) != "-3" || !c.has(jsonOption) {
			t.Errorf("%s: got %+v, %v", line, c, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a --json -- --b")
	f.Add("--vhost= - -1 -H")
	f.Fuzz(func(t *testing.T, line string) {
		eachCommand(commands, nil, func(c command, _ []string) {
			if parsed, err := c.parse(process{}, strings.Split(line, " ")); err == nil && len(parsed.args) < c.fewestArguments() {
				t.Fatalf("%s took %q", c.name, parsed.args)
			}
		})
		encoded, err := encodeJSON(line, "")
		for _, shown := range []string{printable(line), strings.TrimSuffix(string(encoded), "\n")} {
			if err != nil || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("%q is shown as %q, %v", line, shown, err)
			}
		}
	})
}
