package service

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"runnel/systemd"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// emulatedVariable says that the binary under test runs in qemu-user, whose own
// calls are all that strace would see.
const emulatedVariable = "TEST_RUNNEL_EMULATED"

func systemdAnalyze(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command(testenv.Program(t, "systemd-analyze"), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("systemd-analyze %q: %v\n%s", args, err, output)
	}
	return string(output)
}

func TestUnitExposureIsAtMostTwo(t *testing.T) {
	t.Parallel()
	report := systemdAnalyze(t, "security", "--offline=true", "--threshold=20", filepath.Join(harness.ModuleRoot, "systemd", "runnel.service"))
	t.Log(regexp.MustCompile(`Overall exposure.*`).FindString(report))
}

func TestUnitAllowsEverySystemCall(t *testing.T) {
	t.Parallel()
	groups := loadCallGroups(t)
	used := traceTour(t)
	t.Logf("system calls: %s", slices.Sorted(maps.Keys(used.calls)))
	for _, objection := range used.objections(systemd.Service, groups) {
		t.Errorf("the unit forbids %s", objection)
	}

	// Each of these would break runnel, which shows that the trace and the check see it.
	for setting, want := range map[string]string{
		"SystemCallFilter=~@sync":          "fdatasync",
		"SystemCallFilter=~@network-io":    "connect",
		"ProtectClock=yes":                 "adjtimex",
		"ProcSubset=pid":                   "boot_id",
		"RestrictAddressFamilies=~AF_UNIX": "AF_UNIX",
		"StateDirectory=":                  ".seg",
	} {
		if got := used.objections(systemd.Service+setting+"\n", groups); !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("with %s, the unit forbids only %q, want %s too", setting, got, want)
		}
	}
}

// callGroups are systemd's names for sets of system calls and of other groups.
type callGroups map[string][]string

func loadCallGroups(t *testing.T) callGroups {
	groups := callGroups{}
	var group string
	for line := range strings.Lines(systemdAnalyze(t, "syscall-filter")) {
		switch word := strings.TrimSpace(line); {
		case strings.HasPrefix(line, "@"):
			group = word
		case word == "":
			group = ""
		case !strings.HasPrefix(word, "#"):
			groups[group] = append(groups[group], word)
		}
	}
	return groups
}

func (g callGroups) includes(name, call string) bool {
	return name == call || slices.ContainsFunc(g[name], func(member string) bool { return g.includes(member, call) })
}

// unitValues returns a setting's values in order, from its last reset on.
func unitValues(unit, key string) (values []string) {
	for line := range strings.Lines(unit) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), key+"="); ok && value == "" {
			values = nil
		} else if ok {
			values = append(values, value)
		}
	}
	return values
}

// listAllows applies a setting that begins with a list of what is allowed. Later
// lines add to it or, after a tilde, take from it.
func listAllows(unit, key, item string, groups callGroups) (allowed bool) {
	for _, value := range unitValues(unit, key) {
		names, denies := strings.CutPrefix(value, "~")
		if slices.ContainsFunc(strings.Fields(names), func(name string) bool { return groups.includes(name, item) }) {
			allowed = !denies
		}
	}
	return allowed
}

// impliedFilters are the calls that other settings forbid, whatever SystemCallFilter says.
var impliedFilters = map[string]string{
	"PrivateDevices":       "@raw-io",
	"ProtectClock":         "@clock",
	"ProtectHostname":      "sethostname",
	"ProtectKernelLogs":    "syslog",
	"ProtectKernelModules": "@module",
}

// kernelUse is what brokers have asked of the kernel.
type kernelUse struct {
	calls, families, read, written map[string]bool
	dataDirs                       []string
	writableCode                   bool
}

