package manage

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/order"
	"runnel/internal/units"
)

const streamType = "stream"

var (
	argumentOption = command.Option{Name: "argument", Placeholder: "NAME=TEXT", Summary: "declare with this argument; NAME:=JSON gives a number or another type; may be repeated"}
	ifEmptyOption  = command.Option{Name: "if-empty", Summary: "only if it holds no messages"}
	ifUnusedOption = command.Option{Name: "if-unused", Summary: "only if it has no consumers"}
)

// A queueKind is what a group of commands may act on. "runnel streams" takes
// only streams; "runnel queues" takes any queue, as AMQP does.
type queueKind struct{ onlyStreams bool }

var anyQueue, onlyStream = queueKind{}, queueKind{onlyStreams: true}

var QueuesCommand = command.Command{
	Name:    "queues",
	Summary: "List, show, create, pause, purge and delete queues",
	Details: "Manages the queues of the broker on this machine. Streams count as queues here.",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls"}, Summary: "List the queues and streams",
			Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listQueues)},
		anyQueue.showCommand("Show a queue with its settings, bindings and consumers"),
		{Name: "create", Aliases: []string{"add", "declare"}, Arguments: "NAME", Summary: "Create a durable queue",
			Details: `Creates a durable queue, unless the same one exists.

  runnel queues create jobs --argument x-max-priority:=5 --argument x-dead-letter-exchange=failed`,
			Options: local.Options(argumentOption, local.VHostOption),
			Run:     local.WithBroker(func(s local.Session) error { return createQueue(s, api.Table{}) })},
		pauseCommand, resumeCommand,
		anyQueue.purgeCommand("Remove a queue's waiting messages"),
		anyQueue.deleteCommand("Delete a queue and its messages"),
	},
}

func (k queueKind) showCommand(summary string) command.Command {
	return command.Command{Name: "show", Aliases: []string{"info", "get"}, Arguments: "NAME", Summary: summary,
		Options: local.Options(local.VHostOption), Run: local.WithBroker(k.show)}
}

func (k queueKind) purgeCommand(summary string) command.Command {
	return command.Command{Name: "purge", Aliases: []string{"clear", "empty"}, Arguments: "NAME", Summary: summary,
		Options: local.Options(command.YesOption, local.VHostOption), Run: local.WithBroker(k.purge)}
}

func (k queueKind) deleteCommand(summary string) command.Command {
	return command.Command{Name: "delete", Aliases: deleteAliases, Arguments: "NAME", Summary: summary,
		Options: local.Options(ifEmptyOption, ifUnusedOption, command.YesOption, local.VHostOption), Run: local.WithBroker(k.delete)}
}

var deleteAliases = []string{"rm", "remove", "drop"}

func queuePath(s local.Session, route api.Route) string {
	return route.Path(local.VHost(s.Call), s.Args[0])
}

// fetch returns the queue that the first argument names.
func (k queueKind) fetch(s local.Session) (q api.Queue, err error) {
	err = s.Get(queuePath(s, api.RouteQueue), &q)
	if err == nil && k.onlyStreams && q.Type != streamType {
		err = fmt.Errorf(`%q is a %s queue, not a stream; use "runnel queues"`, q.Name, q.Type)
	}
	return q, err
}

func noun(q api.Queue) string {
	if q.Type == streamType {
		return "stream"
	}
	return "queue"
}

func listQueues(s local.Session) error {
	queues := []api.Queue{}
	if err := s.Get(local.Scoped(s.Call, api.RouteQueues, api.RouteQueuesIn), &queues); err != nil {
		return err
	}
	return s.Print(queues, func(w io.Writer) {
		t := command.NewTable(command.VHostHeading, "NAME", "TYPE", "MESSAGES", "UNACKED", "CONSUMERS", "DISK", "STATE")
		for _, q := range queues {
			t.Add(q.VHost, q.Name, q.Type, q.Messages, q.MessagesUnacknowledged, q.Consumers, units.FormatBytes(q.DiskBytes), q.State)
		}
		t.Write(w, "No queues.")
	})
}

type queueDetails struct {
	api.Queue
	Bindings  []api.Binding  `json:"bindings"`
	Bookmarks []api.Bookmark `json:"bookmarks,omitzero"`
}

func (k queueKind) show(s local.Session) (err error) {
	var q queueDetails
	if q.Queue, err = k.fetch(s); err != nil {
		return err
	}
	if err := s.Get(queuePath(s, api.RouteQueueBindings), &q.Bindings); err != nil {
		return err
	}
	if q.Stream != nil {
		if err := s.Get(queuePath(s, api.RouteStreamBookmarks), &q.Bookmarks); err != nil {
			return err
		}
	}
	return s.Print(q, q.write)
}

