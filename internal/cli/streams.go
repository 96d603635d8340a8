package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"runnel/internal/api"
	"runnel/internal/units"
)

// noLimit, as the value of a retention flag, removes the stream's own limit.
const noLimit = "none"

var (
	maxAgeOption      = option{name: "max-age", placeholder: "AGE", summary: "keep messages this long, such as 12h or 7D"}
	maxLengthOption   = option{name: "max-length", placeholder: "N", summary: "keep this many messages"}
	maxBytesOption    = option{name: "max-length-bytes", placeholder: "SIZE", summary: "keep this much, such as 500MB or 2GiB"}
	retainForOption   = option{name: "retain-for", placeholder: "BOOKMARKS", summary: "whatever the limits, keep what these bookmarks have not passed"}
	segmentSizeOption = option{name: "segment-size", placeholder: "SIZE", summary: "the size of the files, which are removed whole (default: storage.segment_size)"}
)

var streamsCommand = command{
	name:    "streams",
	summary: "List, show, create, purge and delete streams; change their retention",
	subcommands: []command{
		{name: "list", aliases: []string{"ls"}, summary: "List the streams",
			options: adminOptions(onlyVHostOption), run: withBroker(listStreams)},
		onlyStream.showCommand("Show a stream with its consumers and bookmarks"),
		{name: "create", aliases: []string{"add", "declare"}, arguments: "NAME", summary: "Create a stream",
			details: "Creates a stream, unless the same one exists. Without limits it keeps everything.",
			options: adminOptions(maxAgeOption, maxLengthOption, maxBytesOption, retainForOption, segmentSizeOption, argumentOption, vhostOption),
			run:     withBroker(createStream)},
		{name: "retention", aliases: []string{"set", "update", "edit"}, arguments: "NAME", summary: "Show or change how much a stream keeps",
			details: `Shows a stream's retention, or changes the limits that are given and leaves the
rest. "none" removes a limit, after which the config's default applies, if there
is one. A lower limit removes messages at once.

  runnel streams retention meter --max-age 30D --max-length none`,
			options: adminOptions(maxAgeOption, maxLengthOption, maxBytesOption, retainForOption, vhostOption),
			run:     withBroker(changeRetention)},
		onlyStream.purgeCommand("Remove a stream's messages, and keep its bookmarks"),
		onlyStream.deleteCommand("Delete a stream, its messages and its bookmarks"),
	},
}

func listStreams(s session) error {
	queues := []api.Queue{}
	if err := s.get(s.scoped(api.RouteQueues, api.RouteQueuesIn), &queues); err != nil {
		return err
	}
	streams := slices.DeleteFunc(queues, func(q api.Queue) bool { return q.Type != streamType })
	return s.print(streams, func(w io.Writer) {
		t := newTable(vhostHeading, "NAME", "MESSAGES", "OFFSETS", "NEWEST", "CONSUMERS", "DISK", "RETENTION")
		for _, q := range streams {
			newest, retention := "", q.State+": "+q.Problem
			if q.Stream != nil {
				newest, retention = formatAgo(q.Stream.NewestTime), describeRetention(q.Stream.Retention)
			}
			t.add(q.VHost, q.Name, q.Messages, describeOffsets(q), newest, q.Consumers, units.FormatBytes(q.DiskBytes), retention)
		}
		t.write(w, "No streams.")
	})
}

func describeOffsets(q api.Queue) string {
	if q.Stream == nil || q.Messages == 0 {
		return ""
	}
	return fmt.Sprintf("%d-%d", q.Stream.FirstOffset, q.Stream.NextOffset-1)
}

func addStreamFacts(facts *table, q api.Queue) {
	stream := q.Stream
	if q.Messages > 0 {
		facts.add("Oldest", fmt.Sprintf("offset %d, %s", stream.FirstOffset, formatTime(stream.OldestTime)))
		facts.add("Newest", fmt.Sprintf("offset %d, %s", stream.NextOffset-1, formatTime(stream.NewestTime)))
	}
	facts.add("Next offset", stream.NextOffset)
	facts.add("Retention", describeRetention(stream.Retention))
	if stream.DroppedUnread > 0 {
		facts.add("Dropped unread", stream.DroppedUnread)
	}
	facts.add("Segments", stream.Segments)
}

func describeRetention(r api.Retention) string {
	var limits []string
	if r.MaxAge != nil {
		limits = append(limits, *r.MaxAge)
	}
	if r.MaxLength != nil {
		limits = append(limits, count(*r.MaxLength, "message"))
	}
	if r.MaxLengthBytes != nil {
		limits = append(limits, units.FormatBytes(*r.MaxLengthBytes))
	}
	text := "everything"
	if len(limits) > 0 {
		text = "up to " + strings.Join(limits, ", ")
	}
	if len(r.RetainFor) > 0 {
		text += "; waits for " + strings.Join(r.RetainFor, ", ")
	}
	return text
}

// retentionChange reads the retention flags. One that says "none" gives a zero.
func (c call) retentionChange() (change api.RetentionChange, err error) {
	if age := c.value(maxAgeOption); age == noLimit {
		change.MaxAge = new("")
	} else if c.has(maxAgeOption) {
		if _, err := units.ParseAge(age); err != nil {
			return change, c.badValue(maxAgeOption, err)
		}
		change.MaxAge = &age
	}
	if change.MaxLength, err = c.limit(maxLengthOption, parseCount); err != nil {
		return change, err
	}
	if change.MaxLengthBytes, err = c.limit(maxBytesOption, units.ParseBytes); err != nil {
		return change, err
	}
	if c.has(retainForOption) {
		change.RetainFor = api.Tags{}
	}
	for _, list := range c.values(retainForOption) {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); name == "" {
				return change, c.badValue(retainForOption, errors.New(`want names of bookmarks with commas between them, or "none"`))
			} else if list != noLimit {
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

// limit returns nil if the flag was not given. It refuses 0, which could mean no limit or no messages.
func (c call) limit(o option, parse func(string) (int64, error)) (*int64, error) {
	switch {
	case !c.has(o):
		return nil, nil
	case c.value(o) == noLimit:
		return new(int64), nil
	}
	n, err := parse(c.value(o))
	if err == nil && n == 0 {
		err = errors.New(`want more than 0, or "none" for no limit`)
	}
	if err != nil {
		return nil, c.badValue(o, err)
	}
	return &n, nil
}

func createStream(s session) error {
	limits, err := s.retentionChange()
	if err != nil {
		return err
	}
	segmentBytes, err := s.limit(segmentSizeOption, units.ParseBytes)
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
	return createQueue(s, arguments)
}

func changeRetention(s session) error {
	change, err := s.retentionChange()
	if err != nil {
		return err
	}
	var retention api.Retention
	if slices.ContainsFunc([]option{maxAgeOption, maxLengthOption, maxBytesOption, retainForOption}, s.has) {
		err = s.send(http.MethodPatch, s.queuePath(api.RouteRetention), change, &retention)
	} else {
		err = s.get(s.queuePath(api.RouteRetention), &retention)
	}
	if err != nil {
		return err
	}
	return s.done(retention, "The stream %q keeps %s.", s.args[0], describeRetention(retention))
}
