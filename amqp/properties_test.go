package amqp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

var allProperties = BasicProperties{
	ContentType:     "text/plain",
	ContentEncoding: "gzip",
	Headers:         Table{}.With("site", String("north")).With("depth", ArrayValue(Array{}.With(Float64(1.5)))),
	DeliveryMode:    2,
	Priority:        7,
	CorrelationID:   "correlation",
	ReplyTo:         "replies",
	Expiration:      "60000",
	MessageID:       "message",
	Timestamp:       1700000000,
	Type:            "reading",
	UserID:          "guest",
	AppID:           "sensor",
	ClusterID:       "cluster",
}

// eachProperty returns allProperties, then each property alone.
func eachProperty() []BasicProperties {
	samples := []BasicProperties{allProperties}
	for info, field := range reflect.ValueOf(allProperties).Fields() {
		var alone BasicProperties
		reflect.ValueOf(&alone).Elem().FieldByName(info.Name).Set(field)
		samples = append(samples, alone)
	}
	return samples
}

func TestPropertiesRoundTrip(t *testing.T) {
	for _, sent := range append(eachProperty(), BasicProperties{}, BasicProperties{Headers: Table{}}) {
		raw := sent.Append([]byte("kept"))[4:]
		if got, err := raw.Decode(); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("got %+v, %v; want %+v", got, err, sent)
		}
		if !bytes.Equal(raw.Headers(), sent.Headers) {
			t.Errorf("%+v: Headers() = %q", sent, raw.Headers())
		}
	}
}

func TestEnvelopeHoldsWhatABrokerActsOn(t *testing.T) {
	for _, sent := range append(eachProperty(), BasicProperties{}) {
		raw := sent.Append(nil)
		got := raw.Envelope()
		if !bytes.Equal(got.Headers, sent.Headers) || got.DeliveryMode != sent.DeliveryMode || got.Priority != sent.Priority ||
			string(got.ReplyTo) != sent.ReplyTo || string(got.Expiration) != sent.Expiration || string(got.UserID) != sent.UserID {
			t.Errorf("%+v: Envelope() = %+v", sent, got)
		}
		if allocations := testing.AllocsPerRun(10, func() { got = raw.Envelope() }); allocations != 0 {
			t.Errorf("%+v: %v allocations", sent, allocations)
		}
	}
}

func TestContentHeadersMatchGoldenBytes(t *testing.T) {
	var lines []string
	for _, sample := range eachProperty() {
		header := ContentHeader{BodySize: 258, Properties: sample.Append(nil)}
		lines = append(lines, fmt.Sprintf("%x", header.Append(nil, 1)))
	}
	checkGolden(t, "content_headers.golden", lines)
}

func TestNilPropertiesAreEmpty(t *testing.T) {
	got, err := Properties(nil).Decode()
	if err != nil || !reflect.DeepEqual(got, BasicProperties{}) || Properties(nil).Headers() != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMalformedPropertiesAreRefused(t *testing.T) {
	whole := allProperties.Append(nil)
	for size := 1; size < len(whole); size++ {
		wantError(t, whole[:size].Validate(), SyntaxError, "cut short")
	}
	wantError(t, append(whole, 0).Validate(), SyntaxError, "left over")
	wantError(t, Properties{0, 1, 0, 0}.Validate(), SyntaxError, "undefined flags")
	_, err := BasicProperties{Headers: Table("\x01a?")}.Append(nil).Decode()
	wantError(t, err, SyntaxError, `field "a" has unknown type`)
}

func TestAppendWithHeaderChangesOnlyThatHeader(t *testing.T) {
	const name = "x-stream-offset"
	others := Table{}.With("a", Void()).With("b", Void())
	forged := Table{}.With(name, String("1")).With("a", Void()).With(name, Int32(2)).With("b", Void()).With(name, Void())
	for _, sample := range eachProperty() {
		for _, c := range []struct{ before, kept Table }{{nil, nil}, {others, others}, {forged, others}} {
			sample.Headers = c.before
			out, valueAt := sample.Append(nil).AppendWithHeader([]byte("kept"), name, Int64(1))
			binary.BigEndian.PutUint64(out[valueAt:], 950)

			sample.Headers = Table(bytes.Clone(c.kept)).With(name, Int64(950))
			if want := sample.Append([]byte("kept")); !bytes.Equal(out, want) {
				t.Errorf("got %q\nwant %q", out, want)
			}
		}
	}
}

func TestAppendWithHeaderOnNilProperties(t *testing.T) {
	out, valueAt := Properties(nil).AppendWithHeader(nil, "k", Bool(true))
	if want := unhex("2000 00000004 016b 7401"); !bytes.Equal(out, want) || valueAt != len(want)-1 {
		t.Errorf("got %x with the value at %d", out, valueAt)
	}
}

// checkShortcuts compares what is found in one pass over sound properties with a full decoding.
func checkShortcuts(t *testing.T, p Properties, name string) {
	t.Helper()
	decoded, _ := p.Decode()
	plain := true
	for header := range decoded.Headers.All() {
		plain = plain && !strings.HasPrefix(string(header), "x-") && string(header) != "CC" && string(header) != "BCC"
	}
	e := Envelope{ReplyTo: []byte("stale"), Priority: 9}
	if err := e.Decode(p); err != nil || e.Plain != plain || string(e.ReplyTo) != decoded.ReplyTo || e.Priority != decoded.Priority {
		t.Errorf("the envelope of %q is %+v, %v", p, e, err)
	}
	_, named := decoded.Headers.Lookup(name)
	for dialect := range integersOf {
		from, to, unchanged := p.FindHeaders(dialect, name)
		if unchanged != (len(p) > 0 && !named && p.InDialect(dialect)) || unchanged && !bytes.Equal(p[min(from+4, to):to], decoded.Headers) {
			t.Errorf("dialect %d: the headers of %q are from %d to %d, unchanged: %v", dialect, p, from, to, unchanged)
		}
	}
}

func TestOnePassFindsWhatAFullDecodingDoes(t *testing.T) {
	nested := TableValue(Table{}.With("x-inner", Int64(1)))
	for _, sample := range eachProperty() {
		checkShortcuts(t, sample.Append(nil), "site")
		for _, name := range []string{"", "x", "x-", "x-a", "xy", "X-a", "C", "CC", "CCC", "BCC", "Bcc", "site"} {
			for _, value := range []Value{Void(), Int32(1), Int64(1), String("x-"), nested} {
				sample.Headers = Table{}.With("first", Bool(true)).With(name, value).With("last", Void())
				checkShortcuts(t, sample.Append(nil), "site")
				checkShortcuts(t, sample.Append(nil), "x-a")
			}
		}
	}
}
