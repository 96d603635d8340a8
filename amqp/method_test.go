package amqp

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// sampleMethods returns every method with each string set to its field's name,
// each number to a value of its own, and every other flag set.
func sampleMethods() []Method {
	var samples []Method
	for _, id := range slices.Sorted(maps.Keys(methods)) {
		m := methods[id].create()
		position := 0
		for info, field := range reflect.ValueOf(m).Elem().Fields() {
			position++
			switch {
			case info.Type == reflect.TypeFor[Table]():
				field.SetBytes(Table{}.With("k", Bool(true)))
			case field.Kind() == reflect.Slice:
				field.SetBytes([]byte(info.Name))
			case field.Kind() == reflect.String:
				field.SetString(info.Name)
			case field.Kind() == reflect.Bool:
				field.SetBool(position%2 == 0)
			default:
				field.SetUint(0x0807060504030200 + uint64(position))
			}
		}
		samples = append(samples, m)
	}
	return samples
}

func checkRoundTrip(t *testing.T, sent Method) {
	t.Helper()
	buf := sent.Append([]byte("kept"), 513)
	f, size, err := ParseFrame(buf[4:], 0)
	if err != nil || string(buf[:4]) != "kept" || size != len(buf)-4 {
		t.Fatalf("%v: %x: size %d, %v", sent.ID(), buf, size, err)
	}
	if f.Type != FrameMethod || f.Channel != 513 || f.MethodID() != sent.ID() {
		t.Errorf("%v: frame %+v", sent.ID(), f)
	}
	if got, err := DecodeMethod(f.Payload); err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("%v: got %+v, %v; want %+v", sent.ID(), got, err, sent)
	}
}

func TestEveryMethodRoundTripsWithEachFlagFlipped(t *testing.T) {
	for _, m := range sampleMethods() {
		checkRoundTrip(t, m)
		for _, field := range reflect.ValueOf(m).Elem().Fields() {
			if field.Kind() == reflect.Bool {
				field.SetBool(!field.Bool())
				checkRoundTrip(t, m)
			}
		}
	}
}

func TestMethodsMatchGoldenBytes(t *testing.T) {
	var lines []string
	for _, m := range sampleMethods() {
		lines = append(lines, fmt.Sprintf("%-27v %x", m.ID(), m.Append(nil, 1)))
	}
	checkGolden(t, "methods.golden", lines)
}

func TestDecodeOverwritesEveryField(t *testing.T) {
	for _, used := range sampleMethods() {
		blank := methods[used.ID()].create().Append(nil, 1)
		if err := used.Decode(payloadOf(blank)); err != nil || !bytes.Equal(used.Append(nil, 1), blank) {
			t.Errorf("%v: left with %+v, %v", used.ID(), used, err)
		}
	}
}

func TestEveryMethodRefusesAPayloadOfTheWrongLength(t *testing.T) {
	for _, m := range sampleMethods() {
		payload := payloadOf(m.Append(nil, 1))
		for size := range len(payload) {
			if size < methodIDBytes {
				wantError(t, m.Decode(payload[:size]), FrameError, "too short")
			} else {
				wantError(t, m.Decode(payload[:size]), SyntaxError, m.ID().String()+": cut short")
			}
		}
		wantError(t, m.Decode(append(payload, 0, 0)), SyntaxError, "2 bytes left over")
	}
}

func TestDecodeMethodNamesTheFault(t *testing.T) {
	badTable := payloadOf((&QueueDeclare{Arguments: Table("\x05x-ttl?")}).Append(nil, 1))
	for _, c := range []struct {
		payload []byte
		code    ReplyCode
		text    string
	}{
		{unhex("003c00"), FrameError, "3 bytes"},
		{unhex("003c 0029"), NotImplemented, "unknown method 60.41"},
		{unhex("000a 0015 ffffffff"), SyntaxError, "connection.secure-ok: cut short"},
		{badTable, SyntaxError, `queue.declare: field "x-ttl" has unknown type '?'`},
	} {
		_, err := DecodeMethod(c.payload)
		wantError(t, err, c.code, c.text)
	}
}

func TestDecodeRefusesAnotherMethodsPayload(t *testing.T) {
	nack := payloadOf((&BasicNack{DeliveryTag: 1}).Append(nil, 1))
	wantError(t, new(BasicAck).Decode(nack), CommandInvalid, "expected basic.ack, got basic.nack")
}

func TestLongShortStringsAreCutAtARune(t *testing.T) {
	for _, c := range []struct {
		name, text string
		kept       int
	}{
		{"at the limit", strings.Repeat("a", 255), 255},
		{"ASCII", strings.Repeat("a", 256), 255},
		{"two-byte runes", strings.Repeat("é", 200), 254},
		{"four-byte runes", strings.Repeat("𝄞", 100), 252},
		{"not UTF-8", strings.Repeat("\x80", 300), 255},
	} {
		var closed ChannelClose
		if err := closed.Decode(payloadOf((&ChannelClose{Text: c.text}).Append(nil, 1))); err != nil || closed.Text != c.text[:c.kept] {
			t.Errorf("%s: kept %d bytes of a string, %v; want %d", c.name, len(closed.Text), err, c.kept)
		}
		var returned BasicReturn
		if err := returned.Decode(payloadOf((&BasicReturn{Text: []byte(c.text)}).Append(nil, 1))); err != nil || string(returned.Text) != c.text[:c.kept] {
			t.Errorf("%s: kept %d bytes of a slice, %v; want %d", c.name, len(returned.Text), err, c.kept)
		}
	}
}
