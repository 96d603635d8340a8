package test

import (
	"bufio"
	"math"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestTailCommand(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	filled := func(t *testing.T, lines int) (*stream, shell) {
		s, sh := b.newStream(t, nil), b.shell(t)
		sh.feeding(numberedLines(1, lines)).ok("publish", s.name)
		return s, sh
	}

	parallel(t, "positions", func(t *testing.T) {
		s, sh := filled(t, 1000)
		sh.ok("tail", s.name, "--no-follow").is(numberedLines(991, 1000))
		for position, want := range map[string]string{
			"first": numberedLines(1, 1000), "998": numberedLines(998, 1000), "-2": numberedLines(999, 1000),
			"1h": numberedLines(1, 1000), "2001-02-03": numberedLines(1, 1000),
			"next": "", "5000": "", time.Now().Add(time.Hour).Format(time.RFC3339): "",
		} {
			sh.ok("tail", "--from", position, s.name, "--no-follow").is(want)
		}
		sh.ok("tail", s.name, "--from=7", "--count", "2", "--offsets").is("7\t7\n8\t8\n")
		sh.ok("tail", b.newStream(t, nil).name, "--no-follow").is("")
		sh.fails(2, "--from: bad value.*15m", "tail", s.name, "--from", "yesterday")
	})

	parallel(t, "filters", func(t *testing.T) { expectTailFilters(b.shell(t), b.newStream(t, nil).name) })

	parallel(t, "binary bodies and JSON", func(t *testing.T) {
		s, sh := b.newStream(t, nil), b.shell(t)
		s.send(message{Body: []byte("\xff\x00\n")}, message{}, message{
			Body: []byte("<é>\x1b\u009b"), ContentType: "text/plain", Timestamp: time.Unix(5, 0),
			Headers: table{"nan": math.NaN(), "raw": []byte{0xff}, "deep": table{"list": []any{int16(1), "a"}}},
		})
		sh.ok("tail", s.name, "--no-follow").is("\xff\x00\n\n\n<é>\x1b\u009b\n")
		sh.ok("tail", s.name, "--no-follow", "--json").is(strings.ReplaceAll(
			`{"offset":1,"exchange":"","routing_key":"KEY","message_id":"1","headers":{},"body_base64":"/wAK"}
{"offset":2,"exchange":"","routing_key":"KEY","message_id":"2","headers":{},"body":""}
{"offset":3,"exchange":"","routing_key":"KEY","content_type":"text/plain","message_id":"3","timestamp":5,`+
				`"headers":{"deep":{"list":[1,"a"]},"nan":"NaN","raw":{"base64":"/w=="}},"body":"<é>\u001b\u009b"}`+"\n", "KEY", s.name))
	})

	parallel(t, "follows until Ctrl-C", func(t *testing.T) {
		s, sh := filled(t, 1)
		endless, counting := sh.start("tail", s.name), sh.start("tail", s.name, "--count", "3")
		s.awaitConsumers(2)
		sh.feeding("2\n").ok("publish", s.name)
		for _, j := range []job{endless, counting} {
			j.out.awaitLine(t, "^2$")
			j.signal(t, syscall.SIGINT)
		}
		printed{t, endless.end(0, "^$")}.is("1\n2\n")
		counting.end(130, "interrupted; to carry on, use --from 3")
	})

	parallel(t, "a bookmark moves past exactly what was printed", func(t *testing.T) {
		s, sh := filled(t, 600)
		sh.ok("tail", s.name, "--bookmark", "mine", "--count", "3").is(numberedLines(1, 3))
		sh.ok("tail", s.name, "--bookmark", "mine", "--no-follow").is(numberedLines(4, 600))
		sh.ok("tail", s.name, "--bookmark", "mine", "--no-follow").is("")

		readOnly, err := os.Open(writeTemporary(t, ""))
		must(t, err)
		defer readOnly.Close()
		cmd := sh.command("tail", s.name, "--bookmark", "unwritten", "--from", "-5")
		cmd.Stdout = readOnly
		sh.launch(cmd).end(1, "cannot write the output")
		sh.ok("tail", s.name, "--bookmark", "unwritten", "--no-follow").is(numberedLines(596, 600))
	})

	for name, lines := range map[string]int{"idle": 1, "busy": 30000} {
		parallel(t, "a closed pipe ends it when "+name, func(t *testing.T) {
			s, sh := filled(t, lines)
			reader, writer, err := os.Pipe()
			must(t, err)
			cmd := sh.command("tail", s.name, "--from", "first")
			cmd.Stdout = writer
			j := sh.launch(cmd)
			writer.Close()
			must(t, reader.SetReadDeadline(time.Now().Add(patience)))
			if line, err := bufio.NewReader(reader).ReadString('\n'); line != "1\n" {
				t.Fatalf("got %q, %v", line, err)
			}
			reader.Close()
			j.end(0, "^$")
		})
	}

	parallel(t, "only streams", func(t *testing.T) {
		sh := b.shell(t)
		sh.fails(4, "NOT_FOUND.*absent", "tail", "absent")
		sh.ok("queues", "create", "work")
		sh.feeding("kept\n").ok("publish", "work")
		sh.fails(1, "stream", "tail", "work")
		if d, ok, err := b.connect(t).Get("work", true); !ok || d.Redelivered {
			t.Fatalf("the message was touched: %v, %v, %v", ok, d.Redelivered, err)
		}

		s := b.newStream(t, nil)
		j := sh.start("tail", s.name)
		s.awaitConsumers(1)
		s.delete()
		j.end(4, "the stream was deleted")
	})
}

// expectTailFilters takes an empty stream. The last message matches no filter.
func expectTailFilters(sh shell, stream string) {
	sh.t.Helper()
	sh.feeding("a\n").ok("publish", stream, "--filter-value", "a", "-H", "watts:=7")
	sh.feeding("b\n").ok("publish", stream, "--filter-value", "b", "-H", "x-geo-lat:=57.71", "-H", "x-geo-lon:=11.97")
	sh.feeding("none\n").ok("publish", stream)
	sh.feeding("c\n").ok("publish", stream, "--filter-value", "c")
	var jobs []job
	var wanted []string
	for flags, want := range map[string]string{
		"--filter a,b": "a\nb\n", "--filter z": "", "--filter b --unfiltered": "b\nnone\n", `--filter {"watts":7}`: "a\n",
		`--filter {"geo-within-radius":{"lat":57.7,"lon":12,"radius_km":5}}`: "b\n",
	} {
		jobs = append(jobs, sh.start(append([]string{"tail", stream, "--from", "first", "--no-follow"}, strings.Fields(flags)...)...))
		wanted = append(wanted, want)
	}
	for i, j := range jobs {
		printed{sh.t, j.end(0)}.is(wanted[i])
	}
}

func TestTailCommandSaysWhereToCarryOn(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s, sh := b.newStream(t, nil), b.shell(t)
	sh.feeding("1\n2\n").ok("publish", s.name)
	j := sh.start("tail", s.name, "--from", "first")
	j.out.awaitLine(t, "^2$")
	b.kill()
	j.end(1, "the connection was lost.*use --from 3")
}
