package amqp

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"
)

func FuzzParseFrame(f *testing.F) {
	f.Add(AppendHeartbeat(nil))
	f.Add((&BasicAck{DeliveryTag: 1}).Append(nil, 1))
	f.Add((&ContentHeader{BodySize: 1, Properties: allProperties.Append(nil)}).Append(nil, 1))
	f.Fuzz(func(t *testing.T, buf []byte) {
		frame, size, err := ParseFrame(buf, MinFrameMax)
		switch {
		case errors.Is(err, ErrIncomplete):
			if size <= len(buf) || size > MinFrameMax {
				t.Fatalf("needs %d bytes and has %d", size, len(buf))
			}
		case err != nil:
			wantError(t, err, FrameError, "frame")
		default:
			again := AppendFrameStart(nil, frame.Type, frame.Channel, len(frame.Payload))
			if again = append(append(again, frame.Payload...), FrameEnd); !bytes.Equal(again, buf[:size]) {
				t.Fatalf("encoded again as %x", again)
			}
			if err := new(ContentHeader).Decode(frame.Payload); err != nil {
				wantError(t, err, FrameError, "content header")
			}
		}
	})
}

func FuzzDecodeMethod(f *testing.F) {
	for _, m := range sampleMethods() {
		f.Add(payloadOf(m.Append(nil, 1)))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		m, err := DecodeMethod(payload)
		if err == nil {
			checkRoundTrip(t, m)
		} else if fault, ok := errors.AsType[*Error](err); !ok || !fault.Code.ClosesConnection() {
			t.Fatalf("%v is not a connection error", err)
		}
	})
}

func FuzzTable(f *testing.F) {
	f.Add([]byte(allProperties.Headers), []byte(nestedTable(4)))
	f.Add([]byte("\x01ab\x01\x01bD\x01\x00\x00\x00\x01"), []byte("\x01bD\x02\x00\x00\x00\x0a\x01aU\x00\x01"))
	f.Fuzz(func(t *testing.T, raw, otherRaw []byte) {
		table := Table(raw)
		var copied Table
		for name, v := range table.All() {
			if _, ok := table.Lookup(string(name)); !ok {
				t.Fatalf("Lookup misses %q", name)
			}
			copied = copied.With(string(name), v)
		}
		if !bytes.HasPrefix(raw, copied) || table.Validate() == nil && len(copied) != len(raw) {
			t.Fatalf("table copied as %x", copied)
		}

		var copiedArray Array
		for v := range Array(raw).All() {
			copiedArray = copiedArray.With(v)
		}
		if !bytes.HasPrefix(raw, copiedArray) || Array(raw).Validate() == nil && len(copiedArray) != len(raw) {
			t.Fatalf("array copied as %x", copiedArray)
		}

		a, b := TableValue(raw), TableValue(otherRaw)
		if !a.Equal(a) || a.Equal(b) != b.Equal(a) { //nolint:gocritic // Equality with itself is the property under test.
			t.Fatalf("Equal is inconsistent for %v and %v", a, b)
		}
		if text := a.String(); len(text) > maxValueTextBytes+len("...") {
			t.Fatalf("described in %d bytes", len(text))
		}
	})
}

func FuzzProperties(f *testing.F) {
	for _, sample := range eachProperty() {
		f.Add([]byte(sample.Append(nil)), "site")
	}
	f.Fuzz(func(t *testing.T, raw []byte, name string) {
		headers := Properties(raw).Headers()
		checkDialects(t, raw)
		out, valueAt := Properties(raw).AppendWithHeader(nil, name, Int64(-1))
		if !bytes.HasPrefix(out[valueAt:], unhex("ffffffffffffffff")) {
			t.Fatalf("no value at %d of %x", valueAt, out)
		}
		before, err := Properties(raw).Decode()
		if err != nil {
			wantError(t, err, SyntaxError, "malformed properties")
			return
		}
		if again, err := before.Append(nil).Decode(); err != nil || !reflect.DeepEqual(again, before) || !slices.Equal(headers, before.Headers) {
			t.Fatalf("%+v came back as %+v, %v", before, again, err)
		}

		checkShortcuts(t, raw, name)

		after, err := Properties(out).Decode()
		if v, _ := after.Headers.Lookup(cutAtRune(name, maxShortStringBytes)); err != nil || !v.Equal(Int64(-1)) {
			t.Fatalf("header is %v, %v", v, err)
		}
		if after.Headers = before.Headers; !reflect.DeepEqual(after, before) {
			t.Fatalf("other properties changed from %+v to %+v", before, after)
		}
	})
}
