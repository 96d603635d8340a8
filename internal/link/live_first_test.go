package link

import (
	"slices"
	"strconv"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/test/support/testenv"
)

func liveFirstTo(addr string) config.Forward {
	entry := uplinkTo(addr)
	entry.LiveFirst = true
	return entry
}

func (b *box) numbers(name string) (numbers []int) {
	for _, d := range b.read(name) {
		number, _ := strconv.Atoi(d.MessageId)
		numbers = append(numbers, number)
	}
	return numbers
}

func TestNewMessagesOvertakeABacklog(t *testing.T) {
	t.Parallel()
	centre := newBoxWith(t, asStream)
	relay := testenv.NewRelay(t, centre.addr)
	entry := liveFirstTo(relay.Addr())
	edge := newBoxWith(t, amqp091.Table{"x-queue-type": "stream", "x-max-length": 1, "x-stream-max-segment-size-bytes": 4096},
		func(options *broker.Options) { options.Config.Forward = []config.Forward{entry} })
	edge.forward(entry)
	edge.awaitSent(0)
	relay.Set(testenv.Link{Stalled: true})
	relay.Cut()
	edge.await("the cut", func(s Status) bool { return s.State != Running })
	const old = 3000
	edge.publish(old + 1)
	relay.Set(testenv.Link{})
	status := edge.awaitSent(old + 1)
	got := centre.numbers("q")
	at := slices.Index(got, old+1)
	if at >= 16 || !slices.Equal(slices.Concat(got[at+1:], got[:at+1]), span(1, old+1)) || status.BacklogLag != 0 {
		t.Errorf("the newest came as number %d of %d, with %+v", at+1, len(got), status)
	}
	eventually(t, "retention to pass what is sent", func() bool {
		edge.queue("q").Parts.Retainer.Expire()
		count, _ := edge.queue("q").Counts()
		return count < old
	})
}

func TestBothLagsAreShownAndABadOldMessageCanBeSkipped(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	must(t, edge.QueueBind("q", "#", "amq.topic", false, nil))
	edge.send("amq.topic", "unroutable there", amqp091.Publishing{})
	edge.publish(199)
	edge.forward(liveFirstTo(centre.addr))
	edge.awaitState(Held, "offset 1,")
	edge.publish(3)
	if s := edge.status(); s.BacklogLag != 200 || s.LiveLag != 3 || s.Lag != 203 || !s.LiveFirst {
		t.Errorf("got %+v", s)
	}
	q := edge.queue("q")
	if _, err := q.SetBookmark("forward:up/live", queue.Position{Kind: queue.AtFirst}); err == nil {
		t.Error("the live bookmark moved back")
	}
	_, err := q.SetBookmark("forward:up", queue.Position{Kind: queue.AtOffset, Value: 2})
	must(t, err)
	edge.awaitSent(202)
	centre.expect(span(201, 203), span(2, 200))

	// Going back sends both parts again.
	_, err = q.SetBookmark("forward:up", queue.Position{Kind: queue.AtOffset, Value: 199})
	must(t, err)
	edge.awaitSent(207)
	centre.expect(span(201, 203), span(2, 200), span(199, 203))

	edge.forward(uplinkTo(centre.addr))
	edge.awaitSent(0)
	if bookmarks := q.Parts.Bookmarks.ListBookmarks(); len(bookmarks) != 1 {
		t.Errorf("without live_first there are the bookmarks %+v", bookmarks)
	}
	edge.declare("classic", nil)
	entry := liveFirstTo(centre.addr)
	entry.Queue = "classic"
	edge.forward(entry)
	edge.awaitState(Waiting, "remove live_first")
}

func TestABadOldMessageIsDeadLetteredWhileNewOnesCome(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	edge.declare("refused", nil)
	must(t, edge.QueueBind("q", "#", "amq.topic", false, nil))
	edge.publish(50)
	edge.send("amq.topic", "unroutable there", amqp091.Publishing{})
	edge.publish(149)
	entry := liveFirstTo(centre.addr)
	entry.DeadLetter = "refused"
	edge.forward(entry)
	edge.await("the backlog to drain", func(s Status) bool {
		edge.publish(3)
		return s.DeadLettered > 0 && s.BacklogLag == 0
	})
	edge.await("the rest", func(s Status) bool { return s.Lag == 0 })
	got := centre.numbers("q")
	slices.Sort(got)
	if !slices.Equal(got, slices.Concat(span(1, 50), span(52, edge.published))) || !slices.Equal(edge.numbers("refused"), []int{51}) {
		t.Errorf("the centre has %v, and the dead letters are %v", got, edge.numbers("refused"))
	}
}
