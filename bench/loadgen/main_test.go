package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/internal/load"
)

func TestEachPIDBelongsToTheURLBeforeIt(t *testing.T) {
	o, err := parseOptions(strings.Fields("--url old=amqp://localhost:1 --pid 7 --url amqp://u:a=b@localhost:2 --timeout 5s"))
	want := []load.Target{
		{Name: "old", URL: "amqp://localhost:1", PID: 7, Timeout: 5 * time.Second},
		{URL: "amqp://u:a=b@localhost:2", Timeout: 5 * time.Second},
	}
	if err != nil || !slices.Equal(o.plan.Targets, want) {
		t.Errorf("got %+v, %v", o.plan.Targets, err)
	}
}

func TestCommandLine(t *testing.T) {
	for _, c := range []struct {
		args   string
		status int
		text   string
	}{
		{"--help", 0, "Usage: loadgen"},
		{"--list --workloads trickle,seek", 0, "(needs --pid)"},
		{"", 2, "at least one broker"},
		{"--pid 7", 2, "must follow its broker's --url"},
		{"--list --workloads nothing", 2, `no workload matches "nothing"`},
		{"--list stray", 2, "needs a flag"},
		{"--url nonsense", 1, "must look like amqp://"},
	} {
		var output strings.Builder
		status := run(t.Context(), strings.Fields(c.args), &output, &output)
		if status != c.status || !strings.Contains(output.String(), c.text) {
			t.Errorf("loadgen %s: status %d, output %q", c.args, status, output.String())
		}
	}
}
