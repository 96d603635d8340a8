package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/support/testenv"
)

// client is a connection with one channel, in confirm mode.
type client struct {
	*amqp.Channel
	t      testing.TB
	conn   *amqp.Connection
	socket net.Conn
}

func (n *node) url() string { return "amqp://guest:guest@" + n.amqpAddr + "/" }

// connect returns a client whose socket is closed when the context ends, which frees any call.
func connect(ctx context.Context, url string) (*client, error) {
	c := &client{}
	var err error
	c.conn, err = amqp.DialConfig(url, amqp.Config{Dial: func(network, addr string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			c.socket = socket
			context.AfterFunc(ctx, func() { socket.Close() })
		}
		return socket, err
	}})
	if err == nil {
		c.Channel, err = c.conn.Channel()
	}
	if err == nil {
		err = c.Confirm(false)
	}
	return c, err
}

func dialURL(t testing.TB, url string) *client {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*testenv.Patience)
	t.Cleanup(cancel)
	c, err := connect(ctx, url)
	must(t, err)
	c.t = t
	return c
}

func (n *node) dial() *client {
	n.t.Helper()
	return dialURL(n.t, n.url())
}

func (c *client) declare(name string, arguments amqp.Table) *client {
	c.t.Helper()
	_, err := c.QueueDeclare(name, true, false, false, false, arguments)
	must(c.t, err)
	return c
}

func (c *client) declareStream(name string) *client {
	c.t.Helper()
	return c.declare(name, amqp.Table{"x-queue-type": "stream"})
}

// body is a label, followed by bytes that depend on it and do not compress.
func body(label string, size int) []byte {
	var seed [32]byte
	copy(seed[:], label)
	filler := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(filler) // it never fails
	return fmt.Appendf(nil, "%s %08x %s", label, crc32.ChecksumIEEE(filler), filler)
}

// labelOf returns the label of a body that is intact.
func labelOf(body []byte) string {
	parts := strings.SplitN(string(body), " ", 3)
	if len(parts) != 3 || parts[1] != fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(parts[2]))) {
		return fmt.Sprintf("damaged(%.40q)", body)
	}
	return parts[0]
}

// labels returns prefix1, prefix2 and so on, from first to last.
func labels(prefix string, first, last int) (all []string) {
	for i := first; i <= last; i++ {
		all = append(all, fmt.Sprint(prefix, i))
	}
	return all
}

func (c *client) send(queue, label string, size int, headers amqp.Table) (*amqp.DeferredConfirmation, error) {
	return c.PublishWithDeferredConfirm("", queue, false, false,
		amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: headers, Body: body(label, size)})
}

// publish returns once every message is confirmed.
func (c *client) publish(queue string, size int, labels ...string) {
	c.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, label := range labels {
		confirm, err := c.send(queue, label, size, nil)
		must(c.t, err)
		confirms = append(confirms, confirm)
	}
	c.expectConfirmed(confirms...)
}

func (c *client) expectConfirmed(confirms ...*amqp.DeferredConfirmation) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	for i, confirm := range confirms {
		if acked, err := confirm.WaitContext(ctx); !acked {
			c.t.Fatalf("message %d of %d was not confirmed: %v", i+1, len(confirms), err)
		}
	}
}

func fromProducer(id string, sequence int) amqp.Table {
	return amqp.Table{"x-producer-id": id, "x-producer-seq": int64(sequence)}
}

// consume makes a tracked consumer of a stream if it has a tag.
func (c *client) consume(queue, tag string) <-chan amqp.Delivery {
	c.t.Helper()
	deliveries, err := c.Consume(queue, tag, false, false, false, false, nil)
	must(c.t, err)
	return deliveries
}

