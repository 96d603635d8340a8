package commands

import (
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

type publishTally struct {
	Sent, Confirmed, Unroutable, Refused, Unknown int
	ConfirmedThrough                              int `json:"confirmed_through"`
	Error                                         string
}

// unnumbered reads a stream that was not filled by the harness.
func unnumbered(s *harness.Stream) <-chan amqp091.Delivery {
	s.T.Helper()
	deliveries, err := s.Broker.Connect(s.T).Consume(s.Name, "", true, false, false, false, harness.From("first"))
	must(s.T, err)
	return deliveries
}

func awaitArrivals(s *harness.Stream, count int) {
	s.T.Helper()
	eventually(s.T, fmt.Sprint(count, " messages"), func() bool { return s.Inspect().Messages == count })
}

func TestPublishCommand(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=1MiB")

	harness.Parallel(t, "each line is a persistent message, in order", func(t *testing.T) {
		s := b.NewStream(t, nil)
		long := strings.Repeat("x", 300*harness.KiB)
		b.Shell(t).Feeding("one\r\n\n\xff\x00\n"+long+"\nno newline").
			Ok("publish", "--filter-value", "a,b", s.Name, "-H", "unit=a=W", "--header", "n:=7", "--content-type=text/plain").Is("5 messages confirmed.\n")
		deliveries := unnumbered(s)
		for _, want := range []string{"one", "", "\xff\x00", long, "no newline"} {
			d := testenv.Receive(t, "a message", deliveries)
			if string(d.Body) != want || d.DeliveryMode != 2 || d.ContentType != "text/plain" ||
				d.Headers["unit"] != "a=W" || d.Headers["n"] != int64(7) || d.Headers["x-stream-filter-value"] != "a,b" {
				t.Fatalf("got %.20q with %v, want %.20q", d.Body, d.Headers, want)
			}
		}
	})

	harness.Parallel(t, "through an exchange, whole", func(t *testing.T) {
		s, body := b.NewStream(t, nil), harness.Noise(5000)
		must(t, s.Client().QueueBind(s.Name, "whole.#", "amq.topic", false, nil))
		b.Shell(t).Feeding(string(body)).Ok("publish", "-e", "amq.topic", "whole.file", "--whole").Is("1 message confirmed.\n")
		if d := testenv.Receive(t, "the message", unnumbered(s)); string(d.Body) != string(body) || d.RoutingKey != "whole.file" {
			t.Fatalf("got %d bytes for %q", len(d.Body), d.RoutingKey)
		}
	})

	harness.Parallel(t, "a slow pipe is sent line by line, and Ctrl-C reports", func(t *testing.T) {
		s := b.NewStream(t, nil)
		j, input := b.Shell(t).StartPiped("publish", s.Name)
		for n := 1; n <= 2; n++ {
			fmt.Fprintln(input, n)
			awaitArrivals(s, n)
		}
		fmt.Fprint(input, "half a li")
		j.Signal(t, syscall.SIGINT)
		j.End(130, "2 confirmed of 2 sent; .* from line 3")
		s.ExpectCount(2)
	})

	harness.Parallel(t, "unroutable", func(t *testing.T) {
		sh := b.Shell(t).Feeding("a\n")
		sh.Fails(4, `none named "nowhere"(.|\n)*0 confirmed of 1 sent, 1 unroutable`, "publish", "nowhere").Is("")
		sh.Fails(4, `"amq.direct" has no binding`, "publish", "-e", "amq.direct", "nowhere")
		sh.Fails(4, `NOT_FOUND.*absent(.|\n)*0 confirmed`, "publish", "-e", "absent", "")

		s := b.NewStream(t, nil)
		j, input := b.Shell(t).StartPiped("publish", s.Name, "--json")
		fmt.Fprint(input, "same\nsame\n")
		awaitArrivals(s, 2)
		s.Delete()
		fmt.Fprint(input, "same\n")
		got := harness.PrintedJSON[publishTally](harness.Printed{T: t, Text: j.End(4)})
		if got.Sent != 3 || got.Confirmed != 2 || got.Unroutable != 1 || got.Error == "" {
			t.Fatalf("got %+v", got)
		}
	})

	harness.Parallel(t, "refused by a full queue", func(t *testing.T) {
		_, err := b.Connect(t).QueueDeclare("full", true, false, false, false, table{"x-max-length": 50, "x-overflow": "reject-publish"})
		must(t, err)
		got := harness.PrintedJSON[publishTally](b.Shell(t).Feeding(harness.NumberedLines(1, 20000)).Fails(1, "refused message 51", "publish", "full", "--json"))
		if got.Confirmed != 50 || got.ConfirmedThrough != 50 || got.Refused != got.Sent-50 || got.Sent > 2000 {
			t.Fatalf("got %+v", got)
		}
	})

	harness.Parallel(t, "too large for the broker", func(t *testing.T) {
		s := b.NewStream(t, nil)
		b.Shell(t).Feeding(strings.Repeat("x", 2*harness.MiB)).Fails(1, `max_message_size(.|\n)*(0 confirmed|nothing was sent)`, "publish", s.Name)
	})
}

func TestPublishCommandCountsWhatSurvivesAKill(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	j, input := b.Shell(t).StartPiped("publish", s.Name, "--json")
	go func() {
		for n, err := 1, error(nil); err == nil; n += 100 {
			_, err = io.WriteString(input, harness.NumberedLines(n, n+99))
		}
	}()
	eventually(t, "more than a window of messages", func() bool { return s.Inspect().Messages > 3000 })
	b.Kill()
	got := harness.PrintedJSON[publishTally](harness.Printed{T: t, Text: j.End(1)})
	b.Start()
	stored := s.Inspect().Messages
	if got.Confirmed < 2000 || got.ConfirmedThrough != got.Confirmed || got.Confirmed+got.Unknown != got.Sent || stored < got.Confirmed || stored > got.Sent {
		t.Fatalf("got %+v, with %d stored", got, stored)
	}
	b.Shell(t).Ok("tail", s.Name, "--from", "first", "--no-follow").Is(harness.NumberedLines(1, stored))
}

func TestPublishCommandNoticesALostBrokerWhileIdle(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	j, input := b.Shell(t).StartPiped("publish", s.Name)
	fmt.Fprintln(input, "one")
	awaitArrivals(s, 1)
	b.Stop()
	j.End(1, "CONNECTION_FORCED", "of 1 sent")
}

func TestPublishCommandOnABlockedBroker(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_STORAGE_BUDGET=8MiB", "RUNNEL_STORAGE_SEGMENT_SIZE=256KiB")
	hog, s := b.NewStream(t, nil), b.NewStream(t, nil)
	hog.PublishSized(160, 32*harness.KiB)
	sh := b.Shell(t)
	j := sh.Feeding(strings.Repeat(strings.Repeat("x", 32*harness.KiB)+"\n", 140)).Start("publish", s.Name)
	j.AwaitLine(t, "waiting, because the broker blocks publishers", "budget")

	sh.Fails(1, "", "status").Shows(`: 1 problem$`, `! publishers are blocked: .*budget`, `used of a budget of 8 MiB`)
	sh.Feeding("late\n").Fails(1, `no confirm came within 300ms(.|\n)*0 confirmed of 1 sent, 1 unanswered`, "publish", hog.Name, "--timeout", "300ms")

	sh.Ok("streams", "delete", hog.Name)
	harness.Printed{T: t, Text: j.End(0, "takes messages again")}.Is("140 messages confirmed.\n")
}

func TestCommandsKeepPasswordsToThemselves(t *testing.T) {
	t.Parallel()
	const password = "s3cr/et #1"
	b := harness.StartBroker(t)
	s, sh := b.NewStream(t, nil), b.Shell(t)
	sh.Feeding(password+"\n").Ok("users", "add", "ann")
	file := harness.WriteTemporary(t, password+"\n")
	url, fullURL := "amqp://ann@"+b.AMQPAddr, "amqp://ann:s3cr%2Fet%20%231@"+b.AMQPAddr

	sh.Feeding("1\n").Ok("publish", s.Name, "--url", url, "--password-file", file)
	sh.Feeding("2\n").With("RUNNEL_PASSWORD="+password).Ok("publish", s.Name, "--url", url)
	sh.Feeding("3\n").With("RUNNEL_URL="+fullURL).Ok("publish", s.Name)
	sh.Feeding(password).Ok("tail", s.Name, "--url", url, "--password-file", "-", "--count", "3").Is("1\n2\n3\n")

	unused, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer unused.Close()
	go func() {
		for conn, err := unused.Accept(); err == nil; conn, err = unused.Accept() {
			conn.Close()
		}
	}()
	for _, c := range []struct {
		status            int
		pattern, variable string
		args              []string
	}{
		{2, "--url holds a password", "", []string{"tail", s.Name, "--url", fullURL}},
		{2, "no terminal.*--password-file", "", []string{"tail", s.Name, "--url", url}},
		{2, "RUNNEL_URL: .*percent-encoded", "RUNNEL_URL=amqp://ann:" + password + "@" + b.AMQPAddr, []string{"tail", s.Name}},
		{3, "amqp://ann@.*ACCESS_REFUSED", "RUNNEL_URL=amqp://ann:s3cr-wrong@" + b.AMQPAddr, []string{"publish", s.Name, "--json"}},
		{3, "NOT_ALLOWED.*absent", "RUNNEL_URL=" + fullURL + "/absent", []string{"tail", s.Name}},
		{3, "no AMQP greeting", "RUNNEL_URL=amqp://ann:s3cr@" + unused.Addr().String(), []string{"tail", s.Name}},
		{2, "too many arguments", "", []string{"users", "add", "bob", password}},
		{2, "unknown flag", "", []string{"users", "add", "bob", "--password=" + password}},
	} {
		j := sh.With(c.variable).Start(c.args...)
		harness.Printed{T: t, Text: j.End(c.status, c.pattern) + j.Text()}.Lacks("s3cr")
	}
	harness.Printed{T: t, Text: b.Text()}.Lacks("s3cr")
}
