package formats

import (
	"bytes"
	"fmt"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/ranges"
	"runnel/internal/storage/vfs"
	"runnel/test/support/vfstest"
)

const (
	// afterGap is where a log that began at offset 1 goes on after a crash.
	afterGap = 1 + 1<<20
	// largeBytes is more than a reader holds in memory.
	largeBytes   = 300 << 10
	segmentBytes = "x-stream-max-segment-size-bytes"
	maxBookmarks = 3
	longTag      = "a tag that takes more than two cells of the file"
)

var streamHoldings = []holding{
	{
		name: "segments that are sealed, torn and open",
		firstRun: func(b *box) {
			b.declareStream("events", segmentBytes, 1000)
			b.publish("events", named(300, "a b c d")...)
		},
		afterKill: func(b *box) {
			b.edit("d\nd\n", func(segment []byte) []byte { return append(segment, "an unfinished write"...) })
		},
		secondRun: func(b *box) { b.publish("events", named(300, "e f g")...) },
		thirdRun: func(b *box) {
			b.publish("events", named(largeBytes, "large")...)
			b.publish("events", named(50, "h i")...)
		},
		check: func(b *box) {
			got := b.wantHeld("events", "a b c d e f g large h i")
			want(b, "the offsets", offsetsOf(got[2:6]), fmt.Sprint([]int64{3, 4, got[4].Offset, got[4].Offset + 1}))
			want(b, "a gap follows the crash", got[4].Offset >= afterGap, true)
			want(b, "the large body", got[7].BodyBytes, largeBytes)
			want(b, "the time", got[4].Time.UTC().Format(time.DateTime), "2026-01-01 12:10:00")
			b.wantHeld("events", "e f g large h i", "x-stream-offset", 5)
			b.wantHeld("events", "e f g large h i", "x-stream-offset", "51m")
			b.wantHeld("events", "large h i", "x-stream-offset", "49m")
			b.wantHeld("events", "h i", "x-stream-offset", "last")
			b.publish("events", named(50, "j")...)
			all := b.wantHeld("events", "a b c d e f g large h i j")
			want(b, "the offsets go on without a gap", all[10].Offset == all[9].Offset+1, b.state == stopped)
		},
	},
	{
		name: "every property",
		secondRun: func(b *box) {
			b.declareStream("described")
			b.must(b.session.Bind(&schema.Binding{Source: "amq.fanout", Destination: "described"}))
			b.publishVia("amq.fanout", "the key", described, described, message{name: "bare"})
		},
		check: func(b *box) {
			for _, m := range b.wantHeld("described", "described described bare")[:2] {
				want(b, "the address", m.Exchange+" "+m.RoutingKey, "amq.fanout the key")
				want(b, "the properties", string(m.Properties), string(described.properties.Append(nil)))
			}
		},
	},
	{
		name: "compressed segments and filter values",
		secondRun: func(b *box) {
			b.declareStream("archive", segmentBytes, 20<<10)
			b.publish("archive", valued("red", amqp.String("red")), valued("none", amqp.Void()))
			b.publish("archive", valued("both", amqp.String("red, blue")), valued("seven", amqp.Int64(7)))
			b.publish("archive", named(largeBytes, "large")...)
			b.publish("archive", valued("blue", amqp.String("blue")))
		},
		check: func(b *box) {
			b.wantHeld("archive", "red none both seven large blue")
			b.wantHeld("archive", "red both", "x-stream-filter", "red")
			b.wantHeld("archive", "both blue", "x-stream-filter", "blue")
			b.wantHeld("archive", "none seven large", "x-stream-filter", "7", "x-stream-match-unfiltered", true)
			want(b, "it is compressed", b.queue("archive").Info().DiskBytes < 20<<10, true)
		},
	},
	{
		name: "damage that was found",
		firstRun: func(b *box) {
			b.declareStream("scarred", segmentBytes, 1000)
			for _, m := range named(250, "before hit after sealed") {
				b.publish("scarred", m)
			}
		},
		afterKill: func(b *box) {
			b.edit("hit\nhit\n", func(segment []byte) []byte { return bytes.Replace(segment, []byte("hit\n"), []byte("HIT\n"), 1) })
			b.writeFile("queues/900/manifest", "of a queue that lost its definition")
		},
		secondRun: func(b *box) { b.wantHeld("scarred", "before after sealed") },
		thirdRun:  func(b *box) { b.writeFile("clock.tmp", "an unfinished replacement") },
		check: func(b *box) {
			want(b, "the offsets", offsetsOf(b.wantHeld("scarred", "before after sealed")), "[1 3 4]")
		},
	},
	{
		name: "bookmarks",
		secondRun: func(b *box) {
			q := b.declareStream("tracked", "x-single-active-consumer", true)
			b.publish("tracked", named(10, "a b c d")...)
			b.setBookmark(q, "pinned", 2)
			b.setBookmark(q, "deleted", 3)
			b.must(q.DeleteBookmark("deleted"))
			b.consume("tracked", "listener", 0)
			b.consume("tracked", longTag, 2)
		},
		check: func(b *box) {
			b.wantBookmarks("tracked", longTag+"@3 listener@1 pinned@2")
			b.consume("tracked", "new", 0)
			b.wantBookmarks("tracked", longTag+"@3 new@1 pinned@2")
			// Closing settles the deliveries only of a reader that has never acknowledged.
			b.consume("tracked", longTag, 0, "x-stream-automatic-offset-tracking", true)
			b.consume("tracked", "pinned", 0, "x-stream-automatic-offset-tracking", true)
			b.wantBookmarks("tracked", fmt.Sprint(longTag, "@3 new@1 pinned@", b.queue("tracked").Info().NextOffset))
		},
	},
	{
		name: "producers",
		secondRun: func(b *box) {
			b.declareStream("once", segmentBytes, 500, "x-max-length", 1)
			b.publish("once", numbered("dropped", 7))
			b.publish("once", numbered("kept", 3))
		},
		thirdRun: func(b *box) { b.publish("once", numbered("kept", 4)) },
		check: func(b *box) {
			b.publish("once", numbered("dropped", 7), numbered("kept", 4))
			b.wantHeld("once", "kept4")
			b.publish("once", numbered("dropped", 8))
			b.wantHeld("once", "dropped8")
		},
	},
	{
		name: "retention by size, past a gap",
		firstRun: func(b *box) {
			b.setBookmark(b.declareStream("trimmed", segmentBytes, 500, "x-max-length-bytes", 600), "overtaken", 1)
			b.publish("trimmed", named(400, "a b")...)
		},
		secondRun: func(b *box) { b.publish("trimmed", named(400, "c d e")...) },
		check: func(b *box) {
			b.wantHeld("trimmed", "d e")
			b.consume("trimmed", "overtaken", 0)
			want(b, "the missed messages are counted without the gap", strings.Contains(b.log.String(), " skipped=3 "), true)
			b.publish("trimmed", named(400, "f")...)
			b.wantHeld("trimmed", "e f")
		},
	},
	{
		name: "retention by age, with the time switched off",
		secondRun: func(b *box) {
			b.declareStream("last hour", "x-max-age", "1h")
			b.publish("last hour", named(10, "a")...)
		},
		check: func(b *box) {
			b.pass(9 * time.Minute)
			b.wantHeld("last hour", "a")
			b.pass(2 * time.Minute)
			b.wantHeld("last hour", "")
		},
	},
	{
		name: "retention that an operator has changed, and that waits for a reader",
		secondRun: func(b *box) {
			q := b.declareStream("awaited", segmentBytes, 500, "x-max-age", "1m", "x-stream-retain-for", "slow")
			b.must(q.ChangeRetention(table("x-max-age", amqp.Void(), "x-max-length", 1)))
			b.setBookmark(q, "slow", 1)
			b.publish("awaited", named(400, "a b c d")...)
			b.setBookmark(q, "slow", 2)
		},
		check: func(b *box) {
			b.tick()
			b.wantHeld("awaited", "b c d")
			b.setBookmark(b.queue("awaited"), "slow", 5)
			b.tick()
			b.wantHeld("awaited", "d")
		},
	},
	{
		name: "streams that are purged, unused and deleted",
		secondRun: func(b *box) {
			for _, name := range []string{"purged", "deleted"} {
				b.declareStream(name)
				b.publish(name, named(10, "a b")...)
			}
			_, err := b.queue("purged").Purge()
			b.must(err)
			b.delete("deleted")
			b.declareStream("unused")
		},
		check: func(b *box) {
			_, err := b.session.Queue("deleted")
			want(b, "the deleted stream is gone", err != nil, true)
			b.publish("unused", named(10, "c")...)
			want(b, "the first offset", offsetsOf(b.wantHeld("unused", "c")), "[1]")
			b.publish("purged", named(10, "c")...)
			next := int64(3)
			if b.state == copied {
				next += 1 << 20
			}
			want(b, "the offset after a purge", b.wantHeld("purged", "c")[0].Offset, next)
		},
	},
}

