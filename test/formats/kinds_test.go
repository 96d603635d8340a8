package formats

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// kinds is a set of the things that a folder can hold, such as "manifest flag 2".
type kinds map[string]bool

// constant matches the declarations whose names have a prefix, and captures their values.
func constant(prefix string) string {
	return `(?m)^\s*(?:const )?` + prefix + `[A-Z]\w* += ['"]?([^'"\n]+)['"]?$`
}

// declarations says where in the source code each family of kinds is listed.
var declarations = []struct{ family, files, pattern string }{
	{"name", "storage/datadir/*.go", `Join\(f\.dir, "([\w-]+)"\)`},
	{"name", "storage/datadir/*.go", `(?:Folder|File) += "(\w+)"`},
	{"name", "storage/datadir/*.go", `"(priority-)"`},
	{"name", "storage/vfs/*.go", `Dir += "(\w+)"`},
	{"name", "storage/definitions/*.go", `"(definitions\.\w)"`},
	{"name", "node/*.go", `DataDir, "(\w+)"\)`},
	{"name", "storage/seglog/*.go", `(?:Suffix|Name) += "(?:packing)?([.\w]+)"`},
	{"name", "storage/commitlog/*.go", `"(commit-log\.a)"`},
	{"commit log entry", "storage/commitlog/*.go", `Kind = '(\w)'`},
	{"batch attribute", "storage/seglog/*.go", constant("attribute")},
	{"summary flag", "storage/seglog/*.go", constant("summary")},
	{"block flag", "storage/seglog/*.go", constant("block")},
	{"part flag", "storage/seglog/*.go", constant("part")},
	{"manifest flag", "storage/seglog/*.go", constant("manifest")},
	{"bookmark cell", "../offsets/*.go", constant("kind")},
	{"bookmark flag", "../offsets/*.go", constant("flag")},
	{"acknowledgement", "broker/queue/classic/*.go", constant("record")},
	{"copy", "storage/keylog/*.go", constant("kind")},
	{"clock flag", "storage/clock/*.go", constant("flag")},
	{"definitions entry", "storage/definitions/*.go", constant("kind")},
	{"key", "broker/schema/stored.go", `Prefix += "(\w+) "`},
	{"key", "storage/definitions/keys.go", `Prefix += "(\w+) "`},
	{"key", "broker/access/entry.go", `Prefix += "(\w+) "`},
	{"key", "broker/policy/stored.go", `Prefix += "(\w+) "`},
	{"setting", "broker/uplink/*.go", `[sS]ettingPrefix \+ "(\w+)`},
	{"setting", "cluster/*/*.go", `[sS]ettingPrefix \+ "(\w+)`},
	{"field", "broker/schema/stored.go", `With\("(\w+)"`},
	{"field", "broker/access/entry.go", `With\("(\w+)"`},
	{"field", "broker/access/limits.go", `With\("(\w+)"`},
	{"field", "broker/policy/stored.go", `With\("(\w+)"`},
	{"JSON field", "broker/uplink/*.go", `json:"(\w+)`},
	{"JSON field", "broker/feed/place.go", `json:"(\w+)`},
	{"JSON field", "link/inbox/position.go", `json:"(\w+)`},
	{"JSON field", "cluster/replica/identity.go", `json:"(\w+)`},
	{"JSON field", "cluster/replica/followers.go", `json:"(\w+)`},
	{"JSON field", "cluster/election/history.go", `json:"(\w+)`},
	{"argument", "broker/settings/arguments.go", constant("Arg")},
	{"argument", "broker/settings/exchange.go", constant("Arg")},
	{"argument", "broker/dedup/dedup.go", constant("Arg")},
	{"argument", "broker/schema/exchange_kind.go", constant("arg")},
	{"argument", "broker/route/*.go", constant("arg")},
	{"x-queue-type", "broker/settings/queue.go", constant("Type")},
	{"type", "broker/route/route.go", `\{"([\w-]+)", new`},
	{"algorithm", "broker/access/*.go", constant("algorithm")},
}

// notKinds match the constants that only share a prefix with a family.
var notKinds = regexp.MustCompile(`Bytes +=|attributeRequired|manifestName`)

// otherKinds are the shapes that no constant names.
var otherKinds = []string{
	"an empty segment", "an end mark", "a batch over 64 KiB", "a part of a large batch",
	"a record with its topic", "a record with its key", "a record with its header", "a record that repeats all three",
	"a gap between blocks", "a gap in a manifest", "a producer in a manifest", "an appended journal entry",
	"an escaped byte", "a tag of several cells", "an earlier boot", "a user without a password", "a provisional bookmark",
}

func TestFixturesHoldEveryKindThatTheCodeCanStore(t *testing.T) {
	wanted := slices.Concat(otherKinds, mqttKinds())
	for _, d := range declarations {
		before := len(wanted)
		names, err := filepath.Glob(filepath.Join("../../internal", d.files))
		must(t, err)
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			source, err := os.ReadFile(name)
			must(t, err)
			for _, match := range regexp.MustCompile(d.pattern).FindAllStringSubmatch(string(source), -1) {
				switch {
				case d.family != "name" && notKinds.MatchString(match[0]):
				case d.family == "acknowledgement": // one constant lists several
					for _, key := range match[1] {
						wanted = append(wanted, d.family+" "+string(key))
					}
				default:
					wanted = append(wanted, d.family+" "+match[1])
				}
			}
		}
		if len(wanted) == before {
			t.Errorf("%s no longer declares any %s", d.files, d.family)
		}
	}
	held := kindsInFixtures(t)
	for _, kind := range wanted {
		if !held[kind] {
			t.Errorf("no fixture holds %s", kind)
		}
	}
}

func kindsInFixtures(t *testing.T) kinds {
	archives, err := filepath.Glob("testdata/*/*.zip")
	must(t, err)
	held := kinds{}
	for _, name := range archives {
		maps.Copy(held, decodeFolder(t, readArchive(t, name)))
	}
	return held
}
