package link

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
)

// pullFrom returns a link that pulls "q".
func pullFrom(addr string, changes ...func(*config.Forward)) config.Forward {
	entry := uplinkTo(addr)
	entry.Name, entry.Direction = "down", config.Pull
	for _, change := range changes {
		change(&entry)
	}
	return entry
}

func keepingRefused(entry *config.Forward) { entry.DeadLetter = "dead" }

func onlyAlarms(entry *config.Forward) {
	entry.Filter = amqp.Table(nil).With("x-stream-filter", amqp.String("alarm"))
}

var alarmMessage = amqp091.Publishing{Headers: amqp091.Table{"x-stream-filter-value": "alarm"}}

// awaitHolding waits until "q" has the messages, and its link no more to bring.
func (b *box) awaitHolding(want ...[]int) {
	b.t.Helper()
	b.await("the messages to arrive", func(s Status) bool {
		count, _ := b.queue("q").Counts()
		return s.State == Running && s.Lag == 0 && count >= int64(len(slices.Concat(want...)))
	})
	b.expect(want...)
}

func (b *box) awaitNoConsumers() {
	b.t.Helper()
	eventually(b.t, "the link's consumer to go", func() bool {
		_, consumers := b.queue("q").Counts()
		return consumers == 0
	})
}

// farStream is a centre behind a relay, so that it keeps its address when it starts again.
type farStream struct {
	*box
	relay *testenv.Relay
}

func newFarStream(t *testing.T) *farStream {
	t.Helper()
	centre := newBoxWith(t, asStream)
	return &farStream{centre, testenv.NewRelay(t, centre.addr)}
}

func (f *farStream) leave() {
	f.relay.Point("")
	f.relay.Cut()
}

func (f *farStream) restartFrom(folder *memfs.FS) {
	f.t.Helper()
	f.leave()
	f.stop()
	f.options.FS = folder
	f.start()
}

func (f *farStream) comeBack() { f.relay.Point(f.addr) }

func TestAPullBringsMessagesOfAnySizeUnchanged(t *testing.T) {
	t.Parallel()
	for name, arguments := range map[string]amqp091.Table{"stream": asStream, "classic": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			centre := newBoxWith(t, arguments, func(o *broker.Options) { o.Config.Site = "head office" })
			site := newBoxWith(t, asStream)
			noise := make([]byte, 1<<20)
			_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
			var sent []amqp091.Publishing
			for _, size := range []int{0, 10, 20 << 10, 59 << 10, 59 << 10, 10, 61 << 10, 10, 1 << 20, 200 << 10, 10} {
				sent = append(sent, amqp091.Publishing{ContentType: "x/y", UserId: "guest", Headers: amqp091.Table{"size": int32(size)}, Body: noise[:size]})
			}
			sent = append(sent, amqp091.Publishing{UserId: "guest", Headers: amqp091.Table{"wide": string(noise[:100<<10]), "size": int32(50 << 10)}, Body: noise[:50<<10]})
			before := time.Now().UnixMilli()
			centre.send("", "q", sent...)
			after := time.Now().UnixMilli()
			site.forward(pullFrom(centre.addr))
			site.awaitHolding(span(1, len(sent)))
			for i, d := range site.read("q") {
				arrived, _ := d.Headers["x-origin-time"].(int64)
				if !bytes.Equal(d.Body, sent[i].Body) || d.ContentType != sent[i].ContentType || d.Headers["size"] != sent[i].Headers["size"] ||
					d.Headers["wide"] != sent[i].Headers["wide"] || d.UserId != "" || d.Headers["x-original-user-id"] != "guest" ||
					d.Headers["x-origin"] != "head office" || arrived < before || arrived > after || d.Headers["x-delivered-by"] != "forward:down" {
					delete(d.Headers, "wide")
					t.Errorf("message %d arrived with %d bytes, the user %q and the headers %v", i+1, len(d.Body), d.UserId, d.Headers)
				}
			}
			eventually(t, "the centre to hear of it", func() bool {
				q := centre.queue("q")
				if bookmarks := q.Bookmarks(); q.IsStream() {
					return len(bookmarks) == 1 && bookmarks[0].Name == "pull:"+site.broker.Site()+"/down" && bookmarks[0].Lag == 0
				}
				return q.Parts.Backlog.Drained()
			})
		})
	}
}

