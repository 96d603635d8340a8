package link

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

var persistent = amqp091.Publishing{DeliveryMode: amqp091.Persistent}

// newBoxes returns boxes with "q", whose messages are numbered from 1, 101, 201 and so on.
func newBoxes(t *testing.T, arguments ...amqp091.Table) (boxes []*box) {
	t.Helper()
	for i, each := range arguments {
		boxes = append(boxes, newBoxWith(t, each))
		boxes[i].published = 100 * i
	}
	return boxes
}

// forwardTo sends "q" to each of the others.
func (b *box) forwardTo(others ...*box) {
	var entries []config.Forward
	for i, other := range others {
		entry := uplinkTo(other.addr)
		entry.Name += strconv.Itoa(i)
		entries = append(entries, entry)
	}
	b.broker.SetUplinks(entries)
	b.forward(entries...)
}

// uplinkBetween returns an uplink from one queue to another.
func uplinkBetween(from, addr, to string) config.Forward {
	entry := uplinkTo(addr)
	entry.Name, entry.Queue, entry.Exchange, entry.RoutingKey = from, from, new(""), &to
	return entry
}

// awaitRest waits until no uplink of these boxes has anything to send.
func awaitRest(boxes ...*box) {
	boxes[0].t.Helper()
	before := int64(-1)
	eventually(boxes[0].t, "the uplinks to come to rest", func() bool {
		var sent int64
		for _, b := range boxes {
			for _, s := range b.uplinks.Statuses() {
				if sent += s.Forwarded; s.State != Running || s.Lag+s.InFlight > 0 {
					before = -1
					return false
				}
			}
		}
		rests := sent == before
		before = sent
		return rests
	})
}

// expectInAnyOrder checks the numbers of all the messages in a queue.
func (b *box) expectInAnyOrder(queue string, want ...[]int) {
	b.t.Helper()
	var got []int
	for _, d := range b.read(queue) {
		number, _ := strconv.Atoi(d.MessageId)
		got = append(got, number)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Concat(want...)) {
		b.t.Fatalf("%s holds\n%v, want\n%v", queue, got, slices.Concat(want...))
	}
}

// startFrom replaces the box's data folder, and starts it again.
func (b *box) startFrom(folder *memfs.FS) {
	b.stop()
	b.options.FS = folder
	b.start()
}

func (b *box) folder() *memfs.FS { return b.options.FS.(*memfs.FS) }

// powerCut returns what a copy of the running box's folder would hold.
func (b *box) powerCut() *memfs.FS { return b.folder().PowerCut(rand.New(rand.NewPCG(1, 2))) }

func TestARingOfStreamsHoldsEachMessageOnce(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2, 3} {
		ring := newBoxes(t, slices.Repeat([]amqp091.Table{asStream}, size)...)
		var all [][]int
		for i, b := range ring {
			b.forwardTo(ring[(i+1)%size])
			b.publish(3)
			all = append(all, span(100*i+1, 100*i+3))
		}
		awaitRest(ring...)
		for _, b := range ring {
			b.expectInAnyOrder("q", all...)
			if totals := b.broker.Totals(); totals.UplinkLoops != 3 || totals.Unroutable != 0 {
				t.Errorf("got %+v", totals)
			}
		}
	}
}

func TestAFullMeshHoldsEachMessageOnce(t *testing.T) {
	t.Parallel()
	for _, size := range []int{3, 4} {
		mesh := newBoxes(t, slices.Repeat([]amqp091.Table{asStream}, size)...)
		var all [][]int
		for i, b := range mesh {
			others := slices.Delete(slices.Clone(mesh), i, i+1)
			b.broker.SetUplinks([]config.Forward{uplinkTo(others[0].addr)}) // as the config does before a start
			all = append(all, span(100*i+1, 100*i+30))
		}
		for i, b := range mesh {
			b.forwardTo(slices.Delete(slices.Clone(mesh), i, i+1)...)
		}
		for range 30 {
			for _, b := range mesh {
				b.publish(1)
			}
		}
		awaitRest(mesh...)
		for _, b := range mesh {
			b.expectInAnyOrder("q", all...)
		}
	}
}

func TestALateLinkOfAMeshBringsOnlyWhatTheOthersLeftOut(t *testing.T) {
	t.Parallel()
	mesh := newBoxes(t, asStream, asStream, asStream)
	a, b, c := mesh[0], mesh[1], mesh[2]
	c.forwardTo(a)
	awaitRest(c)
	alarms := uplinkTo(c.addr)
	alarms.Filter = amqp.Table(nil).With("x-stream-filter", amqp.String("alarm"))
	a.forwardTo(b)
	b.forward(alarms)
	for range 3 {
		a.send("", "q", amqp091.Publishing{}, amqp091.Publishing{Headers: amqp091.Table{filterValueHeader: "alarm"}})
	}
	awaitRest(mesh...)
	c.expect([]int{2, 4, 6})
	c.startFrom(c.powerCut())
	b.forward()
	a.forwardTo(b, c)
	awaitRest(a)
	c.expect([]int{2, 4, 6, 1, 3, 5})
}

