package test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

type publishTally struct {
	Sent, Confirmed, Unroutable, Refused, Unknown int
	ConfirmedThrough                              int `json:"confirmed_through"`
	Error                                         string
}

// unnumbered reads a stream that was not filled by the harness.
func (s *stream) unnumbered() <-chan amqp091.Delivery {
	s.t.Helper()
	deliveries, err := s.broker.connect(s.t).Consume(s.name, "", true, false, false, false, from("first"))
	must(s.t, err)
	return deliveries
}

func (s *stream) awaitArrivals(count int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(count, " messages"), func() bool { return s.inspect().Messages == count })
}

func TestPublishCommand(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=1MiB")

	parallel(t, "each line is a persistent message, in order", func(t *testing.T) {
		s := b.newStream(t, nil)
		long := strings.Repeat("x", 300*kib)
		b.shell(t).feeding("one\r\n\n\xff\x00\n"+long+"\nno newline").
			ok("publish", "--filter-value", "a,b", s.name, "-H", "unit=a=W", "--header", "n:=7", "--content-type=text/plain").is("5 messages confirmed.\n")
		deliveries := s.unnumbered()
		for _, want := range []string{"one", "", "\xff\x00", long, "no newline"} {
			d := receive(t, "a message", deliveries)
			if string(d.Body) != want || d.DeliveryMode != 2 || d.ContentType != "text/plain" ||
				d.Headers["unit"] != "a=W" || d.Headers["n"] != int64(7) || d.Headers["x-stream-filter-value"] != "a,b" {
				t.Fatalf("got %.20q with %v, want %.20q", d.Body, d.Headers, want)
			}
		}
	})

	parallel(t, "through an exchange, whole", func(t *testing.T) {
		s, body := b.newStream(t, nil), noise(5000)
		must(t, s.client().QueueBind(s.name, "whole.#", "amq.topic", false, nil))
		b.shell(t).feeding(string(body)).ok("publish", "-e", "amq.topic", "whole.file", "--whole").is("1 message confirmed.\n")
		if d := receive(t, "the message", s.unnumbered()); string(d.Body) != string(body) || d.RoutingKey != "whole.file" {
			t.Fatalf("got %d bytes for %q", len(d.Body), d.RoutingKey)
		}
	})

	parallel(t, "a slow pipe is sent line by line, and Ctrl-C reports", func(t *testing.T) {
		s := b.newStream(t, nil)
		j, input := b.shell(t).startPiped("publish", s.name)
		for n := 1; n <= 2; n++ {
			fmt.Fprintln(input, n)
			s.awaitArrivals(n)
		}
		fmt.Fprint(input, "half a li")
		j.signal(t, syscall.SIGINT)
		j.end(130, "2 confirmed of 2 sent; .* from line 3")
		s.expectCount(2)
	})

	parallel(t, "unroutable", func(t *testing.T) {
		sh := b.shell(t).feeding("a\n")
		sh.fails(4, `none named "nowhere"(.|\n)*0 confirmed of 1 sent, 1 unroutable`, "publish", "nowhere").is("")
		sh.fails(4, `"amq.direct" has no binding`, "publish", "-e", "amq.direct", "nowhere")
		sh.fails(4, `NOT_FOUND.*absent(.|\n)*0 confirmed`, "publish", "-e", "absent", "")

		s := b.newStream(t, nil)
		j, input := b.shell(t).startPiped("publish", s.name, "--json")
		fmt.Fprint(input, "same\nsame\n")
		s.awaitArrivals(2)
		s.delete()
		fmt.Fprint(input, "same\n")
		got := printedJSON[publishTally](printed{t, j.end(4)})
		if got.Sent != 3 || got.Confirmed != 2 || got.Unroutable != 1 || got.Error == "" {
			t.Fatalf("got %+v", got)
		}
	})

	parallel(t, "refused by a full queue", func(t *testing.T) {
		_, err := b.connect(t).QueueDeclare("full", true, false, false, false, table{"x-max-length": 50, "x-overflow": "reject-publish"})
		must(t, err)
		got := printedJSON[publishTally](b.shell(t).feeding(numberedLines(1, 20000)).fails(1, "refused message 51", "publish", "full", "--json"))
		if got.Confirmed != 50 || got.ConfirmedThrough != 50 || got.Refused != got.Sent-50 || got.Sent > 2000 {
			t.Fatalf("got %+v", got)
		}
	})

	parallel(t, "too large for the broker", func(t *testing.T) {
		s := b.newStream(t, nil)
		b.shell(t).feeding(strings.Repeat("x", 2*mib)).fails(1, `max_message_size(.|\n)*(0 confirmed|nothing was sent)`, "publish", s.name)
	})
}

