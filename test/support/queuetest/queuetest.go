// Package queuetest runs the kinds of queue without a broker, on a disk in memory.
package queuetest

import (
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/internal/ranges"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/diskguard"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/test/support/clocktest"
	"runnel/test/support/memfs"
)

// Host stands in for the broker. It ticks only when told to, and routes a dead
// letter to the queue that its routing key names.
type Host struct {
	Disk  *memfs.FS
	Clock *clocktest.Source

	t      testing.TB
	shared *queue.Shared

	mu     sync.Mutex
	queues map[string]*queue.Queue
}

// New starts a host on a disk, and closes its queues when the test ends.
func New(t testing.TB, disk *memfs.FS) *Host {
	const dir = "/data"
	h := &Host{Disk: disk, Clock: clocktest.New(), t: t, queues: make(map[string]*queue.Queue)}
	cfg, log := config.Default(), slog.New(slog.NewTextHandler(t.Output(), nil))
	s := &queue.Shared{Config: &cfg, Log: log, FS: disk, Folder: datadir.New(disk, dir)}
	h.shared = s
	h.Must(vfs.EnsureDir(disk, s.Folder.QueuesDir()))
	s.Clock = clock.Open(disk, s.Folder.ClockPath(), h.Clock)
	h.Must(s.Clock.Start(0))
	s.Store = seglog.NewStore(seglog.Options{FS: disk, Now: s.Clock.Now, BootID: h.Clock.BootID()})
	s.Disk = diskguard.New(disk, dir, diskguard.Options{SegmentBytes: 4 << 10, Logger: log}, diskguard.Queues{SegmentBytes: s.Store.Bytes})
	t.Cleanup(func() {
		for _, q := range h.queues {
			q.Stop()
		}
		for _, q := range h.queues {
			h.Must(q.Close())
		}
		s.Store.Close()
	})
	return h
}

// Must ends the test at an error.
func (h *Host) Must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// Table takes names and values in turn. A value is a string or an int.
func Table(pairs ...any) (table amqp.Table) {
	for pair := range slices.Chunk(pairs, 2) {
		if n, isNumber := pair[1].(int); isNumber {
			table = table.With(pair[0].(string), amqp.Int64(int64(n)))
		} else {
			table = table.With(pair[0].(string), amqp.String(pair[1].(string)))
		}
	}
	return table
}

// Open starts a queue. The nth that a host opens has the nth folder on the disk.
func (h *Host) Open(name string, kind queue.Opener, arguments ...any) *queue.Queue {
	h.t.Helper()
	resolved, err := settings.ResolveQueue(settings.Sources{Declared: Table(arguments...)})
	h.Must(err)
	q := queue.New(&queue.Env{Shared: h.shared, VHost: "/", Name: name, Hooks: queue.Hooks{
		ScheduleTick:     func() {},
		LastConsumerLeft: func() {},
		NoteBookmarks:    func(bool) {},
		BeginDeadLetters: func() queue.DeadLetterPublisher {
			return &deadLetters{h, queue.NewBatcher(h.shared, new(queue.Turns), true)}
		},
	}}, resolved)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.Must(q.Open(uint64(len(h.queues)+1), kind))
	h.queues[name] = q
	q.Start()
	return q
}

type deadLetters struct {
	host    *Host
	batcher queue.Batcher
}

func (d *deadLetters) Route(m *message.Message) []*queue.Queue {
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	if q := d.host.queues[string(m.Key)]; q != nil {
		return []*queue.Queue{q}
	}
	return nil
}

func (d *deadLetters) Add(m *message.Message, queues []*queue.Queue, confirms *queue.Confirms) {
	d.batcher.Add(m, queues, confirms, false)
}

func (d *deadLetters) Flush() { _ = d.batcher.Flush() } // the confirms tell of failures

// Publish sends a persistent message for each word in one write, and reports whether all were confirmed.
func (h *Host) Publish(q *queue.Queue, properties amqp.BasicProperties, words string) bool {
	h.t.Helper()
	properties.DeliveryMode = 2
	batcher, confirms := queue.NewBatcher(h.shared, new(queue.Turns), false), queue.NewConfirms(nil)
	for word := range strings.FieldsSeq(words) {
		var m message.Message
		m.Header, m.Body = properties.Append(nil), []byte(word)
		h.Must(m.Parse(""))
		batcher.Add(&m, []*queue.Queue{q}, confirms, false)
	}
	h.Must(batcher.Flush())
	return confirms.AllStored()
}

// WantHeld checks the bodies of the messages that wait in a queue.
func (h *Host) WantHeld(q *queue.Queue, words string) []queue.StoredMessage {
	h.t.Helper()
	page, err := q.Browse(queue.Selection{}, queue.PageLimits{Messages: queue.MaxPageMessages})
	h.Must(err)
	var got []string
	for _, m := range page.Messages {
		got = append(got, string(m.Body))
	}
	if !slices.Equal(got, strings.Fields(words)) {
		h.t.Fatalf("%s holds %.20q, want %.100q", q, got, words)
	}
	return page.Messages
}

// Client is a consumer that remembers the IDs of what it was sent.
type Client struct {
	queue.Consumer
	t     testing.TB
	woken atomic.Bool
	ids   map[string]int64
}

func (c *Client) Wake() { c.woken.Store(true) }

// Consume starts a consumer with no credit.
func (h *Host) Consume(q *queue.Queue, options queue.ConsumeOptions) *Client {
	h.t.Helper()
	c := &Client{t: h.t, ids: make(map[string]int64)}
	options.Waker, options.FileBodyBytes = c, math.MaxInt
	var err error
	c.Consumer, err = q.Consume(&options)
	h.Must(err)
	return c
}

// Want gives credit, and checks what comes. A redelivery has a star after its body.
func (c *Client) Want(credit int, words string) {
	c.t.Helper()
	var got []string
	c.Allow(int64(credit))
	for more := true; more && len(got) < credit; {
		c.woken.Store(false)
		d := c.Next()
		more = d != nil || c.woken.Load()
		if d == nil {
			continue
		}
		word := string(d.Body)
		c.ids[word] = d.ID
		if d.Redelivered {
			word += "*"
		}
		got = append(got, word)
	}
	c.Pause()
	c.Written()
	c.Allow(0)
	if !slices.Equal(got, strings.Fields(words)) {
		c.t.Fatalf("got %q, want %q", got, words)
	}
}

// Answer settles the messages with these bodies.
func (c *Client) Answer(outcome queue.Outcome, words string) {
	for word := range strings.FieldsSeq(words) {
		c.Settle(ranges.Range{From: c.ids[word], To: c.ids[word] + 1}, outcome)
	}
	c.Allow(0)
	c.Save()
}
