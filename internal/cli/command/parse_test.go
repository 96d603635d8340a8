package command

import (
	"slices"
	"strings"
	"testing"
	"unicode"
)

var (
	sampleOption  = Option{Name: "from", Short: "H", Placeholder: "POSITION"}
	sampleCommand = Command{Arguments: "NAME [MORE]", Options: []Option{sampleOption, JSONOption, ConfigOption, DataDirOption}}
)

func TestFlagsMayStandAnywhere(t *testing.T) {
	for _, line := range []string{"s --from -3 --json", "--json s --from=-3", "-from -3 --json -- s", "--from 1 s --json --from -3"} {
		c, err := sampleCommand.Parse(Process{}, strings.Fields(line))
		if err != nil || !slices.Equal(c.Args, []string{"s"}) || c.Value(sampleOption) != "-3" || !c.Has(JSONOption) {
			t.Errorf("%s: got %+v, %v", line, c, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a --json -- --b")
	f.Add("--data-dir= - -1 -H")
	f.Fuzz(func(t *testing.T, line string) {
		parsed, err := sampleCommand.Parse(Process{}, strings.Split(line, " "))
		if err == nil && len(parsed.Args) != 1 && len(parsed.Args) != 2 {
			t.Fatalf("took %q", parsed.Args)
		}
		encoded, err := EncodeJSON(line, "")
		for _, shown := range []string{Printable(line), strings.TrimSuffix(string(encoded), "\n")} {
			if err != nil || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("%q is shown as %q, %v", line, shown, err)
			}
		}
	})
}