func TestPublishCommandCountsWhatSurvivesAKill(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	j, input := b.shell(t).startPiped("publish", s.name, "--json")
	go func() {
		for n, err := 1, error(nil); err == nil; n += 100 {
			_, err = io.WriteString(input, numberedLines(n, n+99))
		}
	}()
	eventually(t, "more than a window of messages", func() bool { return s.inspect().Messages > 3000 })
	b.kill()
	got := printedJSON[publishTally](printed{t, j.end(1)})
	b.start()
	stored := s.inspect().Messages
	if got.Confirmed < 2000 || got.ConfirmedThrough != got.Confirmed || got.Confirmed+got.Unknown != got.Sent || stored < got.Confirmed || stored > got.Sent {
		t.Fatalf("got %+v, with %d stored", got, stored)
	}
	b.shell(t).ok("tail", s.name, "--from", "first", "--no-follow").is(numberedLines(1, stored))
}

func TestPublishCommandNoticesALostBrokerWhileIdle(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	j, input := b.shell(t).startPiped("publish", s.name)
	fmt.Fprintln(input, "one")
	s.awaitArrivals(1)
	b.stop()
	j.end(1, "CONNECTION_FORCED", "of 1 sent")
}

func TestPublishCommandOnABlockedBroker(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_STORAGE_BUDGET=8MiB", "RUNNEL_STORAGE_SEGMENT_SIZE=256KiB")
	hog, s := b.newStream(t, nil), b.newStream(t, nil)
	hog.publishSized(160, 32*kib)
	sh := b.shell(t)
	j := sh.feeding(strings.Repeat(strings.Repeat("x", 32*kib)+"\n", 140)).start("publish", s.name)
	j.awaitLine(t, "waiting, because the broker blocks publishers", "budget")

	sh.fails(1, "", "status").shows(`: 1 problem$`, `! publishers are blocked: .*budget`, `used of a budget of 8 MiB`)
	sh.feeding("late\n").fails(1, `no confirm came within 300ms(.|\n)*0 confirmed of 1 sent, 1 unanswered`, "publish", hog.name, "--timeout", "300ms")

	sh.ok("streams", "delete", hog.name)
	printed{t, j.end(0, "takes messages again")}.is("140 messages confirmed.\n")
}

func TestCommandsKeepPasswordsToThemselves(t *testing.T) {
	t.Parallel()
	const password = "s3cr/et #1"
	b := startBroker(t)
	s, sh := b.newStream(t, nil), b.shell(t)
	sh.feeding(password+"\n").ok("users", "add", "ann")
	file := writeTemporary(t, password+"\n")
	url, fullURL := "amqp://ann@"+b.amqpAddr, "amqp://ann:s3cr%2Fet%20%231@"+b.amqpAddr

	sh.feeding("1\n").ok("publish", s.name, "--url", url, "--password-file", file)
	sh.feeding("2\n").with("RUNNEL_PASSWORD="+password).ok("publish", s.name, "--url", url)
	sh.feeding("3\n").with("RUNNEL_URL="+fullURL).ok("publish", s.name)
	sh.feeding(password).ok("tail", s.name, "--url", url, "--password-file", "-", "--count", "3").is("1\n2\n3\n")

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
		{2, "--url holds a password", "", []string{"tail", s.name, "--url", fullURL}},
		{2, "no terminal.*--password-file", "", []string{"tail", s.name, "--url", url}},
		{2, "RUNNEL_URL: .*percent-encoded", "RUNNEL_URL=amqp://ann:" + password + "@" + b.amqpAddr, []string{"tail", s.name}},
		{3, "amqp://ann@.*ACCESS_REFUSED", "RUNNEL_URL=amqp://ann:s3cr-wrong@" + b.amqpAddr, []string{"publish", s.name, "--json"}},
		{3, "NOT_ALLOWED.*absent", "RUNNEL_URL=" + fullURL + "/absent", []string{"tail", s.name}},
		{3, "no AMQP greeting", "RUNNEL_URL=amqp://ann:s3cr@" + unused.Addr().String(), []string{"tail", s.name}},
		{2, "too many arguments", "", []string{"users", "add", "bob", password}},
		{2, "unknown flag", "", []string{"users", "add", "bob", "--password=" + password}},
	} {
		j := sh.with(c.variable).start(c.args...)
		printed{t, j.end(c.status, c.pattern) + j.text()}.lacks("s3cr")
	}
	printed{t, b.text()}.lacks("s3cr")
}
