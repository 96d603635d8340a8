package test

import (
	"fmt"
	"slices"
	"testing"

	"runnel/amqp"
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
	b := startBroker(t)
	for _, test := range tests {
		parallel(t, test.name, func(t *testing.T) {
			s := b.newStream(t, nil)
			s.sendHeaders(headers...)
			c := s.consume("", test.args)
			c.expect(test.want...)
			// A sentinel has to pass the filter, so it copies a message that did.
			s.sendHeaders(headers[test.want[0]-1])
			c.expect(s.published)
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
		{"any", with(filtered("red,green"), matchTypeKey, "any"), []int{1, 2, 4, 5}},
		{"all", with(filtered("red,green"), matchTypeKey, "all"), []int{4}},
		{"all of an array", with(filtered([]any{"red", "blue"}), matchTypeKey, "all"), []int{5}},
		{"unfiltered too", with(filtered("green"), unfilteredKey, true), []int{2, 3, 4, 8}},
		{"unfiltered as text", with(filtered("green"), unfilteredKey, "true"), []int{2, 3, 4, 8}},
		{"unfiltered false", with(filtered("green"), unfilteredKey, false), []int{2, 4}},
		{"unfiltered without a filter", table{unfilteredKey: true}, []int{1, 2, 3, 4, 5, 6, 7, 8, 9}},
		{"from an offset", with(filtered("red"), offsetKey, 2), []int{4, 5}},
		{"the last N count before the filter", with(filtered("red"), offsetKey, -5), []int{5}},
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
		{"any of a table", with(filtered(northAlarm), matchTypeKey, "any"), []int{1, 2, 3, 6}},
		{"any of an array", with(filtered([]any{table{"site": "south"}, table{"site": "North"}}), matchTypeKey, "any"), []int{3, 5}},
		{"a number of any width", filtered(table{"floor": int8(3)}), []int{5, 6}},
		{"a boolean", filtered(table{"open": true}), []int{6}},
		{"values in a table", filtered(table{filterKey: "red,green"}), []int{2, 3, 6}},
		{"values and a header", filtered(with(north, filterKey, "red, green")), []int{2, 6}},
		{"an array of values and a header", filtered(with(north, filterKey, []any{"green", "pink"})), []int{6}},
		{"unfiltered too", with(filtered(north), unfilteredKey, true), []int{1, 2, 4, 5, 6, 7}},
		{"a value beside a table", filtered([]any{"green", north}), []int{6}},
		{"a value or a table", with(filtered([]any{"red", alarm}), matchTypeKey, "any"), []int{1, 2, 3}},
	})
}

func TestInvalidFilterIsRefused(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for _, test := range []struct {
		name     string
		args     table
		mentions []string
	}{
		{"number", filtered(42), []string{filterKey, "42", "string", "table"}},
		{"boolean", filtered(true), []string{filterKey, "true", "string", "table"}},
		{"match type", with(filtered("red"), matchTypeKey, "most"), []string{matchTypeKey, "most", "any", "all"}},
	} {
		parallel(t, test.name, func(t *testing.T) {
			b.newStream(t, nil).expectConsumeRefused("", test.args, test.mentions...)
		})
	}
}

func TestFilteredOutMessagesUseNoPrefetch(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.sendHeaders(slices.Repeat([]table{valued("skip"), valued("skip"), valued("keep")}, 3)...)
	c := b.connect(t).prefetch(3).consume(s, "", filtered("keep"))
	c.expect(3, 6, 9)
}

func TestFilterIsExactAmongManyValues(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(nil))
	// So many values in a segment would defeat any summary that was trusted alone.
	const devices = 1000
	headers := make([]table, 2*devices)
	for i := range headers {
		headers[i] = valued(fmt.Sprint("device-", i%devices+1))
	}
	s.sendHeaders(headers...)
	b.restart()

	consumers := map[int]*consumer{}
	c := b.connect(t)
	for device := 1; device <= devices; device += 37 {
		consumers[device] = c.consume(s, "", filtered(fmt.Sprint("sentinel,device-", device)))
	}
	s.sendHeaders(valued("sentinel"))
	for device, c := range consumers {
		c.expect(device, devices+device, s.published)
	}
}

func TestLongScanHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	long, other := b.newStream(t, nil), b.newStream(t, nil)
	other.publish(1)
	// Only the two ends match, and on a plain header, which no index can skip by.
	long.sendHeaders(table{"kind": "rare"})
	long.publishInBulk(200_000, amqp.Table{}.With("kind", amqp.String("common")))
	long.sendHeaders(table{"kind": "rare"})
	rare := amqp.Table{}.With(filterKey, amqp.TableValue(amqp.Table{}.With("kind", amqp.String("rare"))))

	// A broker that finishes the scan first fails every attempt. A sound one
	// fails only those in which the test itself is kept waiting for a core.
	eventually(t, "a first match, another consumer and a cancel to get ahead of the end of a scan", func() bool {
		c := b.connectRaw(t)
		c.write(frames(1,
			&amqp.BasicConsume{Queue: long.name, ConsumerTag: "scanner", NoWait: true, Arguments: rare.With(offsetKey, amqp.Int32(1))},
			&amqp.BasicConsume{Queue: other.name, NoWait: true, ConsumerTag: "ctag-other"}))
		first, second := c.readDelivery(), c.readDelivery()
		if first.offset != 1 || second.offset != 1 {
			return false
		}
		c.send(1, &amqp.BasicCancel{ConsumerTag: "scanner"})
		return c.readMethod().ID() == amqp.IDBasicCancelOk
	})
}
