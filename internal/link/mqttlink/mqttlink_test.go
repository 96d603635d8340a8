package mqttlink

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
)

var none packet.Properties

// recording is a far side that has said all that it will, and then hangs up.
type recording struct {
	net.Conn
	said *bytes.Reader

	mu    sync.Mutex
	heard []byte
}

func saying(packets ...[]byte) *recording {
	return &recording{said: bytes.NewReader(slices.Concat(packets...))}
}

func (r *recording) Read(p []byte) (int, error) { return r.said.Read(p) }
func (r *recording) Close() error               { return nil }

func (r *recording) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heard = append(r.heard, p...)
	return len(p), nil
}

// packets returns those of one type that it has heard.
func (r *recording) packets(kind packet.Type) (found []packet.Packet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rest := r.heard; len(rest) > 0; {
		p, size, _ := packet.Parse(rest, packet.MaxBytes)
		if rest = rest[size:]; p.Type == kind {
			found = append(found, p)
		}
	}
	return found
}

func connack(limits packet.Properties) []byte {
	return (&packet.Connack{Properties: limits}).Append(nil, packet.V5)
}

func suback(granted packet.Reason) []byte {
	return (&packet.Suback{Type: packet.TypeSuback, ID: subscribeID, Reasons: []packet.Reason{granted}}).Append(nil, packet.V5)
}

func delivery(id uint16, payload string) []byte {
	return (&packet.Publish{Topic: []byte("a/b"), Payload: []byte(payload), QoS: 1, ID: id}).Append(nil, packet.V5)
}