func TestAPullIsExactlyOnceThroughCutsAndPowerCuts(t *testing.T) {
	forEachKind(t, func(t *testing.T, site *box) {
		random, centre := rand.New(rand.NewPCG(15, 2)), newFarStream(t)
		entry := pullFrom(centre.relay.Addr())
		entry.MaxBytesPerSecond = 400_000 // so that faults meet messages on their way
		site.forward(entry)
		for round := range 16 {
			messages := make([]amqp091.Publishing, 200)
			for i := range messages {
				messages[i].Body = fmt.Appendf(nil, "%x%x%x%x", random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64())
			}
			centre.send("", "q", messages...)
			time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
			switch round % 4 {
			case 0:
				centre.relay.Cut()
			case 1:
				centre.leave()
				centre.restartFrom(centre.folder().PowerCut(random))
				centre.comeBack()
			default:
				folder := site.folder().Clone()
				if round%4 == 2 {
					folder = site.folder().PowerCut(random)
				}
				site.stop()
				site.options.FS = folder
				site.start()
				site.forward(entry)
			}
		}
		site.awaitHolding(span(1, centre.published))
	})
}

func TestAPowerCutRepeatsNothingThatAConsumerHasFinished(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, asStream), newBoxWith(t, nil)
	site.uplinks.timing.lastRetry = time.Hour // the position is saved only at the start
	site.forward(pullFrom(centre.addr))
	site.awaitState(Running, "")
	centre.publish(5)
	site.awaitHolding(span(1, 5))
	_, err := site.queue("q").Purge()
	must(t, err)
	site.startFrom(site.folder().Clone())
	centre.publish(1)
	site.forward(pullFrom(centre.addr))
	site.awaitHolding([]int{6})
	if repeats := site.queue("q").Info().Repeats; repeats != 5 {
		t.Errorf("%d messages came again, want the 5 since the saved position", repeats)
	}
}

func TestSitesFromOneDiskImageEachKeepTheirOwnPlace(t *testing.T) {
	t.Parallel()
	centre := newBoxWith(t, amqp091.Table{"x-queue-type": "stream", "x-single-active-consumer": true})
	first := newBoxWith(t, asStream)
	centre.publish(3)
	first.forward(pullFrom(centre.addr))
	first.awaitHolding(span(1, 3))
	image := first.powerCut()
	centre.publish(3)
	first.awaitHolding(span(1, 6))

	second := newBox(t, func(o *broker.Options) { o.FS = image })
	second.forward(pullFrom(centre.addr))
	second.awaitHolding(span(1, 6))
	first.forward()
	centre.publish(3)
	second.awaitHolding(span(1, 9))
	first.forward(pullFrom(centre.addr))
	first.awaitHolding(span(1, 9))
	first.awaitSent(3) // and none of the others again
}

