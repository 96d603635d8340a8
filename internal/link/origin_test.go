package link

import (
	"crypto/sha256"
	"encoding/base64"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/message"
	"runnel/internal/config"
	"runnel/test/support/clocktest"
)

func named(site string) func(*broker.Options) {
	return func(options *broker.Options) { options.Config.Site = site }
}

// addLogin makes a user whose password is its name, and returns its URL.
func (b *box) addLogin(name string, tags ...string) string {
	b.t.Helper()
	// RabbitMQ's hash is quick to check: a salt, and the digest of that and the password.
	digest := sha256.Sum256([]byte("salt" + name))
	hash, err := access.ImportHash("rabbit_password_hashing_sha256", base64.StdEncoding.EncodeToString(append([]byte("salt"), digest[:]...)))
	must(b.t, err)
	_, err = b.broker.PutUser(access.User{Name: name, Tags: tags, Password: hash})
	must(b.t, err)
	_, err = b.broker.PutPermission(access.Permission{User: name, VHost: "/", Write: ".*"})
	must(b.t, err)
	return "amqp://" + name + ":" + name + "@" + b.addr
}

func TestLaterHopsKeepTheOriginAndRecordTheirOwnLogin(t *testing.T) {
	t.Parallel()
	clock, arrival := clocktest.New(), time.UnixMilli(1_800_000_000_123)
	clock.SetWall(arrival)
	edge := newBoxWith(t, asStream, named("north"), func(options *broker.Options) { options.Clock = clock })
	region, centre := newBoxWith(t, nil, named("region")), newBoxWith(t, asStream)
	edge.send("", "q", amqp091.Publishing{}, amqp091.Publishing{Headers: amqp091.Table{message.DeliveredByHeader: "south"}})
	clock.Advance(time.Hour)
	region.publish(1)
	up, on := uplinkTo(""), uplinkTo("")
	up.URLs, on.URLs = []config.Secret{config.Secret(region.addLogin("n1"))}, []config.Secret{config.Secret(centre.addLogin("r1"))}
	edge.forward(up)
	edge.awaitSent(2)
	region.forward(on)
	region.awaitSent(3)
	for i, d := range centre.read("q") {
		millis, _ := d.Headers[message.OriginTimeHeader].(int64)
		fromEdge := d.Headers[message.OriginHeader] == "north" && millis == arrival.UnixMilli()
		fromRegion := d.Headers[message.OriginHeader] == "region" && millis > 0
		if i == 0 && !fromRegion || i > 0 && !fromEdge || d.Headers[message.DeliveredByHeader] != "r1" {
			t.Errorf("message %d has %v", i, d.Headers)
		}
	}
}

func TestAClientCannotSayWhoDeliveredAMessage(t *testing.T) {
	t.Parallel()
	centre := newBoxWith(t, asStream)
	centre.declare("from-south", nil)
	must(t, centre.QueueBind("q", "", "amq.headers", false, nil))
	must(t, centre.QueueBind("from-south", "", "amq.headers", false, amqp091.Table{"x-match": "all-with-x", message.DeliveredByHeader: "south"}))
	own := centre.Channel
	claims := []amqp091.Table{
		{message.OriginHeader: "south"},
		{message.DeliveredByHeader: "south"},
		{message.DeliveredByHeader: "south"}, // alike messages take a shorter way
		{message.DeliveredByHeader: []any{"south"}, "BCC": []any{"k"}},
		{message.OriginTimeHeader: 1},
		{"x-other": 1},
	}
	for _, url := range []string{centre.addLogin("north"), centre.addLogin("relay", access.TagImpersonator)} {
		conn, err := amqp091.Dial(url)
		must(t, err)
		defer conn.Close()
		centre.Channel, err = conn.Channel()
		must(t, err)
		must(t, centre.Confirm(false))
		for _, headers := range claims {
			centre.send("amq.headers", "", amqp091.Publishing{Headers: headers})
		}
	}
	centre.Channel = own
	var got []any
	for _, d := range centre.read("q") {
		got = append(got, d.Headers[message.DeliveredByHeader])
	}
	want := []any{"north", "north", "north", "north", "north", nil, "relay", "south", "south", []any{"south"}, "relay", nil}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if count, _ := centre.queue("from-south").Counts(); count != 2 {
		t.Errorf("routing by the login gave %d messages, and only the impersonator's 2 have it", count)
	}
}

func TestAPrefixGoesBeforeEveryKey(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	must(t, edge.QueueBind("q", "#", "amq.topic", false, nil))
	must(t, centre.QueueBind("q", "north.#", "amq.topic", false, nil))
	edge.send("amq.topic", "hall.temp", amqp091.Publishing{Headers: amqp091.Table{"CC": []any{"south.door"}}})
	edge.send("amq.topic", strings.Repeat("k", 250), amqp091.Publishing{})
	entry := uplinkTo(centre.addr)
	entry.RoutingKeyPrefix = "north."
	edge.forward(entry)
	edge.awaitState(Held, "routing_key_prefix")
	edge.await("the first message", func(s Status) bool { return s.Forwarded == 1 })
	got := centre.read("q")
	if len(got) != 1 || got[0].RoutingKey != "north.hall.temp" || !reflect.DeepEqual(got[0].Headers["CC"], []any{"north.south.door"}) {
		t.Errorf("got %+v", got)
	}
}

func TestAlarmsGoByOneLinkAndTheRestByAnother(t *testing.T) {
	t.Parallel()
	table := func(name string, v amqp.Value) amqp.Table { return amqp.Table(nil).With(name, v) }
	level := func(v amqp.Value) amqp.Table { return table("x-stream-filter", amqp.TableValue(table("level", v))) }
	for name, selections := range map[string][2]amqp.Table{
		"keys":    {table("x-stream-routing-key", amqp.String("*.alarm")), table("x-stream-routing-key", amqp.String("!*.alarm"))},
		"headers": {level(amqp.String("alarm")), level(amqp.TableValue(table("not", amqp.String("alarm"))))},
	} {
		t.Run(name, func(t *testing.T) {
			edge, fast, cheap := newBoxWith(t, asStream), newBoxWith(t, asStream), newBoxWith(t, asStream)
			for _, b := range []*box{edge, fast, cheap} {
				must(t, b.QueueBind("q", "#", "amq.topic", false, nil))
			}
			edge.send("amq.topic", "hall.info", amqp091.Publishing{Headers: amqp091.Table{"level": "info"}})
			edge.send("amq.topic", "hall.alarm", amqp091.Publishing{Headers: amqp091.Table{"level": "alarm"}})
			edge.send("amq.topic", "", amqp091.Publishing{})
			alarms, rest := uplinkTo(fast.addr), uplinkTo(cheap.addr)
			alarms.Filter, rest.Name, rest.Filter = selections[0], "rest", selections[1]
			edge.forward(alarms, rest)
			edge.awaitSent(1)
			edge.forward(rest)
			edge.awaitSent(2)
			fast.expect([]int{2})
			cheap.expect([]int{1, 3})
		})
	}
}
