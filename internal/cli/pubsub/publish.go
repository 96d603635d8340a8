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
	"runnel/internal/textfile"
)

var (
	exchangeOption    = command.Option{Name: "exchange", Short: "e", Placeholder: "NAME", Summary: "publish to this exchange; QUEUE is then the routing key"}
	headerOption      = command.Option{Name: "header", Short: "H", Placeholder: "NAME=TEXT", Summary: "add a header; NAME:=JSON gives a number or another type; may be repeated"}
	filterValueOption = command.Option{Name: "filter-value", Placeholder: "VALUES", Summary: "label the messages for stream filters"}
	contentTypeOption = command.Option{Name: "content-type", Placeholder: "TYPE", Summary: "such as application/json"}
	wholeOption       = command.Option{Name: "whole", Summary: "send all the input as one message, byte for byte"}
	fromJSONOption    = command.Option{Name: "from-json", Summary: "read the lines of tail --json, with their keys, properties and headers"}
	timeoutOption     = command.Option{Name: "timeout", Placeholder: "DURATION", Summary: "give up if a confirm takes longer, such as 30s (default: wait)"}
)

var PublishCommand = command.Command{
	Name:       "publish",
	Aliases:    []string{"send", "produce", "pub"},
	Arguments:  "[QUEUE]",
	TakesEmpty: true,
	Summary:    "Send lines from standard input as messages",
	Details: `Sends each line of standard input to a queue or stream, on any AMQP 0-9-1
broker, as soon as the line is complete. The exit status is 0 only if the broker
has confirmed every line. Otherwise it says how many it did confirm.

  sensor | runnel publish meter --filter-value kitchen

With --from-json, each line is a message as "runnel tail --json" prints it, and
keeps its routing key. Without QUEUE it goes to its own exchange, or --exchange.

  runnel publish --from-json copy < export.jsonl

` + passwordHelp,
	Options: amqpOptions(exchangeOption, headerOption, filterValueOption, contentTypeOption, wholeOption, fromJSONOption, timeoutOption),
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

	if !c.Has(wholeOption) && command.IsTerminal(c.Stdin) {
		c.Note("each line that you type is sent; Ctrl-D ends")
	}
	var tally client.Tally
	switch lines := client.Lines(c.Stdin, client.MaxBodyBytes); {
	case c.Has(fromJSONOption):
		tally, err = conn.PublishEach(ctx, newExportReader(c, conn, options).next, options)
	case c.Has(wholeOption):
		tally, err = conn.Publish(ctx, client.Whole(c.Stdin, client.MaxBodyBytes), options)
	case c.Has(command.JSONOption):
		tally, err = conn.Publish(ctx, refuseExports(lines), options)
	default:
		tally, err = conn.Publish(ctx, lines, options)
	}
	if returned, ok := errors.AsType[*client.UnroutableError](err); ok {
		if returned.Exchange == "" {
			err = fmt.Errorf(`%w: there is none named %q; "runnel streams create" or "runnel queues create" makes one`, err, cmp.Or(options.RoutingKey, returned.RoutingKey))
		} else {
			err = fmt.Errorf("%w: exchange %q has no binding for the routing key %q", err, returned.Exchange, returned.RoutingKey)
		}
	}
	return reportPublished(c, tally, amqpStatus(err))
}

func newExportReader(c command.Call, conn *client.Conn, options client.PublishOptions) *exportReader {
	r := &exportReader{lines: client.Lines(textfile.NewUTF8Reader(c.Stdin), maxLineBytes), shared: options, isQueue: conn.QueueFinder()}
	if len(conn.Config.SASL) > 0 {
		if login, isPlain := conn.Config.SASL[0].(*amqp091.PlainAuth); isPlain {
			r.user = login.Username
		}
	}
	if c.Has(exchangeOption) {
		r.exchange = &options.Exchange
	}
	if len(c.Args) > 0 {
		r.key = &options.RoutingKey
	}
	return r
}

func publishOptions(c command.Call) (options client.PublishOptions, err error) {
	options = client.PublishOptions{
		Exchange: c.Value(exchangeOption), ContentType: c.Value(contentTypeOption),
		OnBlocking: func(blocking amqp091.Blocking) {
			if blocking.Active {
				c.Note("waiting, because the broker blocks publishers: %s", blocking.Reason)
			} else {
				c.Note("the broker takes messages again")
			}
		},
	}
	if len(c.Args) > 0 {
		options.RoutingKey = c.Args[0]
	}
	switch {
	case len(c.Args) == 0 && !c.Has(fromJSONOption):
		return options, command.UsageErrorf("QUEUE is missing; usage: runnel publish QUEUE [flags]")
	case c.Has(wholeOption) && c.Has(fromJSONOption):
		return options, command.UsageErrorf("give %s or %s, not both", wholeOption.Flag(), fromJSONOption.Flag())
	case len(c.Args) > 0 && options.Exchange == "" && options.RoutingKey == "":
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
