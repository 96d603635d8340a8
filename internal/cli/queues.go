package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"runnel/internal/api"
	"runnel/internal/units"
)

const streamType = "stream"

var (
	argumentOption = option{name: "argument", placeholder: "NAME=TEXT", summary: "declare with this argument; NAME:=JSON gives a number or another type; may be repeated"}
	ifEmptyOption  = option{name: "if-empty", summary: "only if it holds no messages"}
	ifUnusedOption = option{name: "if-unused", summary: "only if it has no consumers"}
)

// A queueKind is what a group of commands may act on. "runnel streams" takes
// only streams; "runnel queues" takes any queue, as AMQP does.
type queueKind struct{ onlyStreams bool }

var anyQueue, onlyStream = queueKind{}, queueKind{onlyStreams: true}

var queuesCommand = command{
	name:    "queues",
	summary: "List, show, create, purge and delete queues",
	details: "Manages the queues of the broker on this machine. Streams count as queues here.",
	subcommands: []command{
		{name: "list", aliases: []string{"ls"}, summary: "List the queues and streams",
			options: adminOptions(onlyVHostOption), run: withBroker(listQueues)},
		anyQueue.showCommand("Show a queue with its bindings and consumers"),
		{name: "create", aliases: []string{"add", "declare"}, arguments: "NAME", summary: "Create a durable queue",
			details: `Creates a durable queue, unless the same one exists.

  runnel queues create jobs --argument x-max-priority:=5 --argument x-dead-letter-exchange=failed`,
			options: adminOptions(argumentOption, vhostOption),
			run:     withBroker(func(s session) error { return createQueue(s, api.Table{}) })},
		anyQueue.purgeCommand("Remove a queue's waiting messages"),
		anyQueue.deleteCommand("Delete a queue and its messages"),
	},
}

func (k queueKind) showCommand(summary string) command {
	return command{name: "show", aliases: []string{"info", "get"}, arguments: "NAME", summary: summary,
		options: adminOptions(vhostOption), run: withBroker(k.show)}
}

func (k queueKind) purgeCommand(summary string) command {
	return command{name: "purge", aliases: []string{"clear", "empty"}, arguments: "NAME", summary: summary,
		options: adminOptions(yesOption, vhostOption), run: withBroker(k.purge)}
}

func (k queueKind) deleteCommand(summary string) command {
	return command{name: "delete", aliases: deleteAliases, arguments: "NAME", summary: summary,
		options: adminOptions(ifEmptyOption, ifUnusedOption, yesOption, vhostOption), run: withBroker(k.delete)}
}

var deleteAliases = []string{"rm", "remove", "drop"}

func (s session) queuePath(route api.Route) string { return route.Path(s.vhost(), s.args[0]) }

