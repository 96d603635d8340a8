package streams

import (
	"fmt"
	"slices"
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
)

const (
	filterKey      = "x-stream-filter"
	filterValueKey = "x-stream-filter-value"
	unfilteredKey  = "x-stream-match-unfiltered"
	matchTypeKey   = "x-filter-match-type"
)

// valued returns the headers of a message with a filter value.
func valued(value string) table { return table{filterValueKey: value} }

// filtered returns the arguments of a consumer with a filter.
func filtered(filter any) table { return table{filterKey: filter} }

type filterCase struct {
	name string
	args table
	want []int // message numbers
}

// runFilterCases publishes one message for each table of headers, and checks
// which of them each consumer gets.
func runFilterCases(t *testing.T, headers []table, tests []filterCase) {
	b := harness.StartBroker(t)
	for _, test := range tests {
		harness.Parallel(t, test.name, func(t *testing.T) {
			s := b.NewStream(t, nil)
			s.SendHeaders(headers...)
			c := s.Consume("", test.args)
			c.Expect(test.want...)
			// A sentinel has to pass the filter, so it copies a message that did.
			s.SendHeaders(headers[test.want[0]-1])
			c.Expect(s.Published)
		})
	}
}

func TestFilterByValues(t *testing.T) {
	t.Parallel()
	runFilterCases(t, []table{
		valued("red"),           // 1
		valued("green"),         // 2
		nil,                     // 3
		valued("red,green"),     // 4
		valued(" blue ,  red "), // 5
		valued("Red"),           // 6
		valued("redder"),        // 7
		{"colour": "red"},       // 8
		valued("dark red"),      // 9
	}, []filterCase{
		{"no filter", nil, []int{1, 2, 3, 4, 5, 6, 7, 8, 9}},
		{"one value", filtered("red"), []int{1, 4, 5}},
		{"case counts", filtered("Red"), []int{6}},
		{"a prefix is no match", filtered("redder"), []int{7}},
		{"a space inside a value counts", filtered("dark red"), []int{9}},
		{"list", filtered("green,blue"), []int{2, 4, 5}},
		{"list with spaces", filtered("  green , blue "), []int{2, 4, 5}},
		{"several matches deliver once", filtered("red,green,red"), []int{1, 2, 4, 5}},
		{"array", filtered([]any{"green", " blue"}), []int{2, 4, 5}},
		{"any", harness.With(filtered("red,green"), matchTypeKey, "any"), []int{1, 2, 4, 5}},
		{"all", harness.With(filtered("red,green"), matchTypeKey, "all"), []int{4}},
		{"all of an array", harness.With(filtered([]any{"red", "blue"}), matchTypeKey, "all"), []int{5}},
		{"unfiltered too", harness.With(filtered("green"), unfilteredKey, true), []int{2, 3, 4, 8}},
		{"unfiltered as text", harness.With(filtered("green"), unfilteredKey, "true"), []int{2, 3, 4, 8}},
		{"unfiltered false", harness.With(filtered("green"), unfilteredKey, false), []int{2, 4}},
		{"unfiltered without a filter", table{unfilteredKey: true}, []int{1, 2, 3, 4, 5, 6, 7, 8, 9}},
		{"from an offset", harness.With(filtered("red"), harness.OffsetKey, 2), []int{4, 5}},
		{"the last N count before the filter", harness.With(filtered("red"), harness.OffsetKey, -5), []int{5}},
	})
}

