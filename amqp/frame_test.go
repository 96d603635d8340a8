package amqp

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"
)

func TestParseFrameReturnsTheFirstFrame(t *testing.T) {
	buf := unhex("03 0102 00000002 6869 ce  08 0000 00000000 ce")
	f, size, err := ParseFrame(buf, MinFrameMax)
	if err != nil || size != 10 || f.Type != FrameBody || f.Channel != 258 || string(f.Payload) != "hi" {
		t.Fatalf("got %+v, %d, %v", f, size, err)
	}
	if cap(f.Payload) != len(f.Payload) {
		t.Error("appending to the payload would overwrite the buffer")
	}
	if f.MethodID() != 0 {
		t.Errorf("a two-byte payload names %v", f.MethodID())
	}
	if heartbeat := AppendHeartbeat(nil); !bytes.Equal(heartbeat, buf[size:]) {
		t.Errorf("heartbeat = %x", heartbeat)
	}
}

func TestParseFrameSaysHowMuchItNeeds(t *testing.T) {
	frame := AppendBody(nil, 1, make([]byte, 20), 0)
	for have := range len(frame) {
		want := len(frame)
		if have < 7 {
			want = FrameOverhead
		}
		if _, size, err := ParseFrame(frame[:have], MinFrameMax); !errors.Is(err, ErrIncomplete) || size != want {
			t.Errorf("with %d bytes: size %d, %v; want %d, ErrIncomplete", have, size, err, want)
		}
	}
}

func TestParseFrameRefusesBadFrames(t *testing.T) {
	for _, c := range []struct {
		name     string
		buf      []byte
		frameMax int
		text     string
	}{
		{"type 0", unhex("00 0000 00000000"), 4096, "unknown frame type 0"},
		{"type 4", unhex("04 0000 00000000"), 4096, "unknown frame type 4"},
		{"second protocol header", []byte(ProtocolHeader), 4096, "unknown frame type 65"},
		{"one byte too large", unhex("03 0001 00000ff9"), 4096, "4097 bytes exceeds frame_max 4096"},
		{"size wraps a uint32", unhex("03 0001 ffffffff"), 4096, "4294967303 bytes"},
		{"size wraps an int32", unhex("03 0001 7ffffffc"), 0, "exceeds"},
		{"end octet", unhex("08 0000 00000000 00"), 4096, "ends with 0x00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, _, err := ParseFrame(c.buf, c.frameMax)
			wantError(t, err, FrameError, c.text)
		})
	}
}

func TestAppendBodyFillsFramesToTheLimit(t *testing.T) {
	for _, c := range []struct {
		bodySize, frameMax int
		frameSizes         []int
	}{
		{0, 4096, nil},
		{4088, 4096, []int{4096}},
		{4089, 4096, []int{4096, 9}},
		{8176, 4096, []int{4096, 4096}},
		{9000, 0, []int{9008}},
	} {
		body := bytes.Repeat([]byte("abc"), c.bodySize)[:c.bodySize]
		var sizes []int
		var joined []byte
		for buf := AppendBody(nil, 3, body, c.frameMax); len(buf) > 0; {
			f, size, err := ParseFrame(buf, c.frameMax)
			if err != nil || f.Type != FrameBody || f.Channel != 3 {
				t.Fatalf("%+v: frame %+v, %v", c, f, err)
			}
			sizes, joined, buf = append(sizes, size), append(joined, f.Payload...), buf[size:]
		}
		if !slices.Equal(sizes, c.frameSizes) || !bytes.Equal(joined, body) {
			t.Errorf("%+v: frames of %v with %d bytes of body", c, sizes, len(joined))
		}
	}
}

func TestContentHeaderWithoutPropertiesStillHasFlags(t *testing.T) {
	frame := (&ContentHeader{BodySize: 5}).Append(nil, 1)
	if want := unhex("02 0001 0000000e 003c 0000 0000000000000005 0000 ce"); !bytes.Equal(frame, want) {
		t.Errorf("got %x, want %x", frame, want)
	}
}

func TestContentHeaderDecodeLeavesPropertiesUnchecked(t *testing.T) {
	sent := ContentHeader{BodySize: math.MaxInt64, Properties: Properties{0xFF, 0xFF, 9}}
	var got ContentHeader
	err := got.Decode(payloadOf(sent.Append(nil, 1)))
	if err != nil || got.BodySize != sent.BodySize || !bytes.Equal(got.Properties, sent.Properties) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestContentHeaderDecodeRefusesBadHeaders(t *testing.T) {
	for text, payload := range map[string]string{
		"too short":           "003c 0000 0000000000000005 00",
		"class 50":            "0032 0000 0000000000000005 0000",
		"9223372036854775808": "003c 0000 8000000000000000 0000",
	} {
		wantError(t, new(ContentHeader).Decode(unhex(payload)), FrameError, text)
	}
}