// fetch returns the queue that the first argument names.
func (k queueKind) fetch(s session) (q api.Queue, err error) {
	if err = s.get(s.queuePath(api.RouteQueue), &q); err == nil && k.onlyStreams && q.Type != streamType {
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

func listQueues(s session) error {
	queues := []api.Queue{}
	if err := s.get(s.scoped(api.RouteQueues, api.RouteQueuesIn), &queues); err != nil {
		return err
	}
	return s.print(queues, func(w io.Writer) {
		t := newTable(vhostHeading, "NAME", "TYPE", "MESSAGES", "UNACKED", "CONSUMERS", "DISK", "STATE")
		for _, q := range queues {
			t.add(q.VHost, q.Name, q.Type, q.Messages, q.MessagesUnacknowledged, q.Consumers, units.FormatBytes(q.DiskBytes), q.State)
		}
		t.write(w, "No queues.")
	})
}

type queueDetails struct {
	api.Queue
	Bindings  []api.Binding  `json:"bindings"`
	Bookmarks []api.Bookmark `json:"bookmarks,omitzero"`
}

func (k queueKind) show(s session) (err error) {
	var q queueDetails
	if q.Queue, err = k.fetch(s); err != nil {
		return err
	}
	if err := s.get(s.queuePath(api.RouteQueueBindings), &q.Bindings); err != nil {
		return err
	}
	if q.Stream != nil {
		if err := s.get(s.queuePath(api.RouteStreamBookmarks), &q.Bookmarks); err != nil {
			return err
		}
	}
	return s.print(q, q.write)
}

func (q queueDetails) write(w io.Writer) {
	facts := newTable()
	facts.add("Name", q.Name)
	facts.add("Virtual host", q.VHost)
	facts.add("Type", describeType(q.Queue))
	facts.add("State", strings.TrimSuffix(q.State+": "+q.Problem, ": "))
	if q.Stream == nil {
		facts.add("Messages", fmt.Sprintf("%d (%d ready, %d unacknowledged)", q.Messages, q.MessagesReady, q.MessagesUnacknowledged))
		if q.DeadLettersHeld != "" {
			facts.add("Dead letters", fmt.Sprintf("%d held, since %s", q.DeadLetters, q.DeadLettersHeld))
		}
	} else {
		facts.add("Messages", q.Messages)
		addStreamFacts(facts, q.Queue)
	}
	facts.add("Disk", units.FormatBytes(q.DiskBytes))
	facts.add("Arguments", describeArguments(q.Arguments))
	facts.write(w, "")

	bindings := newTable("EXCHANGE", "ROUTING KEY", "ARGUMENTS")
	for _, b := range q.Bindings {
		if b.Source != "" { // every queue has the default exchange's
			bindings.add(b.Source, b.RoutingKey, describeArguments(b.Arguments))
		}
	}
	bindings.writeSection(w, "Bindings")

	consumers := newTable("TAG", "CLIENT", "USER", "PREFETCH", "UNACKED", "LAG", "STATE")
	for _, c := range q.ConsumerDetails {
		lag := ""
		if c.Stream != nil {
			lag = fmt.Sprint(c.Stream.Lag)
		}
		from := c.ChannelDetails
		consumers.add(c.ConsumerTag, peerAddress(from.PeerHost, from.PeerPort), from.User, c.PrefetchCount, c.Unacknowledged, lag, cmp.Or(c.Reason, c.State))
	}
	consumers.writeSection(w, "Consumers")
	bookmarkTable(q.Bookmarks).writeSection(w, "Bookmarks")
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
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		value, _ := encodeJSON(arguments[name], "") // it came as JSON
		pairs = append(pairs, name+"="+strings.TrimSpace(string(value)))
	}
	return strings.Join(pairs, " ")
}

// createQueue adds the arguments that --argument gives to these.
func createQueue(s session, arguments api.Table) error {
	given, err := s.fields(argumentOption)
	if err != nil {
		return err
	}
	for name, value := range given {
		if _, taken := arguments[name]; taken {
			return usageErrorf("--argument %s repeats what the command or another flag sets", name)
		}
		arguments[name] = value
	}
	_, err = anyQueue.fetch(s)
	existed := err == nil
	if err := s.send(http.MethodPut, s.queuePath(api.RouteQueue), api.QueueSettings{Durable: new(true), Arguments: arguments}, nil); err != nil {
		return err
	}
	q, err := anyQueue.fetch(s)
	if err != nil {
		return err
	}
	if existed {
		return s.done(q, "The %s %q exists already, with the same arguments.", noun(q), q.Name)
	}
	return s.done(q, "Created the %s %q.", noun(q), q.Name)
}

// A removal is what was purged or deleted. Messages were counted just before.
type removal struct {
	VHost    string `json:"vhost"`
	Name     string `json:"name"`
	Messages int64  `json:"messages"`
}

func (k queueKind) purge(s session) error {
	q, err := k.fetch(s)
	if err != nil {
		return err
	}
	removed := removal{q.VHost, q.Name, q.MessagesReady}
	if q.Stream != nil {
		removed.Messages = q.Messages
	}
	messages := count(removed.Messages, "message")
	if removed.Messages > 0 {
		if err := s.confirm("Remove %s from the %s %q?", messages, noun(q), q.Name); err != nil {
			return err
		}
	}
	if err := s.send(http.MethodDelete, s.queuePath(api.RouteQueueContents), nil, nil); err != nil {
		return err
	}
	return s.done(removed, "Purged the %s %q, which held %s.", noun(q), q.Name, messages)
}

func (k queueKind) delete(s session) error {
	q, err := k.fetch(s)
	if err != nil {
		return err
	}
	messages := count(q.Messages, "message")
	if q.Messages > 0 && !s.has(ifEmptyOption) {
		if err := s.confirm("Delete the %s %q and its %s?", noun(q), q.Name, messages); err != nil {
			return err
		}
	}
	if err := s.send(http.MethodDelete, s.queuePath(api.RouteQueue)+s.switches(ifEmptyOption, ifUnusedOption), nil, nil); err != nil {
		return err
	}
	return s.done(removal{q.VHost, q.Name, q.Messages}, "Deleted the %s %q, which held %s.", noun(q), q.Name, messages)
}

// switches makes a query of the flags that were given, for a route that has the same names.
func (c call) switches(options ...option) string {
	query := url.Values{}
	for _, o := range options {
		if c.has(o) {
			query.Set(o.name, "true")
		}
	}
	return "?" + query.Encode()
}