func TestFilterByHeaders(t *testing.T) {
	t.Parallel()
	north, alarm := table{"site": "north"}, table{"kind": "alarm"}
	northAlarm := table{"site": "north", "kind": "alarm"}
	runFilterCases(t, []table{
		northAlarm, // 1
		{"site": "north", "kind": "reading", filterValueKey: "red"}, // 2
		{"site": "south", "kind": "alarm", filterValueKey: "green"}, // 3
		nil,                                  // 4
		{"site": "North", "floor": int32(3)}, // 5
		{"site": "north", "floor": int64(3), "open": true, filterValueKey: "blue,green"}, // 6
		{"floor": int32(4), "open": false, "nested": north},                              // 7
	}, []filterCase{
		{"one header", filtered(north), []int{1, 2, 6}},
		{"a table needs all", filtered(northAlarm), []int{1}},
		{"an array of tables needs all", filtered([]any{north, alarm}), []int{1}},
		{"any of a table", harness.With(filtered(northAlarm), matchTypeKey, "any"), []int{1, 2, 3, 6}},
		{"any of an array", harness.With(filtered([]any{table{"site": "south"}, table{"site": "North"}}), matchTypeKey, "any"), []int{3, 5}},
		{"a number of any width", filtered(table{"floor": int8(3)}), []int{5, 6}},
		{"a boolean", filtered(table{"open": true}), []int{6}},
		{"values in a table", filtered(table{filterKey: "red,green"}), []int{2, 3, 6}},
		{"values and a header", filtered(harness.With(north, filterKey, "red, green")), []int{2, 6}},
		{"an array of values and a header", filtered(harness.With(north, filterKey, []any{"green", "pink"})), []int{6}},
		{"unfiltered too", harness.With(filtered(north), unfilteredKey, true), []int{1, 2, 4, 5, 6, 7}},
		{"a value beside a table", filtered([]any{"green", north}), []int{6}},
		{"a value or a table", harness.With(filtered([]any{"red", alarm}), matchTypeKey, "any"), []int{1, 2, 3}},
	})
}

func TestInvalidFilterIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for _, test := range []struct {
		name     string
		args     table
		mentions []string
	}{
		{"number", filtered(42), []string{filterKey, "42", "string", "table"}},
		{"boolean", filtered(true), []string{filterKey, "true", "string", "table"}},
		{"match type", harness.With(filtered("red"), matchTypeKey, "most"), []string{matchTypeKey, "most", "any", "all"}},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			b.NewStream(t, nil).ExpectConsumeRefused("", test.args, test.mentions...)
		})
	}
}

func TestFilteredOutMessagesUseNoPrefetch(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.SendHeaders(slices.Repeat([]table{valued("skip"), valued("skip"), valued("keep")}, 3)...)
	c := b.Connect(t).Prefetch(3).ConsumeStream(s, "", filtered("keep"))
	c.Expect(3, 6, 9)
}

func TestFilterIsExactAmongManyValues(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(nil))
	// So many values in a segment would defeat any summary that was trusted alone.
	const devices = 1000
	headers := make([]table, 2*devices)
	for i := range headers {
		headers[i] = valued(fmt.Sprint("device-", i%devices+1))
	}
	s.SendHeaders(headers...)
	b.Restart()

	consumers := map[int]*harness.Consumer{}
	c := b.Connect(t)
	for device := 1; device <= devices; device += 37 {
		consumers[device] = c.ConsumeStream(s, "", filtered(fmt.Sprint("sentinel,device-", device)))
	}
	s.SendHeaders(valued("sentinel"))
	for device, c := range consumers {
		c.Expect(device, devices+device, s.Published)
	}
}

func TestLongScanHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	long, other := b.NewStream(t, nil), b.NewStream(t, nil)
	other.Publish(1)
	// Only the two ends match, and on a plain header, which no index can skip by.
	long.SendHeaders(table{"kind": "rare"})
	long.PublishInBulk(200_000, amqp.Table{}.With("kind", amqp.String("common")))
	long.SendHeaders(table{"kind": "rare"})
	rare := amqp.Table{}.With(filterKey, amqp.TableValue(amqp.Table{}.With("kind", amqp.String("rare"))))

	// A broker that finishes the scan first fails every attempt. A sound one
	// fails only those in which the test itself is kept waiting for a core.
	eventually(t, "a first match, another consumer and a cancel to get ahead of the end of a scan", func() bool {
		c := b.ConnectRaw(t)
		c.Write(harness.Frames(1,
			&amqp.BasicConsume{Queue: long.Name, ConsumerTag: "scanner", NoWait: true, Arguments: rare.With(harness.OffsetKey, amqp.Int32(1))},
			&amqp.BasicConsume{Queue: other.Name, NoWait: true, ConsumerTag: "ctag-other"}))
		first, second := c.ReadDelivery(), c.ReadDelivery()
		if first.Offset != 1 || second.Offset != 1 {
			return false
		}
		c.Send(1, &amqp.BasicCancel{ConsumerTag: "scanner"})
		return c.ReadMethod().ID() == amqp.IDBasicCancelOk
	})
}
