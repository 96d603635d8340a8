package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/client"
)

var (
	exchangeOption    = option{name: "exchange", short: "e", placeholder: "NAME", summary: "publish to this exchange; QUEUE is then the routing key"}
	headerOption      = option{name: "header", short: "H", placeholder: "NAME=TEXT", summary: "add a header; NAME:=JSON gives a number or another type; may be repeated"}
	filterValueOption = option{name: "filter-value", placeholder: "VALUES", summary: "label the messages for stream filters"}
	contentTypeOption = option{name: "content-type", placeholder: "TYPE", summary: "such as application/json"}
	wholeOption       = option{name: "whole", summary: "send all the input as one message, byte for byte"}
	timeoutOption     = option{name: "timeout", placeholder: "DURATION", summary: "give up if a confirm takes longer, such as 30s (default: wait)"}
)

var publishCommand = command{
	name:       "publish",
	aliases:    []string{"send", "produce", "pub"},
	arguments:  "QUEUE",
	takesEmpty: true,
	summary:    "Send lines from standard input as messages",
	details: `Sends each line of standard input to a queue or stream, on any AMQP 0-9-1
broker, as soon as the line is complete. The exit status is 0 only if the broker
has confirmed every line. Otherwise it says how many it did confirm.

  sensor | runnel publish meter --filter-value kitchen

` + passwordHelp,
	options: amqpOptions(exchangeOption, headerOption, filterValueOption, contentTypeOption, wholeOption, timeoutOption),
	run:     publishInput,
}

func publishInput(c call) error {
	options, err := c.publishOptions()
	if err != nil {
		return err
	}
	endpoint, err := c.endpoint("runnel publish")
	if err != nil {
		return err
	}
	ctx, cancel := c.untilInterrupted()
	defer cancel(nil)
	conn, err := dial(ctx, endpoint)
	if err != nil {
		return c.reportPublished(client.Tally{}, err)
	}
	defer conn.Close()

	source := client.Lines(c.stdin, client.MaxBodyBytes)
	if c.has(wholeOption) {
		source = client.Whole(c.stdin, client.MaxBodyBytes)
	} else if isTerminal(c.stdin) {
		c.note("each line that you type is sent; Ctrl-D ends")
	}
	tally, err := conn.Publish(ctx, source, options)
	if errors.Is(err, client.ErrUnroutable) {
		if options.Exchange == "" {
			err = fmt.Errorf(`%w: there is none named %q; "runnel streams create" or "runnel queues create" makes one`, err, options.RoutingKey)
		} else {
			err = fmt.Errorf("%w: exchange %q has no binding for the routing key %q", err, options.Exchange, options.RoutingKey)
		}
	}
	return c.reportPublished(tally, amqpStatus(err))
}

func (c call) publishOptions() (options client.PublishOptions, err error) {
	options = client.PublishOptions{
		Exchange: c.value(exchangeOption), RoutingKey: c.args[0], ContentType: c.value(contentTypeOption),
		OnBlocking: func(blocking amqp091.Blocking) {
			if blocking.Active {
				c.note("waiting, because the broker blocks publishers: %s", blocking.Reason)
			} else {
				c.note("the broker takes messages again")
			}
		},
	}
	if options.Exchange == "" && options.RoutingKey == "" {
		return options, usageErrorf("QUEUE is empty, which only an --exchange can route")
	}
	if c.value(passwordFileOption) == "-" {
		return options, usageErrorf("standard input carries the messages, so it cannot give the password; use a file or %s", passwordVariable)
	}
	if c.has(timeoutOption) {
		if options.Timeout, err = time.ParseDuration(c.value(timeoutOption)); err != nil || options.Timeout <= 0 {
			return options, c.badValue(timeoutOption, errors.New("want a duration such as 30s or 5m"))
		}
	}
	if options.Headers, err = c.fields(headerOption); err != nil {
		return options, err
	}
	if c.has(filterValueOption) {
		options.Headers["x-stream-filter-value"] = strings.Join(c.values(filterValueOption), ",")
	}
	return options, cmp.Or(checkName("QUEUE", options.RoutingKey),
		checkName(exchangeOption.flag(), options.Exchange), checkName(contentTypeOption.flag(), options.ContentType))
}

// fields reads each NAME=TEXT or NAME:=JSON that a flag gave.
func (c call) fields(o option) (amqp091.Table, error) {
	table := amqp091.Table{}
	for _, pair := range c.values(o) {
		name, text, ok := strings.Cut(pair, "=")
		name, isJSON := strings.CutSuffix(name, ":")
		if !ok || name == "" {
			return nil, usageErrorf("%s: bad value %.80q: want NAME=TEXT or NAME:=JSON", o.flag(), pair)
		}
		if err := checkName("a name in "+o.flag(), name); err != nil {
			return nil, err
		}
		if table[name] = text; isJSON {
			var err error
			if table[name], err = client.ParseField(text); err != nil {
				return nil, usageErrorf("%s %q: %w", o.flag(), name, err)
			}
		}
	}
	return table, nil
}

// reportPublished adds to a failure what is needed to carry on without loss.
func (c call) reportPublished(tally client.Tally, failure error) error {
	result := struct {
		client.Tally
		Error string `json:"error,omitempty"`
	}{Tally: tally}
	if failure == nil {
		return c.done(result, "%s confirmed.", count(tally.Confirmed, "message"))
	}
	result.Error = failure.Error()
	return errors.Join(failure, errors.New(describeTally(tally)), c.print(result, func(io.Writer) {}))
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
