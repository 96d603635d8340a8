package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"runnel/internal/client"
)

// tailGrace is how long an interrupted tail waits for its reader and the broker.
const tailGrace = 2 * time.Second

var (
	fromOption       = option{name: "from", placeholder: "POSITION", summary: "where to start (default -10; first for a new bookmark)"}
	filterOption     = option{name: "filter", placeholder: "FILTER", summary: `labels, as in peak,outage; or JSON, as in {"kind":"charger"}`}
	unfilteredOption = option{name: "unfiltered", summary: "let messages without a label through the filter too"}
	noFollowOption   = option{name: "no-follow", summary: "stop at the end of the stream"}
	countOption      = option{name: "count", placeholder: "N", summary: "stop after N messages"}
	bookmarkOption   = option{name: "bookmark", placeholder: "NAME", summary: "resume at this bookmark, and move it past what is printed"}
	offsetsOption    = option{name: "offsets", summary: "put its offset and a tab before each message"}
)

const positionHelp = `A POSITION is first, last (the newest segment), next, an offset, -N for N
messages before the end, an age (90s, 15m, 2h, 7D), or a time (08:30,
2026-03-01, 2026-03-01T08:30:00Z).`

var tailCommand = command{
	name:      "tail",
	aliases:   []string{"consume", "read", "cat", "subscribe"},
	arguments: "STREAM",
	summary:   "Print a stream's messages, and follow it",
	details: `Prints a stream's messages, one on each line, and waits for more until Ctrl-C.
It works with any broker that has streams, and removes nothing. A pipe or file
gets each body as it is; on a terminal, control characters are escaped.
--json prints an object on each line, with the offset, properties and headers.

  runnel tail meter --from 15m --filter peak --no-follow

` + positionHelp + "\n\n" + passwordHelp,
	options: amqpOptions(fromOption, filterOption, unfilteredOption, noFollowOption, countOption, bookmarkOption, offsetsOption),
	run:     tail,
}

var errReaderLeft = errors.New("the output was closed")

func tail(c call) error {
	options, err := c.tailOptions()
	if err != nil {
		return err
	}
	endpoint, err := c.endpoint("runnel tail")
	if err != nil {
		return err
	}
	ctx, cancel := c.untilInterrupted()
	defer cancel(nil)
	signal.Ignore(syscall.SIGPIPE)
	whenReaderLeaves(c.stdout, func() { cancel(errReaderLeft) })

	out := newMessageWriter(c)
	done := make(chan error, 1)
	go func() { done <- readStream(ctx, endpoint, options, out) }()
	select {
	case err = <-done:
	case <-ctx.Done():
		select {
		case err = <-done:
		case <-time.After(tailGrace):
			err = context.Cause(ctx)
		}
	}
	endless := !options.StopAtEnd && options.Count == 0
	if errors.Is(err, errReaderLeft) || endless && errors.Is(err, errInterrupted) {
		return nil
	}
	return err
}

func readStream(ctx context.Context, endpoint client.Endpoint, options client.TailOptions, out *messageWriter) error {
	conn, err := dial(ctx, endpoint)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = amqpStatus(conn.Tail(ctx, options, out))
	if err != nil && out.nextOffset > 0 && options.Bookmark == "" && !errors.Is(err, client.ErrStreamDeleted) {
		return fmt.Errorf("%w; to carry on, use --from %d", err, out.nextOffset)
	}
	return err
}

func (c call) tailOptions() (options client.TailOptions, err error) {
	options = client.TailOptions{Stream: c.args[0], Bookmark: c.value(bookmarkOption), StopAtEnd: c.has(noFollowOption)}
	from := "-10"
	if c.has(bookmarkOption) {
		if from = "first"; options.Bookmark == "" {
			return options, c.badValue(bookmarkOption, errors.New("want a name"))
		}
	}
	if options.From, err = client.ParsePosition(c.valueOr(fromOption, from), time.Now()); err != nil {
		return options, c.badValue(fromOption, err)
	}
	if options.Filter, err = client.FilterArguments(c.value(filterOption)); err != nil {
		return options, c.badValue(filterOption, err)
	}
	if c.has(unfilteredOption) {
		if len(options.Filter) == 0 {
			return options, usageErrorf("--unfiltered needs a --filter")
		}
		options.Filter["x-stream-match-unfiltered"] = true
	}
	if c.has(countOption) {
		if options.Count, err = strconv.ParseInt(c.value(countOption), 10, 64); err != nil || options.Count < 1 {
			return options, c.badValue(countOption, errors.New("want a whole number above 0"))
		}
	}
	return options, cmp.Or(checkName("STREAM", options.Stream), checkName(bookmarkOption.flag(), options.Bookmark))
}