var described = message{name: "described", properties: amqp.BasicProperties{
	ContentType: "text/plain", ContentEncoding: "identity", DeliveryMode: 2, Priority: 3, CorrelationID: "correlation",
	ReplyTo: "replies", Expiration: "1000", MessageID: "id", Timestamp: 1_700_000_000, Type: "type", UserID: "user",
	AppID: "app", ClusterID: "cluster", Headers: table("site", "north", "nested", amqp.TableValue(table("level", 2))),
}}

func valued(name string, filterValue amqp.Value) message {
	return message{name, 4500, amqp.BasicProperties{Headers: table("x-stream-filter-value", filterValue)}}
}

func numbered(producer string, sequence int) message {
	return message{fmt.Sprint(producer, sequence), 300, amqp.BasicProperties{Headers: table("x-producer-id", producer, "x-producer-seq", sequence)}}
}

func offsetsOf(messages []queue.StoredMessage) string {
	var offsets []int64
	for _, m := range messages {
		offsets = append(offsets, m.Offset)
	}
	return fmt.Sprint(offsets)
}

// edit changes the file that holds a text.
func (b *box) edit(holding string, change func([]byte) []byte) {
	for name, contents := range readTree(b.t, b.disk, dataDir) {
		if bytes.Contains(contents, []byte(holding)) {
			vfstest.Edit(b.t, b.disk, path.Join(dataDir, name), change)
		}
	}
}

