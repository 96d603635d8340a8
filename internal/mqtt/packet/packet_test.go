package packet

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"
)

type coded interface {
	Decode(Packet, Version) error
	Append([]byte, Version) []byte
}

// connect gives Connect the methods of the others.
type connect struct{ Connect }

func (c *connect) Decode(p Packet, _ Version) error    { return c.Connect.Decode(p) }
func (c *connect) Append(dst []byte, _ Version) []byte { return c.Connect.Append(dst) }

// decode returns nil for a packet without a body.
func decode(data []byte, v Version) (coded, error) {
	p, _, err := Parse(data, MaxBytes)
	if err != nil {
		return nil, err
	}
	into := map[Type]coded{
		TypeConnect: new(connect), TypeConnack: new(Connack), TypePublish: new(Publish), TypeDisconnect: new(Disconnect),
		TypePuback: new(Ack), TypePubrec: new(Ack), TypePubrel: new(Ack), TypePubcomp: new(Ack),
		TypeSubscribe: new(Subscribe), TypeUnsubscribe: new(Unsubscribe), TypeSuback: new(Suback), TypeUnsuback: new(Suback),
	}[p.Type]
	if into == nil {
		return nil, p.CheckEmpty(v)
	}
	return into, into.Decode(p, v)
}

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

var none Properties

var golden = []struct {
	name    string
	version Version
	bytes   string
	packet  coded
}{
	{"3.1 connect", V31, "10 0f 0006 4d5149736470 03 02 003c 0001 61", &connect{Connect{Version: V31, CleanStart: true, KeepAlive: 60, ClientID: "a"}}},
	{"bridge", V311, "10 0c 0004 4d515454 84 00 0000 0000", &connect{Connect{Version: V311, Bridge: true}}},
	{"connect with everything", V5, "10 25 0004 4d515454 05 ee 000a 05 110000000a 0001 61 05 1800000003 0001 77 0001 78 0001 75 0001 70", &connect{Connect{
		Version: V5, CleanStart: true, KeepAlive: 10, ClientID: "a", Properties: none.WithNumber(SessionExpiry, 10),
		Will:        &Publish{Topic: []byte("w"), Payload: []byte("x"), QoS: 1, Retain: true, Properties: none.WithNumber(WillDelay, 3)},
		HasUsername: true, HasPassword: true, Username: "u", Password: "p",
	}}},
	{"old refusal", V311, "20 02 00 05", &Connack{Reason: NotAuthorized}},
	{"connack", V5, "20 06 01 00 03 210014", &Connack{SessionPresent: true, Properties: none.WithNumber(ReceiveMaximum, 20)}},
	{"publish", V311, "31 06 0003 612f62 78", &Publish{Topic: []byte("a/b"), Payload: []byte("x"), Retain: true}},
	{"publish again", V5, "3c 11 0001 61 000a 0a 0b8001 26 0001 6b 0001 76 78", &Publish{
		Topic: []byte("a"), Payload: []byte("x"), QoS: 2, ID: 10, Dup: true, Properties: none.WithNumber(SubscriptionID, 128).WithUser("k", "v"),
	}},
	{"short puback", V5, "40 02 0102", &Ack{Type: TypePuback, ID: 258}},
	{"pubrel", V5, "62 03 0001 92", &Ack{Type: TypePubrel, ID: 1, Reason: IDNotFound}},
	{"pubrec", V5, "50 08 0001 87 04 1f00016e", &Ack{Type: TypePubrec, ID: 1, Reason: NotAuthorized, Properties: none.WithString(ReasonString, "n")}},
	{"subscribe", V5, "82 07 0001 00 0001 23 2d", &Subscribe{ID: 1, Subscriptions: []Subscription{{"#", 1, true, true, SendNoRetained}}}},
	{"suback", V311, "90 04 0001 02 80", &Suback{Type: TypeSuback, ID: 1, Reasons: []Reason{2, Unspecified}}},
	{"unsubscribe", V311, "a2 05 0001 0001 23", &Unsubscribe{ID: 1, Filters: []string{"#"}}},
	{"unsuback", V5, "b0 04 0001 00 11", &Suback{Type: TypeUnsuback, ID: 1, Reasons: []Reason{NoSubscriptionExisted}}},
	{"disconnect", V5, "e0 01 8e", &Disconnect{Reason: SessionTakenOver}},
}

