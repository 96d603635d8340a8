package pubsub

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/cli/command"
	"runnel/internal/link/client"
)

var (
	exchangeOption    = command.Option{Name: "exchange", Short: "e", Placeholder: "NAME", Summary: "publish to this exchange; QUEUE is then the routing key"}
	headerOption      = command.Option{Name: "header", Short: "H", Placeholder: "NAME=TEXT", Summary: "add a header; NAME:=JSON gives a number or another type; may be repeated"}
	filterValueOption = command.Option{Name: "filter-value", Placeholder: "VALUES", Summary: "label the messages for stream filters"}
	contentTypeOption = command.Option{Name: "content-type", Placeholder: "TYPE", Summary: "such as application/json"}
	wholeOption       = command.Option{Name: "whole", Summary: "send all the input as one message, byte for byte"}
	timeoutOption     = command.Option{Name: "timeout", Placeholder: "DURATION", Summary: "give up if a confirm takes longer, such as 30s (default: wait)"}
)

var PublishCommand = command.Command{
	Name:       "publish",
	Aliases:    []string{"send", "produce", "pub"},
	Arguments:  "QUEUE",
	TakesEmpty: true,
	Summary:    "Send lines from standard input as messages",
	Details: `Sends each line of standard input to a queue or stream, on any AMQP 0-9-1
broker, as soon as the line is complete. The exit status is 0 only if the broker
has confirmed every line. Otherwise it says how many it did confirm.

  sensor | runnel publish meter --filter-value kitchen

` + passwordHelp,
	Options: amqpOptions(exchangeOption, headerOption, filterValueOption, contentTypeOption, wholeOption, timeoutOption),
	Run:     publishInput,
}

func publishInput(c command.Call) error {
	options, err := publishOptions(c)
	if err != nil {
		return err
	}
	endpoint, err := Endpoint(c, "runnel publish")
	if err != nil {
		return err
	}
	ctx, cancel := c.UntilInterrupted()
	defer cancel(nil)
	conn, err := dial(ctx, endpoint)
	if err != nil {
		return reportPublished(c, client.Tally{}, err)
	}
	defer conn.Close()

	source := client.Lines(c.Stdin, client.MaxBodyBytes)
	if c.Has(wholeOption) {
		source = client.Whole(c.Stdin, client.MaxBodyBytes)
	} else if command.IsTerminal(c.Stdin) {
		c.Note("each line that you type is sent; Ctrl-D ends")
	}
	tally, err := conn.Publish(ctx, source, options)
	if errors.Is(err, client.ErrUnroutable) {
		if options.Exchange == "" {
			err = fmt.Errorf(`%w: there is none named %q; "runnel streams create" or "runnel queues create" makes one`, err, options.RoutingKey)
		} else {
			err = fmt.Errorf("%w: exchange %q has no binding for the routing key %q", err, options.Exchange, options.RoutingKey)
		}
	}
	return reportPublished(c, tally, amqpStatus(err))
}

func publishOptions(c command.Call) (options client.PublishOptions, err error) {
	options = client.PublishOptions{
		Exchange: c.Value(exchangeOption), RoutingKey: c.Args[0], ContentType: c.Value(contentTypeOption),
		OnBlocking: func(blocking amqp091.Blocking) {
			if blocking.Active {
				c.Note("waiting, because the broker blocks publishers: %s", blocking.Reason)
			} else {
				c.Note("the broker takes messages again")
			}
		},
	}
	if options.Exchange == "" && options.RoutingKey == "" {
		return options, command.UsageErrorf("QUEUE is empty, which only an --exchange can route")
	}
	if c.Value(command.PasswordFileOption) == "-" {
		return options, command.UsageErrorf("standard input carries the messages, so it cannot give the password; use a file or %s", command.PasswordVariable)
	}
	if c.Has(timeoutOption) {
		options.Timeout, err = time.ParseDuration(c.Value(timeoutOption))
		if err != nil || options.Timeout <= 0 {
			return options, c.BadValue(timeoutOption, errors.New("want a duration such as 30s or 5m"))
		}
	}
	if options.Headers, err = c.Fields(headerOption); err != nil {
		return options, err
	}
	if c.Has(filterValueOption) {
		options.Headers["x-stream-filter-value"] = strings.Join(c.Values(filterValueOption), ",")
	}
	return options, cmp.Or(command.CheckName("QUEUE", options.RoutingKey),
		command.CheckName(exchangeOption.Flag(), options.Exchange), command.CheckName(contentTypeOption.Flag(), options.ContentType))
}

// reportPublished adds to a failure what is needed to carry on without loss.
func reportPublished(c command.Call, tally client.Tally, failure error) error {
	result := struct {
		client.Tally
		Error string `json:"error,omitempty"`
	}{Tally: tally}
	if failure == nil {
		return c.Done(result, "%s confirmed.", command.Count(tally.Confirmed, "message"))
	}
	result.Error = failure.Error()
	return errors.Join(failure, errors.New(describeTally(tally)), c.Print(result, func(io.Writer) {}))
}

func describeTally(tally client.Tally) string {
	if tally.Sent == 0 {
		return "nothing was sent"
	}
	text := fmt.Sprintf("%d confirmed of %d sent", tally.Confirmed, tally.Sent)
	for _, part := range []struct {
		n    int64
		what string
	}{{tally.Unroutable, "unroutable"}, {tally.Refused, "refused"}, {tally.Unknown, "unanswered, which may or may not be stored"}} {
		if part.n > 0 {
			text += fmt.Sprintf(", %d %s", part.n, part.what)
		}
	}
	return fmt.Sprintf("%s; to lose nothing, send again from line %d", text, tally.ConfirmedThrough+1)
}
