package uplink

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// uplinkDelay makes a round trip of 300 ms.
const uplinkDelay = 150 * time.Millisecond

// uplinkCount returns how many messages wait in a broker's UplinkQueue.
func uplinkCount(c *harness.Client) int {
	c.T.Helper()
	queue, err := c.QueueDeclarePassive(harness.UplinkQueue, true, false, false, false, nil)
	must(c.T, err)
	return queue.Messages
}

// uplinkNumbers reads a broker's UplinkQueue up to the message with the last number.
func uplinkNumbers(t *testing.T, far *harness.Broker, last int) (numbers []int) {
	t.Helper()
	deliveries, err := far.Connect(t).Consume(harness.UplinkQueue, "", true, false, false, false, nil)
	must(t, err)
	for len(numbers) == 0 || numbers[len(numbers)-1] != last {
		number, err := strconv.Atoi(testenv.Receive(t, fmt.Sprintf("a message after the first %d", len(numbers)), deliveries).MessageId)
		must(t, err)
		numbers = append(numbers, number)
	}
	return numbers
}

// expectUplinkOrder checks that each number first comes straight after the one
// before it, and returns how many came again.
func expectUplinkOrder(t *testing.T, numbers []int) (repeats int) {
	t.Helper()
	highest := 0
	for _, number := range numbers {
		switch {
		case number <= highest:
			repeats++
		case number == highest+1:
			highest = number
		default:
			t.Fatalf("message %d came after %d", number, highest)
		}
	}
	return repeats
}

func expectUplinkExactlyOnce(t *testing.T, far *harness.Broker, last int) {
	t.Helper()
	if repeats := expectUplinkOrder(t, uplinkNumbers(t, far, last)); repeats > 0 {
		t.Errorf("%d messages arrived twice", repeats)
	}
}

// uplinkOrdeal sends 100,000 messages over a slow link, with a fault in the midst of every 20,000.
type uplinkOrdeal struct {
	source *harness.Stream
	relay  *testenv.Relay
	far    *harness.Broker
	// killFar is kill -9, and reviveFar returns once far serves again.
	killFar, reviveFar func()
}

func (o *uplinkOrdeal) run(t *testing.T) (numbers []int) {
	const rounds, each = 5, 20_000
	slow := testenv.Link{Delay: uplinkDelay}
	o.relay.Set(slow)
	faults := [rounds]func(){
		o.relay.Cut,
		o.source.Broker.KillAndRestart,
		func() { // the old connection's messages arrive while the new one sends them again
			o.relay.Set(testenv.Link{Delay: uplinkDelay, Stalled: true})
			connections := o.relay.Accepted()
			o.source.Broker.KillAndRestart()
			eventually(t, "a new connection", func() bool { return o.relay.Accepted() > connections })
			o.relay.Set(slow)
		},
		func() {
			o.relay.Set(testenv.Link{Delay: uplinkDelay, Stalled: true})
			time.Sleep(time.Second) // the length of the stall
			o.relay.Set(slow)
		},
		func() {
			o.relay.Point("")
			o.killFar()
			o.reviveFar()
			o.relay.Point(o.far.AMQPAddr)
		},
	}
	for _, fault := range faults {
		watcher := o.far.Connect(t)
		before, published := uplinkCount(watcher), o.source.Published
		messages := make([]message, each)
		for i := range messages {
			messages[i] = message{DeliveryMode: 2, Body: fmt.Appendf(nil, `{"sensor":7,"reading":%d}`, published+i)}
		}
		o.source.Send(messages...)
		eventually(t, "messages to be on their way", func() bool { return uplinkCount(watcher) > max(before, published)+each/10 })
		fault()
	}
	o.source.Publish(1) // after which no repeat can come
	return uplinkNumbers(t, o.far, rounds*each+1)
}