func (b *box) writeFile(name, contents string) {
	name = path.Join(dataDir, name)
	b.must(vfs.EnsureDir(b.disk, path.Dir(name)))
	vfstest.Write(b.t, b.disk, name, []byte(contents))
}

func (b *box) setBookmark(q *broker.Queue, name string, offset int64) {
	b.t.Helper()
	_, err := q.SetBookmark(name, queue.Position{Kind: queue.AtOffset, Value: offset})
	b.must(err)
}

func (b *box) wantBookmarks(stream, places string) {
	b.t.Helper()
	var got []string
	for _, bookmark := range b.queue(stream).Bookmarks() {
		got = append(got, fmt.Sprint(bookmark.Name, "@", bookmark.Offset))
	}
	want(b, "the bookmarks", strings.Join(got, " "), places)
}

type wakeFlag struct{ atomic.Bool }

func (f *wakeFlag) Wake() { f.Store(true) }

// consume reads a whole stream under a tag, acknowledges its first messages, and closes in order.
func (b *box) consume(stream, tag string, acknowledged int, arguments ...any) {
	b.t.Helper()
	var woken wakeFlag
	options := &queue.ConsumeOptions{Tag: tag, Tracked: true, HandlesAsItReads: true, FileBodyBytes: largeBytes, Waker: &woken}
	b.must(b.queue(stream).ParseConsumeOptions(table(arguments...), options))
	consumer, err := b.queue(stream).Consume(options)
	b.must(err)
	var delivered []int64
	for d := consumer.Next(); d != nil || woken.Swap(false); d = consumer.Next() {
		if d != nil {
			delivered = append(delivered, d.ID)
		}
	}
	consumer.Pause()
	consumer.Written()
	for _, id := range delivered[:acknowledged] {
		consumer.Settle(ranges.Range{From: id, To: id + 1}, queue.Acked)
	}
	consumer.Close(true)
}
