package manage

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/units"
)

// noLimit, as the value of a retention flag, removes the stream's own limit.
const noLimit = "none"

var (
	maxAgeOption      = command.Option{Name: "max-age", Placeholder: "AGE", Summary: "keep messages this long, such as 12h or 7D"}
	maxLengthOption   = command.Option{Name: "max-length", Placeholder: "N", Summary: "keep this many messages"}
	maxBytesOption    = command.Option{Name: "max-length-bytes", Placeholder: "SIZE", Summary: "keep this much, such as 500MB or 2GiB"}
	retainForOption   = command.Option{Name: "retain-for", Placeholder: "BOOKMARKS", Summary: "whatever the limits, keep what these bookmarks have not passed"}
	keepLastOption    = command.Option{Name: "keep-last", Summary: "whatever the limits, keep the newest message of each routing key"}
	noKeepLastOption  = command.Option{Name: "no-keep-last", Summary: "stop that, and drop the messages that only it has kept"}
	segmentSizeOption = command.Option{Name: "segment-size", Placeholder: "SIZE", Summary: "the size of the files, which are removed whole (default: storage.segment_size)"}
)

var StreamsCommand = command.Command{
	Name:    "streams",
	Summary: "List, show, create, purge and delete streams; change their retention",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls"}, Summary: "List the streams",
			Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listStreams)},
		onlyStream.showCommand("Show a stream with its consumers and bookmarks"),
		{Name: "create", Aliases: []string{"add", "declare"}, Arguments: "NAME", Summary: "Create a stream",
			Details: "Creates a stream, unless the same one exists. Without limits it keeps everything.",
			Options: local.Options(maxAgeOption, maxLengthOption, maxBytesOption, retainForOption, keepLastOption, segmentSizeOption, argumentOption, local.VHostOption),
			Run:     local.WithBroker(createStream)},
		{Name: "retention", Aliases: []string{"set", "update", "edit"}, Arguments: "NAME", Summary: "Show or change how much a stream keeps",
			Details: `Shows a stream's retention, or changes the limits that are given and leaves the
rest. "none" removes a limit, after which the config's default applies, if there
is one. A lower limit removes messages at once.

  runnel streams retention meter --max-age 30D --max-length none`,
			Options: local.Options(maxAgeOption, maxLengthOption, maxBytesOption, retainForOption, keepLastOption, noKeepLastOption, local.VHostOption),
			Run:     local.WithBroker(changeRetention)},
		onlyStream.purgeCommand("Remove a stream's messages, and keep its bookmarks"),
		onlyStream.deleteCommand("Delete a stream, its messages and its bookmarks"),
	},
}

func listStreams(s local.Session) error {
	queues := []api.Queue{}
	if err := s.Get(local.Scoped(s.Call, api.RouteQueues, api.RouteQueuesIn), &queues); err != nil {
		return err
	}
	streams := slices.DeleteFunc(queues, func(q api.Queue) bool { return q.Type != streamType })
	return s.Print(streams, func(w io.Writer) {
		t := command.NewTable(command.VHostHeading, "NAME", "MESSAGES", "OFFSETS", "NEWEST", "CONSUMERS", "DISK", "RETENTION")
		for _, q := range streams {
			newest, retention := "", q.State+": "+q.Problem
			if q.Stream != nil {
				newest, retention = command.FormatAgo(q.Stream.NewestTime), describeRetention(q.Stream.Retention)
			}
			t.Add(q.VHost, q.Name, q.Messages, describeOffsets(q), newest, q.Consumers, units.FormatBytes(q.DiskBytes), retention)
		}
		t.Write(w, "No streams.")
	})
}

func describeOffsets(q api.Queue) string {
	if q.Stream == nil || q.Messages == 0 {
		return ""
	}
	return fmt.Sprintf("%d-%d", q.Stream.FirstOffset, q.Stream.NextOffset-1)
}

func addStreamFacts(facts *command.Table, q api.Queue) {
	stream := q.Stream
	if q.Messages > 0 {
		facts.Add("Oldest", fmt.Sprintf("offset %d, %s", stream.FirstOffset, command.FormatTime(stream.OldestTime)))
		facts.Add("Newest", fmt.Sprintf("offset %d, %s", stream.NextOffset-1, command.FormatTime(stream.NewestTime)))
	}
	facts.Add("Next offset", stream.NextOffset)
	facts.Add("Retention", describeRetention(stream.Retention))
	if stream.Retention.KeepLast {
		facts.Add("Keys", stream.Keys)
	}
	if stream.DroppedUnread > 0 {
		facts.Add("Dropped unread", stream.DroppedUnread)
	}
	facts.Add("Segments", stream.Segments)
}