func (q queueDetails) write(w io.Writer) {
	facts := command.NewTable()
	facts.Add("Name", q.Name)
	facts.Add("Virtual host", q.VHost)
	facts.Add("Type", describeType(q.Queue))
	facts.Add("State", strings.TrimSuffix(q.State+": "+q.Problem, ": "))
	if q.Stream == nil {
		facts.Add("Messages", fmt.Sprintf("%d (%d ready, %d unacknowledged)", q.Messages, q.MessagesReady, q.MessagesUnacknowledged))
		if q.DeadLettersHeld != "" {
			facts.Add("Dead letters", fmt.Sprintf("%d held, since %s", q.DeadLetters, q.DeadLettersHeld))
		}
	} else {
		facts.Add("Messages", q.Messages)
		addStreamFacts(facts, q.Queue)
	}
	facts.Add("Disk", units.FormatBytes(q.DiskBytes))
	facts.Add("Arguments", describeArguments(q.Arguments))
	addPolicyFacts(facts, q.AppliedPolicies)
	facts.Write(w, "")
	writeSettings(w, q.Settings)

	bindings := command.NewTable("EXCHANGE", "ROUTING KEY", "ARGUMENTS")
	for _, b := range q.Bindings {
		if b.Source != "" { // every queue has the default exchange's
			bindings.Add(b.Source, b.RoutingKey, describeArguments(b.Arguments))
		}
	}
	bindings.WriteSection(w, "Bindings")

	consumers := command.NewTable("TAG", "CLIENT", "USER", "PREFETCH", "UNACKED", "LAG", "STATE")
	for _, c := range q.ConsumerDetails {
		lag := ""
		if c.Stream != nil {
			lag = fmt.Sprint(c.Stream.Lag)
		}
		from := c.ChannelDetails
		consumers.Add(c.ConsumerTag, peerAddress(from.PeerHost, from.PeerPort), from.User, c.PrefetchCount, c.Unacknowledged, lag, cmp.Or(c.Reason, c.State))
	}
	consumers.WriteSection(w, "Consumers")
	bookmarkTable(q.Bookmarks).WriteSection(w, "Bookmarks")
}

func describeType(q api.Queue) string {
	text := q.Type
	if q.Durable {
		text += ", durable"
	}
	if q.Exclusive {
		text += ", exclusive"
	}
	if q.AutoDelete {
		text += ", auto-delete"
	}
	return text
}

func describeArguments(arguments api.Table) string {
	var pairs []string
	for _, name := range order.Keys(arguments) {
		value, _ := command.EncodeJSON(arguments[name], "") // it came as JSON
		pairs = append(pairs, name+"="+strings.TrimSpace(string(value)))
	}
	return strings.Join(pairs, " ")
}

// createQueue adds the arguments that --argument gives to these.
func createQueue(s local.Session, arguments api.Table) error {
	given, err := s.Fields(argumentOption)
	if err != nil {
		return err
	}
	for name, value := range given {
		if _, taken := arguments[name]; taken {
			return command.UsageErrorf("--argument %s repeats what the command or another flag sets", name)
		}
		if err := checkArgumentName(s.Call, name); err != nil {
			return err
		}
		arguments[name] = value
	}
	_, err = anyQueue.fetch(s)
	existed := err == nil
	if err := s.Send(http.MethodPut, queuePath(s, api.RouteQueue), api.QueueSettings{Durable: new(true), Arguments: arguments}, nil); err != nil {
		return err
	}
	q, err := anyQueue.fetch(s)
	if err != nil {
		return err
	}
	if existed {
		return s.Done(q, "The %s %q exists already, with the same arguments.", noun(q), q.Name)
	}
	return s.Done(q, "Created the %s %q.", noun(q), q.Name)
}

// A removal is what was purged or deleted. Messages were counted just before.
type removal struct {
	VHost    string `json:"vhost"`
	Name     string `json:"name"`
	Messages int64  `json:"messages"`
}

func (k queueKind) purge(s local.Session) error {
	q, err := k.fetch(s)
	if err != nil {
		return err
	}
	removed := removal{q.VHost, q.Name, q.MessagesReady}
	if q.Stream != nil {
		removed.Messages = q.Messages
	}
	messages := command.Count(removed.Messages, "message")
	if removed.Messages > 0 {
		if err := s.Confirm("Remove %s from the %s %q?", messages, noun(q), q.Name); err != nil {
			return err
		}
	}
	if err := s.Send(http.MethodDelete, queuePath(s, api.RouteQueueContents), nil, nil); err != nil {
		return err
	}
	return s.Done(removed, "Purged the %s %q, which held %s.", noun(q), q.Name, messages)
}

func (k queueKind) delete(s local.Session) error {
	q, err := k.fetch(s)
	if err != nil {
		return err
	}
	messages := command.Count(q.Messages, "message")
	if q.Messages > 0 && !s.Has(ifEmptyOption) {
		if err := s.Confirm("Delete the %s %q and its %s?", noun(q), q.Name, messages); err != nil {
			return err
		}
	}
	if err := s.Send(http.MethodDelete, queuePath(s, api.RouteQueue)+switches(s.Call, ifEmptyOption, ifUnusedOption), nil, nil); err != nil {
		return err
	}
	return s.Done(removal{q.VHost, q.Name, q.Messages}, "Deleted the %s %q, which held %s.", noun(q), q.Name, messages)
}

// switches makes a query of the flags that were given, for a route that has the same names.
func switches(c command.Call, options ...command.Option) string {
	query := url.Values{}
	for _, o := range options {
		if c.Has(o) {
			query.Set(o.Name, "true")
		}
	}
	return "?" + query.Encode()
}