func TestALoopIsKnownAfterRestartsBetweenItsHops(t *testing.T) {
	forEachKind(t, func(t *testing.T, a *box) {
		b := newBoxWith(t, asStream)
		for range 3 {
			a.forwardTo(b)
			a.send("", "q", persistent)
			a.awaitSent(1)
			a.stop()
			a.start()
			a.startFrom(a.powerCut())
		}
		held := len(a.read("q"))
		b.forwardTo(a)
		b.awaitSent(3)
		if now, dropped := len(a.read("q")), a.broker.Totals().UplinkLoops; now != held || dropped != 3 {
			t.Errorf("it went from %d messages to %d, and dropped %d", held, now, dropped)
		}
	})
}

func TestBoxesFromOneImageKeepEachOthersMessages(t *testing.T) {
	t.Parallel()
	for name, runsOn := range map[string]bool{"both start from it": false, "the original runs on": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			boxes := newBoxes(t, asStream, asStream, asStream)
			a, b, centre := boxes[0], boxes[1], boxes[2]
			a.forward(uplinkTo(centre.addr))
			a.publish(2)
			a.awaitSent(2)
			a.forward()
			b.startFrom(a.powerCut())
			if !runsOn {
				a.startFrom(a.powerCut())
			}
			a.publish(3)
			b.publish(3)
			a.forwardTo(b)
			b.forwardTo(a)
			awaitRest(a, b)
			a.expectInAnyOrder("q", span(1, 5), span(101, 103))
			b.expectInAnyOrder("q", span(1, 5), span(101, 103))
		})
	}
}

func TestAChainMayPassTwoQueuesOfOneBox(t *testing.T) {
	t.Parallel()
	a, b := newBoxWith(t, asStream), newBoxWith(t, nil)
	a.declare("second", asStream)
	a.declare("third", asStream)
	a.forward(uplinkBetween("q", b.addr, "q"), uplinkBetween("second", a.addr, "third"))
	b.forward(uplinkBetween("q", a.addr, "second"))
	a.publish(3)
	awaitRest(a, b)
	a.expectInAnyOrder("third", span(1, 3))
}

func TestOnlyTheQueueThatHasHadAMessageDropsIt(t *testing.T) {
	forEachKind(t, func(t *testing.T, a *box) {
		b := newBoxWith(t, nil)
		a.declare("other", nil)
		for _, name := range []string{"q", "other"} {
			must(t, a.QueueBind(name, "", "amq.fanout", false, nil))
		}
		back := uplinkTo(a.addr)
		back.Exchange = new("amq.fanout")
		a.forwardTo(b)
		b.forward(back)
		a.publish(3)
		awaitRest(a, b)
		a.expectInAnyOrder("other", span(1, 3))
		if info := a.queue("q").Info(); info.Published != 3 || info.UplinkLoops != 3 {
			t.Errorf("got %+v", info)
		}
	})
}

func TestARingOfClassicQueuesHoldsTheOnlyCopy(t *testing.T) {
	t.Parallel()
	a, b := newBoxWith(t, nil), newBoxWith(t, nil)
	a.forwardTo(b)
	a.publish(3)
	a.awaitSent(3)
	b.forwardTo(a)
	b.awaitState(Held, "no stream in this loop")
	b.forward()
	a.expect()
	b.expect(span(1, 3))
}

func TestAMessageThatAProgramPublishesAgainIsANewOne(t *testing.T) {
	t.Parallel()
	a, b := newBoxWith(t, asStream), newBoxWith(t, asStream)
	b.declare("retries", nil)
	a.forwardTo(b)
	b.forward(uplinkBetween("retries", a.addr, "q"))
	a.publish(1)
	a.awaitSent(1)
	b.published = 1
	b.send("", "retries", amqp091.Publishing{Headers: b.read("q")[0].Headers})
	awaitRest(a, b)
	a.expect(span(1, 2))
	b.expect(span(1, 2))
}

func TestADeadLetterGoesRoundAgainOnlyIfItWasRejected(t *testing.T) {
	t.Parallel()
	for name, expires := range map[string]bool{"rejected": false, "expired": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			arguments := amqp091.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
			if expires {
				arguments["x-message-ttl"] = 0
			}
			a, b := newBoxWith(t, asStream), newBoxWith(t, arguments)
			b.declare("dead", nil)
			a.forwardTo(b)
			b.forward(uplinkBetween("dead", a.addr, "q"))
			a.publish(1)
			a.awaitSent(1)
			want := []int{1}
			if !expires {
				d, _, err := b.Get("q", false)
				must(t, err)
				must(t, d.Reject(false))
				want = []int{1, 1}
			}
			b.awaitSent(1)
			awaitRest(a, b)
			a.expect(want)
		})
	}
}

func TestThePathIsShort(t *testing.T) {
	t.Parallel()
	a, b := newBoxWith(t, asStream), newBoxWith(t, asStream)
	a.forwardTo(b)
	a.publish(1)
	a.awaitSent(1)
	if path, _ := b.read("q")[0].Headers[message.PathHeader].(string); len(path) != 12 {
		t.Errorf("got %q", path)
	}
}
