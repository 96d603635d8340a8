package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/internal/bench/load"
	"runnel/internal/cli/command"
)

func TestBenchMistakes(t *testing.T) {
	const url = "--url amqp://127.0.0.1:1 "
	for line, want := range map[string]string{
		"--pid 7":                        "--pid must follow its broker's --url",
		"--data-dir x":                   "--dir says where the private broker goes",
		"--dir=":                         "--dir is empty",
		"--workloads seek,sek":           `no workload matches "sek"; --list`,
		"--rounds 0":                     "from 1 to 1000",
		"--rounds 1001":                  "from 1 to 1000",
		"--scale NaN":                    "above 0 and at most 100",
		"--scale 0":                      "above 0 and at most 100",
		"--scale 1 --duration 1m":        "give one of them",
		"--duration 10":                  "such as 30s",
		"--duration 10ms":                "from 1s",
		"--timeout -1s":                  "such as 30s",
		"--sync never":                   "want always, interval",
		"--sync always,always":           "want always, interval",
		"--json --benchstat":             "cannot go with",
		"--url nonsense":                 "want amqp://",
		"--url a/b=amqp://127.0.0.1:1":   "want a NAME",
		"--url amqp://u:secret@[::1]:1":  "--url holds a password",
		"--url u:secret=@127.0.0.1:1":    "want a NAME",
		"--url amqp://u:secret@[::1]:x":  "want amqp://",
		url + "--pid x":                  "want a process ID",
		url + "--pid 1 --pid 2":          "given twice",
		url + "--tls-port 70000":         "from 1 to 65535",
		url + "--ca-file x":              "not amqps://",
		url + "--tls-port 2 --ca-file /": "cannot read the CA file",
		strings.Repeat(url, 9):           "at most 8",
	} {
		got := runCommand(nil, strings.Fields("bench "+line)...)
		if got.wantOneLine(t, command.ExitUsage, want); strings.Contains(got.stderr, "secret") {
			t.Errorf("%q shows the password", got.stderr)
		}
	}
}

func TestBenchFlagsBelongToTheURLBeforeThem(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("from the file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := benchCommand.Parse(command.Process{Environ: []string{"RUNNEL_PASSWORD=from the variable"}}, strings.Fields(
		"--url old=amqp://localhost:1 --timeout 5s --pid 7 --tls-port 9 --url amqp://ann@localhost:2?heartbeat=5 --data-dir d "+
			"--url amqp://bo@localhost:3 --password-file "+file+" --pid 8"))
	if err != nil {
		t.Fatal(err)
	}
	const timeout = 5 * time.Second
	want := []load.Target{
		{Name: "old", URL: "amqp://localhost:1", TLSURL: "amqps://localhost:9", PID: 7, Timeout: timeout},
		{URL: "amqp://ann@localhost:2?heartbeat=5", Password: "from the variable", DataDir: "d", Timeout: timeout},
		{URL: "amqp://bo@localhost:3", Password: "from the file", PID: 8, Timeout: timeout},
	}
	if got, err := benchTargets(c); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
