package streams

import (
	"testing"
	"time"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const untilKey, timeKey = "x-stream-until", "x-stream-time"

func TestUntil(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	// consume returns a consumer, and a function that waits for the broker to end it.
	consume := func(t *testing.T, s *harness.Stream, tag string, args table) (*harness.Consumer, func()) {
		c := b.Connect(t)
		cancels := c.NotifyCancel(make(chan string, 1))
		return c.ConsumeStream(s, tag, args), func() {
			t.Helper()
			testenv.Receive(t, "the cancel", cancels)
		}
	}

	harness.Parallel(t, "an offset is waited for, and the bookmark stops there", func(t *testing.T) {
		s := b.NewStream(t, nil)
		s.Publish(2)
		c, ended := consume(t, s, "job", table{untilKey: 5})
		c.ExpectRange(1, 2)
		s.Publish(4)
		last := c.ExpectRange(3, 4)
		ended()
		c.AcknowledgeThrough(last)
		s.ExpectResume("job", 5)
	})

	harness.Parallel(t, "what is past ends at once, and moves no bookmark back", func(t *testing.T) {
		s := b.NewStream(t, nil)
		s.Publish(5)
		s.Bookmark("job", nil, 3)
		for _, until := range []any{2, "first", -4, "1h", time.Unix(1000, 0)} {
			_, ended := consume(t, s, "job", table{untilKey: until})
			ended()
		}
		s.ExpectResume("job", 4)
	})

	harness.Parallel(t, "a time that is to come ends an idle, filtered consumer", func(t *testing.T) {
		s := b.NewStream(t, nil)
		s.SendHeaders(valued("a"), valued("b"))
		until := time.Now().Add(2 * time.Second).Truncate(time.Second)
		c, ended := consume(t, s, "job", table{untilKey: until, filterKey: "a"})
		c.Acknowledge(c.Expect(1))
		ended()
		if time.Now().Before(until) {
			t.Error("it ended early")
		}
		s.SendHeaders(valued("a"))
		s.ExpectResume("job", 3)
	})

	harness.Parallel(t, "each delivery can say when it arrived", func(t *testing.T) {
		s, before := b.NewStream(t, nil), time.Now().UnixMilli()
		s.Publish(3)
		after, c := time.Now().UnixMilli(), s.Consume("", table{timeKey: true, streamLagKey: true})
		for n := 1; n <= 3; n++ {
			headers := c.Expect(n).Headers
			if millis, _ := headers[timeKey].(int64); millis < before || millis > after || headers[streamLagKey] != int64(3-n) {
				t.Errorf("got %v between %d and %d", headers, before, after)
			}
		}
	})

	harness.Parallel(t, "refusals", func(t *testing.T) {
		s := b.NewStream(t, nil)
		s.ExpectConsumeRefused("", table{untilKey: "soon"}, untilKey, "an age")
		s.ExpectConsumeRefused("", table{untilKey: time.Now().Unix()}, untilKey, "timestamp type")
		s.ExpectConsumeRefused("", table{untilKey: 5, "x-stream-offset": "current"}, untilKey, "current")
	})
}

func TestFilterWithOperators(t *testing.T) {
	t.Parallel()
	runFilterCases(t, []table{{"temp": int8(30), filterValueKey: "peak"}, {"temp": float32(30.5), "room": "hall"}, {"temp": "99", "room": "yard"}, nil}, []filterCase{
		{"gt", filtered(table{"temp": table{"gt": 30}}), []int{2, 3}},
		{"a range", filtered(table{"temp": table{"gte": 30, "lt": 99}}), []int{1, 2}},
		{"in", filtered(table{"room": table{"in": []any{"hall", "cellar"}}}), []int{2}},
		{"not", filtered(table{"room": table{"not": "hall"}}), []int{1, 3, 4}},
		{"not a label", filtered(table{"not": []any{"peak"}}), []int{2, 3, 4}},
	})
}
