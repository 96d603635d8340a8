package pubsub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/cli/command"
	"runnel/internal/link/client"
)

// tailGrace is how long an interrupted tail waits for its reader and the broker.
const tailGrace = 2 * time.Second

var (
	fromOption       = command.Option{Name: "from", Placeholder: "POSITION", Summary: "where to start (default -10; first with --until or a new bookmark)"}
	untilOption      = command.Option{Name: "until", Placeholder: "POSITION", Summary: "stop just before this place, waiting for it if need be"}
	filterOption     = command.Option{Name: "filter", Placeholder: "FILTER", Summary: `labels, as in peak,outage; or JSON, as in {"temp":{"gt":30}}`}
	keysOption       = command.Option{Name: "key", Placeholder: "PATTERN", Summary: "only routing keys that match, as in hall.*.temp or hall.#; !hall.# leaves those out; may be repeated"}
	unfilteredOption = command.Option{Name: "unfiltered", Summary: "let messages without a label through the filter too"}
	noFollowOption   = command.Option{Name: "no-follow", Summary: "stop at the end of the stream"}
	countOption      = command.Option{Name: "count", Placeholder: "N", Summary: "stop after N messages"}
	bookmarkOption   = command.Option{Name: "bookmark", Placeholder: "NAME", Summary: "resume at this bookmark, and move it past what is printed"}
	offsetsOption    = command.Option{Name: "offsets", Summary: "put its offset and a tab before each message"}
)

var TailCommand = command.Command{
	Name:      "tail",
	Aliases:   []string{"consume", "read", "cat", "subscribe"},
	Arguments: "STREAM",
	Summary:   "Print a stream's messages, and follow it",
	Details: `Prints a stream's messages, one on each line, and waits for more until Ctrl-C.
It works with any broker that has streams, and removes nothing. A pipe or file
gets each body as it is; on a terminal, control characters are escaped.
--json prints an object on each line, with the offset, the time of arrival, the
properties and the headers; "runnel publish --from-json" reads that back.

  runnel tail meter --from 15m --filter peak --no-follow
  runnel tail sensors --from current --key 'hall.#' --json
  runnel tail sensors --from 2026-03-03 --until 2026-03-04 --key hall.temp --json

` + client.PositionHelp + "\n\n" + passwordHelp,
	Options: amqpOptions(fromOption, untilOption, keysOption, filterOption, unfilteredOption, noFollowOption, countOption, bookmarkOption, offsetsOption),
	Run:     tail,
}

var errReaderLeft = errors.New("the output was closed")

func tail(c command.Call) error {
	options, err := tailOptions(c)
	if err != nil {
		return err
	}
	endpoint, err := Endpoint(c, "runnel tail")
	if err != nil {
		return err
	}
	ctx, cancel := c.UntilInterrupted()
	defer cancel(nil)
	signal.Ignore(syscall.SIGPIPE)
	command.WhenReaderLeaves(c.Stdout, func() { cancel(errReaderLeft) })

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
	endless := !options.StopAtEnd && options.Until == nil && options.Count == 0
	if errors.Is(err, errReaderLeft) || endless && errors.Is(err, command.ErrInterrupted) {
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

func tailOptions(c command.Call) (options client.TailOptions, err error) {
	options = client.TailOptions{Stream: c.Args[0], Bookmark: c.Value(bookmarkOption), StopAtEnd: c.Has(noFollowOption), Keys: c.Values(keysOption), Times: c.Has(command.JSONOption)}
	from := "-10"
	if c.Has(untilOption) {
		until, err := client.ParsePosition(c.Value(untilOption), time.Now())
		if err != nil {
			return options, c.BadValue(untilOption, err)
		}
		from, options.Until = "first", &until
	}
	if c.Has(bookmarkOption) {
		from = "first"
		if options.Bookmark == "" {
			return options, c.BadValue(bookmarkOption, errors.New("want a name"))
		}
	}
	if options.From, err = client.ParsePosition(c.ValueOr(fromOption, from), time.Now()); err != nil {
		return options, c.BadValue(fromOption, err)
	}
	if options.Until != nil && !options.Until.MayFollow(options.From) {
		return options, command.UsageErrorf("--until is not after --from, so there is nothing between them; it names the first place that is left out")
	}
	if options.Filter, err = client.FilterArguments(c.Value(filterOption)); err != nil {
		return options, c.BadValue(filterOption, err)
	}
	if c.Has(unfilteredOption) {
		if len(options.Filter) == 0 {
			return options, command.UsageErrorf("--unfiltered needs a --filter")
		}
		options.Filter["x-stream-match-unfiltered"] = true
	}
	for _, pattern := range options.Keys {
		if _, err := filter.ParseKeys(amqp.String(pattern), 1); err != nil {
			return options, command.UsageErrorf("%s%s", keysOption.Flag(), strings.TrimPrefix(err.Error(), filter.KeysArgument))
		}
		if strings.Contains(pattern, "/") && !strings.Contains(pattern, ".") {
			c.Note("if %q is an MQTT topic, its routing key is %q", pattern, strings.ReplaceAll(pattern, "/", "."))
		}
	}
	if c.Has(countOption) {
		options.Count, err = strconv.ParseInt(c.Value(countOption), 10, 64)
		if err != nil || options.Count < 1 {
			return options, c.BadValue(countOption, errors.New("want a whole number above 0"))
		}
	}
	return options, cmp.Or(command.CheckName("STREAM", options.Stream), command.CheckName(bookmarkOption.Flag(), options.Bookmark))
}