func logIn(t testing.TB, far *recording) *Conn {
	t.Helper()
	c, err := Login(far, Options{Version: packet.V5, Heartbeat: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestARefusedLoginSaysWhy(t *testing.T) {
	for _, c := range []struct {
		said                 []byte
		want                 string
		lasting, overVersion bool
	}{
		{nil, "hung up on CONNECT", false, true},
		{[]byte("AMQP\x00\x00\x09\x01"), "no MQTT greeting", false, false},
		{[]byte{0x20, 2, 0, 1}, "unsupported protocol version", true, true},
		{[]byte{0x20, 2, 0, 5}, "not authorized", true, true},
		{[]byte{0x20, 1, 0}, "cut short", false, false},
		{[]byte{0x20, 0xFF, 0xFF, 0x7F}, "the limit is", false, false},
		{[]byte{0x20, 3, 0, 0x89, 0}, "server busy (0x89)", false, false},
		{[]byte{0x20, 3, 0, 0xA2, 0}, "wildcard subscriptions not supported (0xA2)", true, false},
		{(&packet.Connack{Reason: packet.BadLogin, Properties: none.WithString(packet.ReasonString, "no\nway")}).Append(nil, packet.V5), `password (0x86): "no\nway"`, true, false},
		{connack(none.WithNumber(packet.MaximumQoS, 0)), "only QoS 0", true, false},
	} {
		_, err := Login(saying(c.said), Options{Version: packet.V5, Heartbeat: time.Hour})
		refusal, _ := errors.AsType[*Refusal](err)
		_, overVersion := errors.AsType[*VersionError](err)
		if err == nil || !strings.Contains(err.Error(), c.want) || (refusal != nil && refusal.Lasting()) != c.lasting || overVersion != c.overVersion {
			t.Errorf("%q gives %#v: %v", c.said, err, err)
		}
	}
}

func TestOnlyAFarSideThatCannotSpeakVersion5GetsTheOlderOne(t *testing.T) {
	outcomes := map[byte]error{'h': &VersionError{cause: io.EOF}, 'v': &VersionError{true, io.EOF}, 'x': io.ErrClosedPipe}
	// A try is a version and its outcome: accepted, hung up on, refused for its version, or failed otherwise.
	for name, dials := range map[string][]string{
		"it speaks 5, and then has an outage": {"5+", "5h", "5+"},
		"it says that it does not":            {"5v 4+", "4h", "4+"},
		"it only hangs up":                    {"5h 4+ 5h 4+", "4+"},
		"an outage ends between two tries":    {"5h 4h", "5h 4+ 5+", "5+"},
		"the link fails meanwhile":            {"5x", "5h 4+ 5x", "5+"},
		"it is replaced by an older one":      {"5+", "5v", "5v 4+"},
	} {
		var versions Versions
		for _, dial := range dials {
			tries := strings.Fields(dial)
			_, err := versions.Dial("far:1883", func(v packet.Version) (*Conn, error) {
				if len(tries) == 0 || tries[0][0] != '0'+byte(v) {
					t.Fatalf("%s: it tries %v, with %v left of %q", name, v, tries, dial)
				}
				err := outcomes[tries[0][1]]
				if tries = tries[1:]; err != nil {
					return nil, err
				}
				return &Conn{Version: v, socket: saying(), closed: make(chan struct{})}, nil
			})
			if len(tries) > 0 || (err == nil) != strings.HasSuffix(dial, "+") {
				t.Errorf("%s: %q ends with %v, before %v", name, dial, err, tries)
			}
		}
	}
}

func TestAMessageComesBackFromTheFarSideAsItLeft(t *testing.T) {
	own := none.WithNumber(packet.PayloadFormat, 1).WithString(packet.ContentType, "text/plain").WithUser("b", "1").WithUser("a", "2").WithUser("b", "3")
	stored := new(convert.ToAMQP).Append(nil, &packet.Publish{QoS: 1, Retain: true, Properties: own})
	decoded, _ := stored.Decode()
	decoded.Headers = slices.Clone(decoded.Headers).With(message.OriginHeader, amqp.String("site7")).With(message.OriginTimeHeader, amqp.Int64(1798612698128))
	sent := Outgoing{RoutingKey: "fw.v1/2", Properties: decoded.Append(nil), Body: []byte("ready"), Path: "AAAAAAAAAA:5 BBBBBBBBBB.7-2"}
	var e encoder
	if !e.encode(&sent, packet.V5) || string(e.publish.Topic) != "fw/v1.2" {
		t.Fatalf("got %+v", e.publish)
	}
	back := func(body string) Incoming {
		p := e.publish
		p.Topic, p.Payload = slices.Clone(p.Topic), []byte(body)
		return new(decoder).decode(p)
	}

	decoded.Headers = slices.Clone(decoded.Headers).With(message.PathHeader, amqp.String("AAAAAAAAAA:5 BBBBBBBBBB:7-2"))
	if got, want := back("ready"), decoded.Append(nil); got.RoutingKey != sent.RoutingKey || !bytes.Equal(got.Properties, want) {
		t.Errorf("got %q with\n%q, want\n%q", got.RoutingKey, got.Properties, want)
	}
	if reply := back("a reply with the properties of its request"); !bytes.Equal(reply.Properties, sent.Properties) {
		t.Errorf("another body has the path: %q", reply.Properties)
	}

	// As a runnel stores it that it is pushed to.
	sent.Properties = new(convert.ToAMQP).Append(nil, &e.publish)
	for path, isNew := range map[string]bool{"CCCCCCCCCC:1": true, "BBBBBBBBBB.8": false} {
		sent.Path = path
		if new(encoder).encode(&sent, packet.V5) != isNew {
			t.Errorf("from %s, it is not taken to be new = %v", path, isNew)
		}
	}
}

func TestWhatTheFarSideCannotTakeIsNotSent(t *testing.T) {
	far := saying(connack(none.WithNumber(packet.MaximumPacketSize, 100).WithNumber(packet.RetainAvailable, 0)))
	var answers []Answer
	p := NewPublisher(logIn(t, far), func(a Answer) { answers = append(answers, a) })
	retained := new(convert.ToAMQP).Append(nil, &packet.Publish{Retain: true})
	if err := p.Publish([]Outgoing{
		{Number: 1}, {Number: 2, RoutingKey: "a.#"}, {Number: 3, RoutingKey: "\xff"}, {Number: 4, RoutingKey: "a", Body: make([]byte, 93)},
		{Number: 5, RoutingKey: "a", Body: make([]byte, 92), Properties: retained},
	}); err != nil {
		t.Fatal(err)
	}
	if len(answers) != 4 || slices.ContainsFunc(answers, func(a Answer) bool { return a.Outcome != Rejected }) || !strings.Contains(answers[3].Why, "101 bytes") {
		t.Errorf("the answers are %+v", answers)
	}
	if sent := far.packets(packet.TypePublish); len(sent) != 1 || sent[0].Flags != 2 {
		t.Errorf("it has sent %+v, and not one message of QoS 1 that is not retained", sent)
	}
}

type countedRoom struct {
	t     *testing.T
	taken int
	holds bool
}

func (r *countedRoom) Take(int64) bool {
	if r.holds {
		r.t.Error("it takes room for two messages")
	}
	r.taken, r.holds = r.taken+1, true
	return true
}

func (r *countedRoom) Release() { r.holds = false }

// receiveAll acknowledges up to so many messages, and returns their bodies and what has ended the connection.
func receiveAll(s *Subscriber, most int) (bodies []string, err error) {
	defer s.Close()
	for len(bodies) < most {
		news, err := s.Next()
		if err != nil {
			return bodies, err
		}
		count := min(len(news.Messages), most-len(bodies))
		for _, m := range news.Messages[:count] {
			bodies = append(bodies, string(m.Body))
		}
		s.Acknowledge(count)
	}
	return bodies, nil
}

func TestASubscriberAcknowledgesOnlyWhatItIsToldTo(t *testing.T) {
	large := strings.Repeat("x", maxWaitingBytes)
	far := saying(connack(nil), delivery(7, "before SUBACK"), suback(1), delivery(8, large), delivery(9, large), delivery(10, large))
	room := &countedRoom{t: t}
	bodies, err := receiveAll(Subscribe(logIn(t, far), Subscription{Filter: "#", MaxBytes: 1 << 20, Room: room}), 3)
	acks := far.packets(packet.TypePuback)
	if err != nil || !slices.Equal(bodies, []string{"before SUBACK", large, large}) || len(acks) != 3 || acks[2].Body[1] != 9 {
		t.Errorf("got %.20q and %v, and acknowledged %v", bodies, err, acks)
	}
	if room.taken < 2 || room.holds {
		t.Errorf("it has left the room as %+v", room)
	}
}

func TestASubscriberSaysWhyItCannotGoOn(t *testing.T) {
	pong := packet.AppendPingresp(nil)
	for want, said := range map[string][]byte{
		`refuses the subscription to "a/#": not authorized`: suback(packet.NotAuthorized),
		"only QoS 0":                suback(0),
		"does not answer SUBSCRIBE": bytes.Repeat(pong, quietPings+1),
		"110 bytes is too large":    delivery(1, strings.Repeat("x", 100)),
		`has the topic "a/+"`:       (&packet.Publish{Topic: []byte("a/+")}).Append(nil, packet.V5),
		"each link needs its own":   (&packet.Disconnect{Reason: packet.SessionTakenOver}).Append(nil, packet.V5),
		"CONNACK unasked":           connack(nil),
		"no reason given":           delivery(1, "cut short")[:10],
	} {
		bodies, err := receiveAll(Subscribe(logIn(t, saying(connack(nil), said)), Subscription{Filter: "a/#", MaxBytes: 100}), 1)
		if len(bodies) > 0 || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %q and %v, want %q", bodies, err, want)
		}
	}
}

func FuzzFarSide(f *testing.F) {
	marked := packet.Publish{Topic: []byte("t"), QoS: 2, ID: 1, Properties: none.WithUser(message.PathHeader, "00000000 A").WithUser(message.OriginTimeHeader, "1")}
	f.Add(slices.Concat(connack(nil), suback(1), delivery(1, "a"), marked.Append(nil, packet.V5)), true)
	f.Add([]byte{0x20, 2, 1, 0, 0x40, 2, 0, 1, 0xD0, 0}, false)
	f.Fuzz(func(t *testing.T, said []byte, isFive bool) {
		options := Options{Version: packet.V311, Heartbeat: time.Hour}
		if isFive {
			options.Version = packet.V5
		}
		c, err := Login(saying(said), options)
		if err != nil {
			return
		}
		defer c.Close()
		if NewPublisher(c, func(a Answer) { t.Errorf("got %+v, and nothing was sent", a) }).Listen() == nil {
			t.Error("it ends without a cause")
		}
		c, _ = Login(saying(said), options)
		s := Subscribe(c, Subscription{Filter: "#", Former: []string{"a"}, MaxBytes: 1 << 20, Room: &countedRoom{t: t}})
		defer s.Close()
		for news, err := s.Next(); err == nil; news, err = s.Next() {
			for _, m := range news.Messages {
				if _, err := m.Properties.Decode(); err != nil {
					t.Errorf("%q: %v", m.Properties, err)
				}
			}
			s.Acknowledge(len(news.Messages))
		}
	})
}