func describeRetention(r api.Retention) string {
	var limits []string
	if r.MaxAge != nil {
		limits = append(limits, *r.MaxAge)
	}
	if r.MaxLength != nil {
		limits = append(limits, command.Count(*r.MaxLength, "message"))
	}
	if r.MaxLengthBytes != nil {
		limits = append(limits, units.FormatBytes(*r.MaxLengthBytes))
	}
	text := "everything"
	if len(limits) > 0 {
		text = "up to " + strings.Join(limits, ", ")
	}
	if r.KeepLast {
		text += ", and the last of each key"
	}
	if len(r.RetainFor) > 0 {
		text += "; waits for " + strings.Join(r.RetainFor, ", ")
	}
	return text
}

// retentionChange reads the retention flags. One that says "none" gives a zero.
func retentionChange(c command.Call) (change api.RetentionChange, err error) {
	age := c.Value(maxAgeOption)
	if age == noLimit {
		change.MaxAge = new("")
	} else if c.Has(maxAgeOption) {
		if _, err := units.ParseAge(age); err != nil {
			return change, c.BadValue(maxAgeOption, err)
		}
		change.MaxAge = &age
	}
	if change.MaxLength, err = parseLimit(c, maxLengthOption, parseCount); err != nil {
		return change, err
	}
	if change.MaxLengthBytes, err = parseLimit(c, maxBytesOption, units.ParseBytes); err != nil {
		return change, err
	}
	if c.Has(keepLastOption) && c.Has(noKeepLastOption) {
		return change, command.UsageErrorf("give --keep-last or --no-keep-last, not both")
	}
	if c.Has(keepLastOption) || c.Has(noKeepLastOption) {
		change.KeepLast = new(c.Has(keepLastOption))
	}
	if c.Has(retainForOption) {
		change.RetainFor = api.Tags{}
	}
	for _, list := range c.Values(retainForOption) {
		for name := range strings.SplitSeq(list, ",") {
			name = strings.TrimSpace(name)
			if name == "" {
				return change, c.BadValue(retainForOption, errors.New(`want names of bookmarks with commas between them, or "none"`))
			}
			if list != noLimit {
				change.RetainFor = append(change.RetainFor, name)
			}
		}
	}
	return change, nil
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, errors.New("want a whole number")
	}
	return n, nil
}

// parseLimit returns nil if the flag was not given. It refuses 0, which could mean no limit or no messages.
func parseLimit(c command.Call, o command.Option, parse func(string) (int64, error)) (*int64, error) {
	switch {
	case !c.Has(o):
		return nil, nil
	case c.Value(o) == noLimit:
		return new(int64), nil
	}
	n, err := parse(c.Value(o))
	if err == nil && n == 0 {
		err = errors.New(`want more than 0, or "none" for no limit`)
	}
	if err != nil {
		return nil, c.BadValue(o, err)
	}
	return &n, nil
}

func createStream(s local.Session) error {
	limits, err := retentionChange(s.Call)
	if err != nil {
		return err
	}
	segmentBytes, err := parseLimit(s.Call, segmentSizeOption, units.ParseBytes)
	if err != nil {
		return err
	}
	arguments := api.Table{"x-queue-type": streamType}
	if limits.MaxAge != nil && *limits.MaxAge != "" {
		arguments["x-max-age"] = *limits.MaxAge
	}
	for name, limit := range map[string]*int64{
		"x-max-length": limits.MaxLength, "x-max-length-bytes": limits.MaxLengthBytes, "x-stream-max-segment-size-bytes": segmentBytes,
	} {
		if limit != nil && *limit > 0 {
			arguments[name] = *limit
		}
	}
	if len(limits.RetainFor) > 0 {
		arguments["x-stream-retain-for"] = limits.RetainFor
	}
	if limits.KeepLast != nil {
		arguments["x-stream-keep-last"] = true
	}
	return createQueue(s, arguments)
}

func changeRetention(s local.Session) error {
	change, err := retentionChange(s.Call)
	if err != nil {
		return err
	}
	var retention api.Retention
	if slices.ContainsFunc([]command.Option{maxAgeOption, maxLengthOption, maxBytesOption, retainForOption, keepLastOption, noKeepLastOption}, s.Has) {
		err = s.Send(http.MethodPatch, queuePath(s, api.RouteRetention), change, &retention)
	} else {
		err = s.Get(queuePath(s, api.RouteRetention), &retention)
	}
	if err != nil {
		return err
	}
	return s.Done(retention, "The stream %q keeps %s.", s.Args[0], describeRetention(retention))
}
