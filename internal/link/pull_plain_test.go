package link

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker/feed"
	"runnel/internal/config"
)

// withoutFeeds returns an address at which a box looks like a runnel from before there were any.
func withoutFeeds(t *testing.T, addr string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	carry := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(far, near)
			far.Close()
		}()
		greeting := make([]byte, amqp.MinFrameMax)
		size, _ := far.Read(greeting) // it is one small write
		_, _ = near.Write(bytes.Replace(greeting[:size], []byte(feed.Capability), bytes.ToUpper([]byte(feed.Capability)), 1))
		_, _ = io.Copy(near, far)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go carry(near)
		}
	}()
	return listener.Addr().String()
}

func TestAPlainPullGoesOnInAStreamAndNoticesANewOne(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, asStream), newBoxWith(t, asStream)
	entry := pullFrom(withoutFeeds(t, centre.addr), onlyAlarms)
	pullUpTo := func(want ...[]int) {
		t.Helper()
		site.forward(entry)
		site.awaitHolding(want...)
		if protocol := site.status().Protocol; protocol != "amqp" {
			t.Fatalf("the link spoke %q", protocol)
		}
		site.forward()
	}
	makeAgain := func(alarms int) {
		_, err := centre.QueueDelete("q", false, false, false)
		must(t, err)
		centre.declare("q", asStream)
		for range alarms {
			centre.send("", "q", alarmMessage)
		}
	}
	centre.send("", "q", amqp091.Publishing{}, alarmMessage)
	pullUpTo([]int{2})
	site.startFrom(site.powerCut())
	centre.send("", "q", alarmMessage)
	pullUpTo(span(2, 3))

	makeAgain(5) // longer than the old one
	pullUpTo(span(2, 8))

	makeAgain(2) // shorter, so that nothing comes from the place
	site.uplinks.timing.answer = 200 * time.Millisecond
	pullUpTo(span(2, 10))
	if d := site.read("q")[0]; d.Headers["x-origin"] != "127.0.0.1" || d.Headers["x-origin-time"] == nil {
		t.Errorf("the headers are %v", d.Headers)
	}
}

func TestAPullKeepsItsPlaceWhenTheFarSideIsUpgraded(t *testing.T) {
	t.Parallel()
	for _, startAt := range []string{"first", "next"} {
		for _, madeAnew := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, made anew %t", startAt, madeAnew), func(t *testing.T) {
				t.Parallel()
				centre, site := newBoxWith(t, asStream), newBoxWith(t, asStream)
				start := func(entry *config.Forward) { entry.StartAt = startAt }
				site.forward(pullFrom(withoutFeeds(t, centre.addr), start))
				site.awaitState(Running, "")
				centre.publish(3)
				site.awaitHolding(span(1, 3))
				site.forward()
				if madeAnew {
					_, err := centre.QueueDelete("q", false, false, false)
					must(t, err)
					centre.declare("q", asStream)
				}
				centre.publish(5)
				site.forward(pullFrom(centre.addr, start))
				site.awaitHolding(span(1, 8))
				if last := site.read("q")[7]; last.Headers["x-origin"] != centre.broker.Site() {
					t.Errorf("the last message did not come by a feed: %v", last.Headers)
				}
			})
		}
	}
}

func TestAPlainPullDrainsAQueueAndShowsItsLength(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, nil), newBoxWith(t, asStream)
	addr := withoutFeeds(t, centre.addr)
	const count = 3000
	centre.publish(count)
	site.forward(pullFrom(addr, onlyAlarms))
	site.awaitState(Waiting, "unless the queue is a stream")

	site.forward(pullFrom(addr, func(entry *config.Forward) { entry.MaxBytesPerSecond = 2000 }))
	site.await("a lag", func(s Status) bool { return s.Forwarded > 0 && s.Lag > count/2 })
	site.forward()
	centre.awaitNoConsumers()
	site.forward(pullFrom(addr))
	site.awaitHolding(span(1, count))
	eventually(t, "the far queue to be empty", centre.queue("q").Parts.Backlog.Drained)
}