func TestPacketsHaveTheBytesOfTheStandard(t *testing.T) {
	for _, c := range golden {
		data := unhex(c.bytes)
		if got := c.packet.Append(nil, c.version); !bytes.Equal(got, data) {
			t.Errorf("%s is encoded as %x", c.name, got)
		}
		if got, err := decode(data, c.version); err != nil || !reflect.DeepEqual(got, c.packet) {
			t.Errorf("%s is decoded as %+v, %v", c.name, got, err)
		}
		for end := range len(data) {
			if _, _, err := Parse(data[:end], MaxBytes); !errors.Is(err, ErrIncomplete) {
				t.Errorf("%d bytes of %s give %v", end, c.name, err)
			}
		}
	}
}

func TestFaultsHaveTheirReasons(t *testing.T) {
	for name, c := range map[string]struct {
		bytes string
		want  Reason
	}{
		"type 0":                {"00 00", Malformed},
		"length of five bytes":  {"30 ff ff ff ff 01", Malformed},
		"ping with a body":      {"c0 01 00", Malformed},
		"pubrel without flags":  {"60 02 0001", Malformed},
		"QoS 3":                 {"36 06 0001 61 0001 00", Malformed},
		"packet ID 0":           {"32 06 0001 61 0000 00", ProtocolError},
		"zero byte in a topic":  {"30 04 0001 00 00", Malformed},
		"surrogate in a topic":  {"30 06 0003 eda080 00", Malformed},
		"property twice":        {"30 08 0001 61 04 0100 0100", ProtocolError},
		"property out of place": {"30 06 0001 61 02 2400", Malformed},
		"unknown property":      {"30 06 0001 61 02 7f00", Malformed},
		"properties too long":   {"30 05 0001 61 05 01", Malformed},
		"subscription ID 0":     {"82 09 0001 02 0b00 0001 23 00", ProtocolError},
		"no filter":             {"82 03 0001 00", ProtocolError},
		"reserved option":       {"82 07 0001 00 0001 23 40", Malformed},
		"level 6":               {"10 0c 0004 4d515454 06 02 0000 0000", UnsupportedVersion},
		"reserved connect flag": {"10 0c 0004 4d515454 04 03 0000 0000", Malformed},
	} {
		_, err := decode(unhex(c.bytes), V5)
		if fault, ok := errors.AsType[*Error](err); !ok || fault.Reason != c.want {
			t.Errorf("%s: got %#v, want reason %#x", name, err, c.want)
		}
	}
}

func TestALargePacketIsRefusedByItsFirstBytes(t *testing.T) {
	_, _, err := Parse(unhex("30 80 01"), 130)
	if fault, ok := errors.AsType[*Error](err); !ok || fault.Reason != PacketTooLarge {
		t.Errorf("got %v", err)
	}
	if _, size, err := Parse(unhex("30 80 01"), 131); size != 131 || !errors.Is(err, ErrIncomplete) {
		t.Errorf("got %d, %v", size, err)
	}
}

func TestAPublishAllocatesNothing(t *testing.T) {
	sent := Publish{Topic: []byte("a/b"), Payload: make([]byte, 200), QoS: 1, ID: 7, Properties: none.WithUser("k", "v").WithNumber(MessageExpiry, 9)}
	data := sent.Append(nil, V5)
	allocations := testing.AllocsPerRun(100, func() {
		var got Publish
		p, size, _ := Parse(sent.Append(data[:0], V5), MaxBytes)
		if got.Decode(p, V5) != nil || got.Properties.Number(MessageExpiry, 0) != 9 || size != got.Size(V5, 200) {
			t.Fatal("the packet has changed")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range golden {
		f.Add(unhex(c.bytes), byte(c.version-V31))
	}
	f.Fuzz(func(t *testing.T, data []byte, level byte) {
		v := V31 + Version(level%3)
		first, err := decode(data, v)
		if err != nil || first == nil {
			return
		}
		encoded := first.Append(nil, v)
		second, err := decode(encoded, v)
		if err != nil || !bytes.Equal(second.Append(nil, v), encoded) {
			t.Fatalf("%+v became %+v, %v", first, second, err)
		}
	})
}
