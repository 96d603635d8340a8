// Package mqtttest has the MQTT clients that tests use: [Client] is Eclipse
// Paho, and [Raw] is driven packet by packet, for what a library will not do.
// Neither shares code with the broker, so a misreading of the standard there
// is not repeated here.
package mqtttest

import (
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"runnel/test/support/testenv"
)

var must = testenv.Must

// Version is a protocol level.
type Version byte

const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string { return map[Version]string{V31: "3.1", V311: "3.1.1", V5: "5"}[v] }

// Pick returns what version 5 has, or else what the older ones have.
func (v Version) Pick(older, five byte) byte {
	if v == V5 {
		return five
	}
	return older
}

// Reason codes of version 5.
const (
	DisconnectWithWill       = 0x04
	NoSubscriptionExisted    = 0x11
	Failure                  = 0x80
	MalformedPacket          = 0x81
	ProtocolError            = 0x82
	ImplementationSpecific   = 0x83
	UnsupportedVersion       = 0x84
	ClientIDNotValid         = 0x85
	BadLogin                 = 0x86
	NotAuthorized            = 0x87
	ServerUnavailable        = 0x88
	ServerBusy               = 0x89
	ServerShuttingDown       = 0x8b
	BadAuthenticationMethod  = 0x8c
	KeepAliveTimeout         = 0x8d
	SessionTakenOver         = 0x8e
	TopicFilterInvalid       = 0x8f
	TopicNameInvalid         = 0x90
	PacketIdentifierNotFound = 0x92
	ReceiveMaximumExceeded   = 0x93
	TopicAliasInvalid        = 0x94
	PacketTooLarge           = 0x95
	QuotaExceeded            = 0x97
	AdministrativeAction     = 0x98
	PayloadFormatInvalid     = 0x99
)

// Options are where a client connects, and what it says in CONNECT.
type Options struct {
	Addr string
	TLS  *tls.Config
	// Socket, if set, is used in place of a new one to Addr.
	Socket net.Conn

	Version Version
	ID      string
	// User and Password are left out if they are empty.
	User, Password string
	// Resume is a Clean Start or Clean Session of 0.
	Resume    bool
	KeepAlive uint16
	Will      *Message

	// The rest is for version 5, and left out if it is zero.
	SessionExpiry, WillDelay     uint32
	MaxPacketSize                uint32
	ReceiveMaximum, AliasMaximum uint16
	AuthMethod                   string
}

// Persistent returns options for a session that never ends.
func (o Options) Persistent(id string) Options {
	o.ID, o.Resume, o.SessionExpiry = id, true, math.MaxUint32
	return o
}

func (o Options) Named(id string) Options {
	o.ID = id
	return o
}

func (o Options) In(v Version) Options {
	o.Version = v
	return o
}

// WithWill adds a will of QoS 1.
func (o Options) WithWill(topic, payload string) Options {
	o.Will = &Message{Topic: topic, Payload: payload, QoS: 1}
	return o
}

func (o Options) dial(t testing.TB) net.Conn {
	t.Helper()
	if o.Socket != nil {
		return o.Socket
	}
	socket, err := net.DialTimeout("tcp", o.Addr, testenv.Patience)
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	if o.TLS != nil {
		return tls.Client(socket, o.TLS)
	}
	return socket
}

// Pair is a user property.
type Pair struct{ Key, Value string }

// Message is a publish, a will or a delivery.
type Message struct {
	Topic, Payload string
	QoS            byte
	Retain         bool

	// The properties of version 5 are left out if they are zero.
	ContentType, ResponseTopic, Correlation string
	UTF8                                    bool
	Expiry                                  uint32
	User                                    []Pair

	// These belong to one packet, not to the message.
	ID              uint16
	Duplicate       bool
	Alias           uint16
	SubscriptionIDs []int
}

// Messages returns one message for each word.
func Messages(topic string, qos byte, payloads string) (messages []Message) {
	for payload := range strings.FieldsSeq(payloads) {
		messages = append(messages, Message{Topic: topic, QoS: qos, Payload: payload})
	}
	return messages
}

// Numbers returns the words first to last.
func Numbers(first, last int) string {
	var words strings.Builder
	for n := first; n <= last; n++ {
		words.WriteString(strconv.Itoa(n) + " ")
	}
	return words.String()
}

// Property returns the first user property of a name, or "".
func (m Message) Property(key string) string {
	if i := slices.IndexFunc(m.User, func(p Pair) bool { return p.Key == key }); i >= 0 {
		return m.User[i].Value
	}
	return ""
}

// ExpectSame compares all of two messages but what belongs to one packet.
func ExpectSame(t testing.TB, got, want Message) {
	t.Helper()
	describe := func(m Message) string {
		m.ID, m.Duplicate, m.Alias, m.SubscriptionIDs = 0, false, 0, nil
		return fmt.Sprintf("%+v", m)
	}
	if g, w := describe(got), describe(want); g != w {
		t.Fatalf("got the message\n%.1000q, want\n%.1000q", g, w)
	}
}

// Subscription is one filter of a SUBSCRIBE.
type Subscription struct {
	Filter string
	QoS    byte

	NoLocal, RetainAsPublished bool
	RetainHandling             byte
	ID                         int
	User                       []Pair
}

// Answer is a return code or a reason code, and the reason string of version 5.
type Answer struct {
	Code   byte
	Reason string
}

// Expect checks that the code is one of those that the standard allows.
func (a Answer) Expect(t testing.TB, codes ...byte) Answer {
	t.Helper()
	if !slices.Contains(codes, a.Code) {
		t.Fatalf("got the code %#x (%q), want one of % #x", a.Code, a.Reason, codes)
	}
	return a
}

// Names checks that the reason string has a text in it.
func (a Answer) Names(t testing.TB, text string) {
	t.Helper()
	if !strings.Contains(a.Reason, text) {
		t.Fatalf("the reason %q (code %#x) does not name %q", a.Reason, a.Code, text)
	}
}