func TestAPullFollowsAStreamThatIsMadeAgainOrRestored(t *testing.T) {
	t.Parallel()
	centre, site := newFarStream(t), newBoxWith(t, asStream)
	centre.publish(2)
	site.forward(pullFrom(centre.relay.Addr(), func(entry *config.Forward) { entry.StartAt = "next" }))
	site.awaitState(Running, "")
	eventually(t, "the site to note its start", func() bool { return site.broker.LinkState("pull", "down") != nil })
	centre.leave()
	site.startFrom(site.powerCut())
	centre.publish(3)
	site.forward(pullFrom(centre.relay.Addr(), func(entry *config.Forward) { entry.StartAt = "next" }))
	centre.comeBack()
	site.awaitHolding(span(3, 5))

	backup := centre.folder().Clone()
	centre.publish(3)
	site.awaitHolding(span(3, 8))
	centre.restartFrom(centre.folder().Clone())
	centre.publish(2)
	centre.comeBack()
	site.awaitHolding(span(3, 10))

	// The new messages take offsets that the site has had.
	centre.restartFrom(backup)
	centre.publish(2)
	centre.comeBack()
	site.awaitHolding(span(3, 12))

	_, err := centre.QueueDelete("q", false, false, false)
	must(t, err)
	site.awaitState(Waiting, "NOT_FOUND")
	centre.leave()
	centre.declare("q", asStream)
	centre.publish(20)
	centre.comeBack()
	site.awaitHolding(span(3, 32))
}

func TestAPullsFilterSavesTheLinkItsBytes(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, asStream), newBoxWith(t, asStream)
	random := rand.NewChaCha8([32]byte{})
	for range 3 {
		noise := make([]byte, 20<<10)
		_, _ = random.Read(noise)
		centre.send("", "q", amqp091.Publishing{Body: noise}, alarmMessage)
	}
	centre.publish(5000)
	site.forward(pullFrom(centre.addr, onlyAlarms))
	site.awaitHolding([]int{2, 4, 6})
	if received := site.status().ReceivedBytes; received > 2000 {
		t.Errorf("the link received %d bytes", received)
	}

	queue := newBoxWith(t, nil)
	queue.publish(1)
	site.forward(pullFrom(queue.addr, onlyAlarms))
	site.awaitState(Waiting, "cannot be filtered")
	queue.expect([]int{1})
}

func TestAPulledBacklogIsCompressed(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, asStream), newBoxWith(t, asStream)
	random, messages := rand.New(rand.NewPCG(1, 2)), make([]amqp091.Publishing, 10_000)
	for i := range messages {
		body := fmt.Appendf(nil, `{"sensor":"s%02d","temp":%d.%d,"ok":true}`, i%50, 15+random.IntN(10), random.IntN(10))
		messages[i] = amqp091.Publishing{ContentType: "application/json", Body: body}
	}
	centre.send("", "q", messages...)
	site.forward(pullFrom(centre.addr))
	status := site.awaitSent(int64(len(messages)))
	ratio := float64(status.SentBytes+status.ReceivedBytes) / float64(status.ForwardedBytes)
	if t.Logf("%.2f bytes for each of the payload", ratio); ratio > 0.3 {
		t.Error("that is more than 0.3")
	}
}

func TestALingeringPullGathersMessages(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, asStream), newBoxWith(t, asStream)
	site.forward(pullFrom(centre.addr, func(entry *config.Forward) { entry.Linger = time.Hour }))
	centre.publish(1)
	site.awaitHolding([]int{1})
	centre.publish(2)
	time.Sleep(5 * eager.poll)
	site.expect([]int{1})
	site.forward(pullFrom(centre.addr, func(entry *config.Forward) { entry.Linger = 2 * eager.poll }))
	for last := 4; last <= 6; last++ {
		centre.publish(1)
		site.awaitHolding(span(1, last))
	}
}

