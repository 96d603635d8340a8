package commands

import (
	"bufio"
	"math"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestTailCommand(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	filled := func(t *testing.T, lines int) (*harness.Stream, harness.Shell) {
		s, sh := b.NewStream(t, nil), b.Shell(t)
		sh.Feeding(harness.NumberedLines(1, lines)).Ok("publish", s.Name)
		return s, sh
	}

	harness.Parallel(t, "positions", func(t *testing.T) {
		s, sh := filled(t, 1000)
		sh.Ok("tail", s.Name, "--no-follow").Is(harness.NumberedLines(991, 1000))
		for position, want := range map[string]string{
			"first": harness.NumberedLines(1, 1000), "998": harness.NumberedLines(998, 1000), "-2": harness.NumberedLines(999, 1000),
			"1h": harness.NumberedLines(1, 1000), "2001-02-03": harness.NumberedLines(1, 1000),
			"next": "", "5000": "", time.Now().Add(time.Hour).Format(time.RFC3339): "",
		} {
			sh.Ok("tail", "--from", position, s.Name, "--no-follow").Is(want)
		}
		sh.Ok("tail", s.Name, "--from=7", "--count", "2", "--offsets").Is("7\t7\n8\t8\n")
		sh.Ok("tail", b.NewStream(t, nil).Name, "--no-follow").Is("")
		sh.Fails(2, "--from: bad value.*15m", "tail", s.Name, "--from", "yesterday")
	})

	harness.Parallel(t, "filters", func(t *testing.T) { harness.ExpectTailFilters(b.Shell(t), b.NewStream(t, nil).Name) })

	harness.Parallel(t, "binary bodies and JSON", func(t *testing.T) {
		s, sh := b.NewStream(t, nil), b.Shell(t)
		s.Send(message{Body: []byte("\xff\x00\n")}, message{}, message{
			Body: []byte("<é>\x1b\u009b"), ContentType: "text/plain", Timestamp: time.Unix(5, 0),
			Headers: table{"nan": math.NaN(), "raw": []byte{0xff}, "deep": table{"list": []any{int16(1), "a"}}},
		})
		sh.Ok("tail", s.Name, "--no-follow").Is("\xff\x00\n\n\n<é>\x1b\u009b\n")
		printed := sh.Ok("tail", s.Name, "--no-follow", "--json")
		printed.Text = regexp.MustCompile(`"time":"[-\d]{10}T[:\d]{8}\.\d{3}Z",`).ReplaceAllString(printed.Text, "")
		printed.Is(strings.ReplaceAll(
			`{"offset":1,"exchange":"","routing_key":"KEY","message_id":"1","headers":{},"body_base64":"/wAK"}
{"offset":2,"exchange":"","routing_key":"KEY","message_id":"2","headers":{},"body":""}
{"offset":3,"exchange":"","routing_key":"KEY","content_type":"text/plain","message_id":"3","timestamp":5,`+
				`"headers":{"deep":{"list":[1,"a"]},"nan":"NaN","raw":{"base64":"/w=="}},"body":"<é>\u001b\u009b"}`+"\n", "KEY", s.Name))
	})

	harness.Parallel(t, "follows until Ctrl-C", func(t *testing.T) {
		s, sh := filled(t, 1)
		endless, counting := sh.Start("tail", s.Name), sh.Start("tail", s.Name, "--count", "3")
		s.AwaitConsumers(2)
		sh.Feeding("2\n").Ok("publish", s.Name)
		for _, j := range []harness.Job{endless, counting} {
			j.Out.AwaitLine(t, "^2$")
			j.Signal(t, syscall.SIGINT)
		}
		harness.Printed{T: t, Text: endless.End(0, "^$")}.Is("1\n2\n")
		counting.End(130, "interrupted; to carry on, use --from 3")
	})

	harness.Parallel(t, "a bookmark moves past exactly what was printed", func(t *testing.T) {
		s, sh := filled(t, 600)
		sh.Ok("tail", s.Name, "--bookmark", "mine", "--count", "3").Is(harness.NumberedLines(1, 3))
		sh.Ok("tail", s.Name, "--bookmark", "mine", "--no-follow").Is(harness.NumberedLines(4, 600))
		sh.Ok("tail", s.Name, "--bookmark", "mine", "--no-follow").Is("")

		readOnly, err := os.Open(harness.WriteTemporary(t, ""))
		must(t, err)
		defer readOnly.Close()
		cmd := sh.Command("tail", s.Name, "--bookmark", "unwritten", "--from", "-5")
		cmd.Stdout = readOnly
		sh.Launch(cmd).End(1, "cannot write the output")
		sh.Ok("tail", s.Name, "--bookmark", "unwritten", "--no-follow").Is(harness.NumberedLines(596, 600))
	})

	for name, lines := range map[string]int{"idle": 1, "busy": 30000} {
		harness.Parallel(t, "a closed pipe ends it when "+name, func(t *testing.T) {
			s, sh := filled(t, lines)
			reader, writer, err := os.Pipe()
			must(t, err)
			cmd := sh.Command("tail", s.Name, "--from", "first")
			cmd.Stdout = writer
			j := sh.Launch(cmd)
			writer.Close()
			must(t, reader.SetReadDeadline(time.Now().Add(testenv.Patience)))
			if line, err := bufio.NewReader(reader).ReadString('\n'); line != "1\n" {
				t.Fatalf("got %q, %v", line, err)
			}
			reader.Close()
			j.End(0, "^$")
		})
	}

	harness.Parallel(t, "only streams", func(t *testing.T) {
		sh := b.Shell(t)
		sh.Fails(4, "NOT_FOUND.*absent", "tail", "absent")
		sh.Ok("queues", "create", "work")
		sh.Feeding("kept\n").Ok("publish", "work")
		sh.Fails(1, "stream", "tail", "work")
		if d, ok, err := b.Connect(t).Get("work", true); !ok || d.Redelivered {
			t.Fatalf("the message was touched: %v, %v, %v", ok, d.Redelivered, err)
		}

		s := b.NewStream(t, nil)
		j := sh.Start("tail", s.Name)
		s.AwaitConsumers(1)
		s.Delete()
		j.End(4, "the stream was deleted")
	})
}

func TestTailCommandSaysWhereToCarryOn(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s, sh := b.NewStream(t, nil), b.Shell(t)
	sh.Feeding("1\n2\n").Ok("publish", s.Name)
	j := sh.Start("tail", s.Name, "--from", "first")
	j.Out.AwaitLine(t, "^2$")
	b.Kill()
	j.End(1, "the connection was lost.*use --from 3")
}