// settle acknowledges the next messages, which must have these labels, and hangs up.
func (c *client) settle(queue, tag string, labels ...string) {
	c.t.Helper()
	must(c.t, c.Qos(1, 0, false))
	deliveries := c.consume(queue, tag)
	for _, want := range labels {
		delivery := testenv.Receive(c.t, want, deliveries)
		if got := labelOf(delivery.Body); got != want {
			c.t.Fatalf("%s delivered %s, want %s", queue, got, want)
		}
		must(c.t, delivery.Ack(false))
	}
	must(c.t, c.conn.Close())
}

// entry is a stored message. Only those of streams have an offset.
type entry struct {
	offset int64
	label  string
}

func entryOf(delivery amqp.Delivery) entry {
	offset, _ := delivery.Headers["x-stream-offset"].(int64)
	return entry{offset, labelOf(delivery.Body)}
}

// read returns all that a stream or a queue holds, and leaves it there.
func (n *node) read(queue string) []entry {
	n.t.Helper()
	c := n.dial()
	declared, err := c.QueueDeclarePassive(queue, true, false, false, false, nil)
	must(n.t, err)
	deliveries := c.consume(queue, "")
	entries := make([]entry, declared.Messages)
	for i := range entries {
		entries[i] = entryOf(testenv.Receive(n.t, fmt.Sprintf("message %d of %d in %s", i+1, len(entries), queue), deliveries))
	}
	must(n.t, c.conn.CloseDeadline(time.Now().Add(testenv.Patience)))
	return entries
}

func (n *node) expectLabels(queue string, want ...string) {
	n.t.Helper()
	var got []string
	for _, e := range n.read(queue) {
		got = append(got, e.label)
	}
	expectEqual(n.t, queue+" on "+n.name, got, want)
}

func expectEqual[T comparable](t testing.TB, what string, got, want []T) {
	t.Helper()
	i := 0
	for i < len(got) && i < len(want) && got[i] == want[i] {
		i++
	}
	if i < len(got) || i < len(want) {
		t.Fatalf("%s has %d elements and should have %d; from index %d on it has\n%v\nand should have\n%v",
			what, len(got), len(want), i, got[i:min(len(got), i+5)], want[i:min(len(want), i+5)])
	}
}

// contents lists all that is durable: definitions, bookmarks, and the messages of the default virtual host.
func (n *node) contents() []string {
	n.t.Helper()
	definitions := get[api.Definitions](n, api.RouteDefinitions.Path())
	lines := slices.Concat(
		describe(n.t, definitions.Users), describe(n.t, definitions.VHosts), describe(n.t, definitions.Permissions), describe(n.t, definitions.TopicPermissions),
		describe(n.t, definitions.Queues), describe(n.t, definitions.Exchanges), describe(n.t, definitions.Bindings))
	for _, b := range get[[]api.Bookmark](n, api.RouteBookmarks.Path()) {
		lines = append(lines, fmt.Sprintf("bookmark %s of %s at %d", b.Name, b.Stream, b.Offset))
	}
	for _, queue := range get[[]api.Queue](n, api.RouteQueuesIn.Path("/")) {
		if queue.Messages == 0 {
			continue
		}
		for i, e := range n.read(queue.Name) {
			lines = append(lines, fmt.Sprintf("message %09d of %s: %v", i, queue.Name, e))
		}
	}
	slices.Sort(lines)
	return lines
}

func describe[T any](t testing.TB, definitions []T) (lines []string) {
	for _, definition := range definitions {
		text, err := json.Marshal(definition)
		must(t, err)
		lines = append(lines, fmt.Sprintf("%T %s", definition, text))
	}
	return lines
}

// expectSameFolders stops a leader and then its followers, and compares what each folder holds.
func expectSameFolders(leader *node, followers ...*node) {
	leader.t.Helper()
	for _, follower := range followers {
		leader.awaitInSync(follower)
	}
	want := leader.alone().contents()
	for _, follower := range followers {
		expectEqual(leader.t, "the folder of "+follower.name, follower.alone().contents(), want)
	}
}