func TestAPulledMessageIsHeldUntilThereIsAPlaceForIt(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, asStream), newBox(t)
	relay := testenv.NewRelay(t, centre.addr)
	centre.publish(5)
	site.forward(pullFrom(relay.Addr(), func(entry *config.Forward) { entry.Exchange = new("orders") }))
	site.awaitState(Held, `offset 1, for exchange "orders" with routing key "q", was refused here: no exchange`)
	must(t, site.ExchangeDeclare("orders", "fanout", true, false, false, false, nil))
	site.awaitState(Held, "matches no queue here")

	site.declare("q", amqp091.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
	must(t, site.QueueBind("q", "", "orders", false, nil))
	for first := 1; first < 5; first += 2 {
		if status := site.awaitState(Held, fmt.Sprintf("offset %d,", first+2)); status.Lag != int64(4-first) {
			t.Errorf("the lag is %d with message %d held", status.Lag, first+2)
		}
		for want := first; want < first+2; want++ {
			if d, _, err := site.Get("q", true); err != nil || d.MessageId != fmt.Sprint(want) {
				t.Fatalf("got message %q (%v), want %d", d.MessageId, err, want)
			}
		}
	}
	site.awaitHolding([]int{5})

	site.broker.HoldPublishers("a follower is away")
	centre.publish(1)
	site.awaitState(Blocked, "a follower is away")
	site.expect([]int{5})
	site.broker.HoldPublishers("")
	site.awaitHolding([]int{5, 6})
	if relay.Accepted() != 1 {
		t.Errorf("it took %d connections", relay.Accepted())
	}
}

func TestRefusedMessagesOfAPullGoToItsDeadLetterQueueOnce(t *testing.T) {
	t.Parallel()
	centre := newBoxWith(t, asStream)
	site := newBoxWith(t, asStream, takesSmallMessages)
	must(t, centre.QueueBind("q", "", "amq.fanout", false, nil))
	centre.publish(1)
	centre.send("amq.fanout", "lost", amqp091.Publishing{Body: []byte("kept"), Expiration: "0", Headers: amqp091.Table{"CC": []any{"q"}}})
	centre.send("", "q", amqp091.Publishing{Body: make([]byte, 2000)}, amqp091.Publishing{Body: make([]byte, 1<<20)}, amqp091.Publishing{})
	site.uplinks.timing.lastRetry = time.Hour
	site.forward(pullFrom(centre.addr, keepingRefused))
	site.awaitState(Held, "dead_letter")
	site.declare("dead", nil)
	site.awaitHolding([]int{1, 5})
	if status := site.await("the counts", func(s Status) bool { return s.DeadLettered >= 3 }); status.DeadLettered != 3 || status.Forwarded != 2 {
		t.Errorf("the status is %+v", status)
	}

	site.startFrom(site.powerCut())
	site.forward(pullFrom(centre.addr, keepingRefused))
	centre.publish(1)
	site.awaitHolding([]int{1, 5, 6})
	dead := site.read("dead")
	if len(dead) != 3 {
		t.Fatalf("there are %d dead letters", len(dead))
	}
	for i, want := range []struct{ body, reason string }{{"kept", "matches no queue"}, {"", "2000 bytes"}, {"", "1048576 bytes"}} {
		if reason := fmt.Sprint(dead[i].Headers); string(dead[i].Body) != want.body || !bytes.Contains([]byte(reason), []byte(want.reason)) {
			t.Errorf("dead letter %d has the body %.20q and the headers %s", i+1, dead[i].Body, reason)
		}
	}
}

func TestAPullNeverTakesFromAQueueWhatItCannotKeep(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, nil), newBoxWith(t, asStream, takesSmallMessages)
	site.declare("dead", nil)
	centre.publish(1)
	centre.send("", "q", amqp091.Publishing{Body: make([]byte, 1<<20)}, amqp091.Publishing{})
	site.forward(pullFrom(centre.addr, keepingRefused))
	site.awaitState(Held, "limits.max_message_size")
	site.forward()
	site.expect([]int{1})
	centre.awaitNoConsumers()
	centre.expect([]int{2, 3})
}

