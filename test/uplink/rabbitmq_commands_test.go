package uplink

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"runnel/test/harness"
)

// expectCommandsOnRabbitMQ shares a node with other tests, since one takes long to start.
func expectCommandsOnRabbitMQ(t *testing.T, rabbit *harness.Broker) {
	declare := func(t *testing.T) (string, harness.Shell) {
		name := harness.UniqueName("commands")
		must(t, rabbit.Connect(t).DeclareStream(name, nil))
		return name, rabbit.Shell(t)
	}

	t.Run("positions", func(t *testing.T) {
		name, sh := declare(t)
		sh.Feeding(harness.NumberedLines(1, 2000)).Ok("publish", name).Is("2000 messages confirmed.\n")
		jobs := map[harness.Job]string{}
		for flags, want := range map[string]string{
			"--from first --no-follow":                        harness.NumberedLines(1, 2000),
			"--no-follow":                                     harness.NumberedLines(1991, 2000),
			"--from next --no-follow":                         "",
			"--from 2001-02-03 --count 2 --offsets":           "0\t1\n1\t2\n",
			"--from 1h --count 1":                             "1\n",
			"--from 1500 --count 1 --filter a,b --unfiltered": "1501\n",
		} {
			jobs[sh.Start(append([]string{"tail", name}, strings.Fields(flags)...)...)] = want
		}
		for j, want := range jobs {
			harness.Printed{T: t, Text: j.End(0)}.Is(want)
		}
	})

	t.Run("filters", func(t *testing.T) {
		name, sh := declare(t)
		harness.ExpectTailFilters(sh, name)
	})

	t.Run("a busy stream has an end too", func(t *testing.T) {
		name, sh := declare(t)
		_, input := sh.StartPiped("publish", name)
		j := sh.Start("tail", name, "--from", "first", "--no-follow")
		eventually(t, "tail to end", func() bool {
			fmt.Fprintln(input, "more")
			return !j.Running()
		})
		j.End(0)
	})

	t.Run("the last message of a busy stream is at its end", func(t *testing.T) {
		const before = 500
		name, sh := declare(t)
		sh.Feeding(harness.NumberedLines(1, before)).Ok("publish", name)
		c := rabbit.Connect(t)
		for range 8 {
			j := sh.Start("tail", name, "--from", "-1", "--no-follow", "--offsets")
			for j.Running() {
				must(t, c.Publish("", name, false, false, message{Body: []byte("more")}))
				time.Sleep(100 * time.Microsecond) // the pace of the traffic
			}
			lines := strings.Split(strings.TrimSpace(j.End(0)), "\n")
			if offset, _ := strconv.Atoi(strings.Split(lines[0], "\t")[0]); len(lines) != 1 || offset < before-1 {
				t.Fatalf("got %d lines, from %q on", len(lines), lines[0])
			}
		}
	})

	t.Run("refusals", func(t *testing.T) {
		name, sh := declare(t)
		sh.Feeding("a\n").Fails(4, "0 confirmed of 1 sent, 1 unroutable", "publish", "absent")
		sh.Fails(4, "NOT_FOUND", "tail", "absent")
		sh.Fails(1, "bookmarks need a runnel", "tail", name, "--bookmark", "mine")
	})
}
