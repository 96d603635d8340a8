package test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

// expectCommandsOnRabbitMQ shares a node with other tests, since one takes long to start.
func expectCommandsOnRabbitMQ(t *testing.T, rabbit *broker) {
	declare := func(t *testing.T) (string, shell) {
		name := uniqueName("commands")
		must(t, rabbit.connect(t).declare(name, nil))
		return name, rabbit.shell(t)
	}

	t.Run("positions", func(t *testing.T) {
		name, sh := declare(t)
		sh.feeding(numberedLines(1, 2000)).ok("publish", name).is("2000 messages confirmed.\n")
		jobs := map[job]string{}
		for flags, want := range map[string]string{
			"--from first --no-follow":                        numberedLines(1, 2000),
			"--no-follow":                                     numberedLines(1991, 2000),
			"--from next --no-follow":                         "",
			"--from 2001-02-03 --count 2 --offsets":           "0\t1\n1\t2\n",
			"--from 1h --count 1":                             "1\n",
			"--from 1500 --count 1 --filter a,b --unfiltered": "1501\n",
		} {
			jobs[sh.start(append([]string{"tail", name}, strings.Fields(flags)...)...)] = want
		}
		for j, want := range jobs {
			printed{t, j.end(0)}.is(want)
		}
	})

	t.Run("filters", func(t *testing.T) {
		name, sh := declare(t)
		expectTailFilters(sh, name)
	})

	t.Run("a busy stream has an end too", func(t *testing.T) {
		name, sh := declare(t)
		_, input := sh.startPiped("publish", name)
		j := sh.start("tail", name, "--from", "first", "--no-follow")
		eventually(t, "tail to end", func() bool {
			fmt.Fprintln(input, "more")
			return !j.running()
		})
		j.end(0)
	})

	t.Run("the last message of a busy stream is at its end", func(t *testing.T) {
		const before = 500
		name, sh := declare(t)
		sh.feeding(numberedLines(1, before)).ok("publish", name)
		c := rabbit.connect(t)
		for range 8 {
			j := sh.start("tail", name, "--from", "-1", "--no-follow", "--offsets")
			for j.running() {
				must(t, c.Publish("", name, false, false, message{Body: []byte("more")}))
				time.Sleep(100 * time.Microsecond) // the pace of the traffic
			}
			lines := strings.Split(strings.TrimSpace(j.end(0)), "\n")
			if offset, _ := strconv.Atoi(strings.Split(lines[0], "\t")[0]); len(lines) != 1 || offset < before-1 {
				t.Fatalf("got %d lines, from %q on", len(lines), lines[0])
			}
		}
	})

	t.Run("refusals", func(t *testing.T) {
		name, sh := declare(t)
		sh.feeding("a\n").fails(4, "0 confirmed of 1 sent, 1 unroutable", "publish", "absent")
		sh.fails(4, "NOT_FOUND", "tail", "absent")
		sh.fails(1, "bookmarks need a runnel", "tail", name, "--bookmark", "mine")
	})
}