func TestAPullWaitsWhilePublishersAreBlockedHere(t *testing.T) {
	t.Parallel()
	centre := newBoxWith(t, asStream)
	site := newBoxWith(t, asStream, func(o *broker.Options) { o.Config.Storage.Budget = 1 << 20 })
	messages := slices.Repeat([]amqp091.Publishing{{Body: make([]byte, 10<<10)}}, 300)
	centre.send("", "q", messages...)
	site.forward(pullFrom(centre.addr))
	var got []int
	for len(got) < len(messages) {
		status := site.await("a full disk, or the end", func(s Status) bool {
			return s.Forwarded > 0 && s.State == Blocked || s.Forwarded == int64(len(messages)-len(got))
		})
		if len(got) == 0 && (status.State != Blocked || status.Lag == 0) {
			t.Fatalf("3 MB have gone into a budget of 1: %+v", status)
		}
		site.forward() // so that nothing arrives between the reading and the purge
		for _, d := range site.read("q") {
			var number int
			_, _ = fmt.Sscan(d.MessageId, &number)
			got = append(got, number)
		}
		_, err := site.queue("q").Purge()
		must(t, err)
		site.forward(pullFrom(centre.addr))
	}
	if !slices.Equal(got, span(1, len(messages))) {
		t.Errorf("got the messages %v", got)
	}
}

func TestSitesThatPushAndPullOneStreamHoldEachMessageOnce(t *testing.T) {
	t.Parallel()
	centre, sites := newBoxWith(t, asStream), []*box{newBoxWith(t, asStream), newBoxWith(t, asStream)}
	centre.publish(3)
	for i, site := range sites {
		site.published = 10 * (i + 1)
		site.publish(3)
		site.forward(pullFrom(centre.addr), uplinkTo(centre.addr))
	}
	for _, site := range sites {
		// Each link has then carried every message, and so would have brought any copy.
		eventually(t, "both links to carry all", func() bool {
			statuses := site.uplinks.Statuses()
			return statuses[0].Forwarded >= 9 && statuses[1].Forwarded >= 9
		})
	}
	for _, b := range append(sites, centre) {
		b.expectInAnyOrder("q", span(1, 3), span(11, 13), span(21, 23))
	}
}

func TestAPullFromItsOwnQueueIsHeld(t *testing.T) {
	forEachKind(t, func(t *testing.T, site *box) {
		site.publish(1)
		site.forward(pullFrom(site.addr))
		site.awaitState(Held, "go round for ever")
		site.forward()
		site.awaitNoConsumers()
		site.expect([]int{1})
	})
}

func TestCutsDoNotCountAsDeliveriesOfAPulledQueue(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 1}), newBox(t)
	centre.publish(2)
	for range 3 {
		site.forward(pullFrom(centre.addr))
		site.awaitState(Held, "matches no queue")
		site.forward()
		centre.awaitNoConsumers()
	}
	site.declare("q", nil)
	site.forward(pullFrom(centre.addr))
	site.awaitHolding(span(1, 2))
}

func TestAPullMayStartWithTheCurrentValues(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, amqp091.Table{"x-queue-type": "stream", "x-stream-keep-last": true}), newBoxWith(t, asStream)
	set := func(keys ...string) {
		for _, key := range keys {
			centre.send("amq.fanout", key, amqp091.Publishing{Body: []byte("on")})
		}
	}
	for _, b := range []*box{centre, site} {
		must(t, b.QueueBind("q", "", "amq.fanout", false, nil))
	}
	set("a", "b", "a", "c", "a")
	entry := pullFrom(centre.addr, func(entry *config.Forward) { entry.StartAt = "current" })
	site.forward(entry)
	site.awaitHolding([]int{2, 4, 5})
	site.forward()
	set("b", "b")
	site.forward(entry)
	site.awaitHolding([]int{2, 4, 5, 6, 7})
}

func TestAPullWaitsForItsVirtualHost(t *testing.T) {
	t.Parallel()
	centre, site := newBoxWith(t, asStream), newBox(t)
	centre.publish(1)
	site.forward(pullFrom(centre.addr, func(entry *config.Forward) { entry.VHost = "plant" }))
	for range 2 {
		site.awaitState(Waiting, "no vhost 'plant'")
		_, err := site.broker.PutVHost(schema.VHost{Name: "plant"})
		must(t, err)
		site.awaitState(Held, "offset 1,")
		must(t, site.broker.DeleteVHost("plant"))
	}
}