func (u kernelUse) objections(unit string, groups callGroups) (found []string) {
	object := func(broken bool, what string) {
		if broken {
			found = append(found, what)
		}
	}
	isSet := func(key string) bool { return len(unitValues(unit, key)) > 0 }
	for call := range u.calls {
		object(!listAllows(unit, "SystemCallFilter", call, groups), "the call "+call)
		for key, forbidden := range impliedFilters {
			object(isSet(key) && groups.includes(forbidden, call), "the call "+call+", by "+key)
		}
	}
	for family := range u.families {
		object(!listAllows(unit, "RestrictAddressFamilies", family, nil), "sockets of "+family)
	}
	for path := range u.read {
		object(isSet("ProcSubset") && strings.HasPrefix(path, "/proc/sys/"), "reading "+path)
	}
	for path := range u.written {
		isState := slices.ContainsFunc(u.dataDirs, func(dir string) bool { return strings.HasPrefix(path, dir) })
		object(!isState || !isSet("StateDirectory"), "writing "+path)
	}
	object(u.writableCode && isSet("MemoryDenyWriteExecute"), "memory that is writable and executable")
	return found
}

// These fit a line of strace and one of qemu.
var (
	tracedCall   = regexp.MustCompile(`^\d+ +(?:Unknown syscall (\d+)|(\w+)\()`)
	tracedFamily = regexp.MustCompile(`socket\([AP]F_(\w+)`)
	tracedOpen   = regexp.MustCompile(`openat\([^,]+, ?"([^"]+)", ?(O_\w+)`)
)

// unnamedOnARM are the calls of 32-bit ARM that qemu prints as numbers.
var unnamedOnARM = map[string]string{"403": "clock_gettime64", "422": "futex_time64"}

func (u *kernelUse) add(line string) {
	call := tracedCall.FindStringSubmatch(line)
	// Of a thread that is being killed, strace may read a number that is no call's.
	if call == nil || strings.HasPrefix(call[2], "syscall_0x") && len(call[2]) > len("syscall_0xfff") {
		return
	}
	u.calls[cmp.Or(call[2], unnamedOnARM[call[1]], call[1])] = true
	if family := tracedFamily.FindStringSubmatch(line); family != nil {
		u.families["AF_"+family[1]] = true
	}
	if open := tracedOpen.FindStringSubmatch(line); open != nil && open[2] == "O_RDONLY" {
		u.read[open[1]] = true
	} else if open != nil {
		u.written[open[1]] = true
	}
	u.writableCode = u.writableCode || strings.Contains(line, "PROT_WRITE") && strings.Contains(line, "PROT_EXEC")
}

// traceTour traces every broker of the tour from its first instruction to its exit.
func traceTour(t *testing.T) kernelUse {
	script := `QEMU_LOG=strace,tid QEMU_LOG_FILENAME="$TRACE.%d" exec "$@"`
	if os.Getenv(emulatedVariable) == "" {
		// With -D the broker is the test's own child, and gets its signals.
		script = fmt.Sprintf(`shift && exec %q -D -f -o "$TRACE" %q "$@"`, testenv.Program(t, "strace"), binaryWithoutC(t))
	}
	traces := t.TempDir()
	used := kernelUse{calls: map[string]bool{}, families: map[string]bool{}, read: map[string]bool{}, written: map[string]bool{}}
	takeTour(t, func(b *harness.Broker) {
		used.dataDirs = append(used.dataDirs, b.DataDir)
		b.StartThrough(script, func(cmd *exec.Cmd) {
			cmd.Env = append(cmd.Env, fmt.Sprintf("TRACE=%s/%d", traces, len(used.dataDirs)))
		})
	})
	files, err := os.ReadDir(traces)
	must(t, err)
	for _, file := range files {
		trace, err := os.ReadFile(filepath.Join(traces, file.Name()))
		must(t, err)
		for line := range strings.Lines(string(trace)) {
			used.add(line)
		}
	}
	return used
}

// binaryWithoutC builds runnel as it is released. The race detector and the C
// library, which the usual test binary has, make calls of their own.
func binaryWithoutC(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "runnel")
	build := exec.Command("go", "build", "-buildvcs=false", "-race=false", "-o", path, ".")
	build.Dir, build.Env = harness.ModuleRoot, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building runnel: %v\n%s", err, output)
	}
	return path
}
