package link

import (
	"bytes"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/uplink"
	"runnel/internal/cluster/replica"
	"runnel/internal/config"
	"runnel/internal/storage/datadir"
	"runnel/test/support/clocktest"
	"runnel/test/support/memfs"
)

var outageSeeds = flag.Int("outage-seeds", 8, "how many histories of outages to try")

// machine is a broker with the stream "q" and no network, whose power can be cut.
type machine struct {
	t      *testing.T
	disk   *memfs.FS
	clock  *clocktest.Source
	config config.Config
	broker *broker.Broker
	// The rest is one client's.
	publisher *broker.Publisher
	confirms  *queue.Confirms
	q         *broker.Queue
}

func newMachine(t *testing.T, arguments amqp.Table, forwards ...config.Forward) *machine {
	m := &machine{t: t, disk: memfs.New(), clock: clocktest.New(), config: config.Default()}
	m.config.DataDir, m.config.Forward, m.config.Storage.SegmentSize = "/data", forwards, 16<<10
	m.boot(arguments.With("x-queue-type", amqp.String("stream")))
	t.Cleanup(func() { _ = m.broker.Close() })
	return m
}

func (m *machine) boot(declare amqp.Table) {
	var err error
	m.broker, err = broker.Open(broker.Options{Config: m.config, Logger: slog.New(slog.DiscardHandler), FS: m.disk, Clock: m.clock})
	must(m.t, err)
	vhost, _ := m.broker.VHost("/")
	session := vhost.NewSession()
	if declare != nil {
		_, err = session.DeclareQueue(&schema.QueueSpec{Name: "q", Durable: true, Arguments: declare})
		must(m.t, err)
	}
	m.q, err = session.Queue("q")
	must(m.t, err)
	m.publisher, m.confirms = session.NewPublisher(true), queue.NewConfirms(nil)
}

// restartOn goes on with another disk.
func (m *machine) restartOn(disk *memfs.FS) {
	_ = m.broker.Close() // its disk no longer counts
	m.disk = disk
	m.clock.Reboot(time.Minute)
	m.boot(nil)
}

func (m *machine) add(properties amqp.Properties, body []byte) {
	pub := broker.NewPublication("", "q", properties, body)
	must(m.t, m.publisher.Prepare(pub))
	m.publisher.Add(pub, m.confirms)
}

func (m *machine) sync() {
	must(m.t, m.publisher.Flush())
	if !m.confirms.AllStored() {
		m.t.Fatal("a message was nacked")
	}
}

// outages is a site with live_first and its centre. The test moves each message between them.
type outages struct {
	t            *testing.T
	random       *rand.Rand
	site, centre *machine
	entry        config.Forward
	source       *uplink.Source

	published int
	// travelling has not reached the centre, written is not synced there, and answered awaits its confirm.
	travelling, written, answered []uplink.Outgoing
	producers                     map[string]bool
	opens                         int
	// firstAgain is the oldest that was in flight at the last cut. A link finds a bad message by its going first again.
	firstAgain int64
}

func newOutages(t *testing.T, seed uint64, siteArguments amqp.Table) *outages {
	o := &outages{t: t, random: rand.New(rand.NewPCG(seed, 7)), entry: liveFirstTo("unused"), producers: map[string]bool{}}
	o.site, o.centre = newMachine(t, siteArguments, o.entry), newMachine(t, nil)
	o.open()
	t.Cleanup(func() { o.source.Close() })
	return o
}

func (o *outages) open() {
	var err error
	o.source, err = o.site.broker.OpenSource(o.entry, newSignal())
	must(o.t, err)
	o.opens, o.firstAgain = o.opens+1, 0
}

// publish numbers the bodies. Every third has no label.
func (o *outages) publish(count int) {
	labelled := (&amqp.BasicProperties{Headers: amqp.Table(nil).With("x-stream-filter-value", amqp.String("a"))}).Append(nil)
	for range count {
		o.published++
		o.site.add(map[bool][]byte{true: labelled}[o.published%3 > 0], fmt.Appendf(nil, "%-40d", o.published))
	}
	o.site.sync()
}

func (o *outages) read(count int) int {
	messages, err := o.source.Read(count, 1<<20)
	must(o.t, err)
	if len(messages) > 0 && o.firstAgain > 0 {
		if messages[0].ID != o.firstAgain {
			o.t.Fatalf("offset %d came first, and not %d", messages[0].ID, o.firstAgain)
		}
		o.firstAgain = 0
	}
	o.travelling = append(o.travelling, messages...)
	return len(messages)
}

func (o *outages) arrive(count int) {
	count = min(count, len(o.travelling))
	for _, m := range o.travelling[:count] {
		must(o.t, (&rewriter{entry: &o.entry}).rewrite(&m))
		o.centre.add(m.Properties, m.Body)
		o.producers[m.Producer] = true
	}
	must(o.t, o.centre.publisher.Flush())
	o.travelling, o.written = o.travelling[count:], append(o.written, o.travelling[:count]...)
}

func (o *outages) confirm(count int) {
	o.centre.sync()
	o.answered, o.written = append(o.answered, o.written...), nil
	count = min(count, len(o.answered))
	for _, m := range o.answered[:count] {
		o.source.Confirm(m.ID)
	}
	o.answered = o.answered[count:]
	o.source.Save()
}

func (o *outages) cut() {
	if inFlight := slices.Concat(o.answered, o.written, o.travelling); len(inFlight) > 0 {
		o.firstAgain = inFlight[0].ID
	}
	o.source.Rewind()
	o.travelling, o.written, o.answered = nil, nil, nil
}

func (o *outages) restartSite(disk *memfs.FS) {
	o.cut()
	o.source.Close()
	o.site.restartOn(disk)
	o.open()
}

// cutPowerInRead takes the disk as it is in the middle of a read, which may be storing a stretch.
func (o *outages) cutPowerInRead() {
	disk, cutAt, luck := o.site.disk, o.random.Int32N(6)+1, rand.New(rand.NewPCG(o.random.Uint64(), 0))
	var after *memfs.FS
	var operations atomic.Int32
	disk.SetHook(func(op memfs.Op) error {
		// The two copies are written side by side, and the read waits for both.
		if strings.Contains(op.Path, "definitions") && operations.Add(1) == cutAt {
			after = disk.PowerCut(luck)
		}
		return nil
	})
	o.read(10)
	disk.SetHook(nil)
	if after == nil {
		after = disk.PowerCut(luck)
	}
	o.restartSite(after)
}

func (o *outages) step() {
	switch n := o.random.IntN(200); {
	case n < 30:
		o.publish(1 + o.random.IntN(5))
	case n < 75:
		o.read(1 + o.random.IntN(30))
	case n < 115:
		o.arrive(1 + o.random.IntN(30))
	case n < 150:
		o.confirm(1 + o.random.IntN(30))
	case n < 158: // a burst, or a slow link
		o.publish(o.random.IntN(150))
		o.site.clock.Advance(3 * time.Second)
	case n < 172:
		o.cut()
		o.publish(o.random.IntN(200))
	case n < 182:
		must(o.t, o.site.q.Parts.BookmarkFile.Sync())
		o.site.q.Parts.Retainer.Expire()
	case n < 186:
		o.cut()
		o.centre.restartOn(o.centre.disk.PowerCut(o.random))
	case n < 190:
		o.restartSite(o.site.disk.PowerCut(o.random))
	case n < 193:
		o.cut()
		o.publish(100)
		o.cutPowerInRead()
	case n < 195: // no room to note a stretch
		o.cut()
		o.publish(100)
		o.site.disk.SetHook(func(op memfs.Op) error {
			return map[bool]error{true: syscall.ENOSPC}[op.Kind == memfs.OpWrite && strings.Contains(op.Path, "definitions")]
		})
		o.read(30)
		o.site.disk.SetHook(nil)
	default: // a reload
		o.cut()
		o.source.Close()
		o.entry.LiveFirst = o.random.IntN(4) > 0
		o.open()
	}
}

func (o *outages) drain() {
	for round := 0; o.source.Lag().Messages > 0; round++ {
		if round > 5000 {
			o.t.Fatalf("it is stuck at %+v", o.source.Lag())
		}
		o.read(500)
		o.arrive(len(o.travelling))
		o.confirm(1 << 20)
	}
}

// arrivals returns the numbers of the centre's messages.
func (o *outages) arrivals() (numbers []int) {
	reader := o.centre.q.Parts.Logs[0].NewReader(1, nil)
	defer reader.Close()
	for entry, err := reader.Next(); err == nil; entry, err = reader.Next() {
		if entry != nil {
			number, _ := strconv.Atoi(string(bytes.TrimSpace(entry.Body)))
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// expectEachOnceInTwoParts returns how many messages were overtaken.
func (o *outages) expectEachOnceInTwoParts() (overtaken int) {
	o.t.Helper()
	counts, newest, newestOvertaken := make([]int, o.published+1), 0, 0
	for _, n := range o.arrivals() {
		counts[n]++
		switch {
		case n > newest:
			newest = n
		case n > newestOvertaken:
			newestOvertaken, overtaken = n, overtaken+1
		default:
			o.t.Fatalf("message %d came after %d and %d", n, newestOvertaken, newest)
		}
	}
	for n := 1; n <= o.published; n++ {
		if wanted := o.entry.Filter == nil || n%3 > 0; counts[n] != map[bool]int{true: 1}[wanted] {
			o.t.Fatalf("message %d of %d came %d times", n, o.published, counts[n])
		}
	}
	return overtaken
}

func TestLiveFirstSendsEachMessageOnceThroughOutagesAndPowerCuts(t *testing.T) {
	t.Parallel()
	overtaken := 0
	for seed := range uint64(*outageSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			// Retention takes all that it may.
			o := newOutages(t, seed, amqp.Table(nil).With("x-max-length", amqp.Int64(1)).With("x-stream-keep-last", amqp.Bool(seed%4 == 3)))
			if seed%3 == 2 {
				o.source.Close()
				o.entry.Filter = amqp.Table(nil).With("x-stream-filter", amqp.String("a"))
				o.open()
			}
			for range 300 {
				o.step()
			}
			o.drain()
			overtaken += o.expectEachOnceInTwoParts()
			if len(o.producers) > 3*o.opens {
				t.Errorf("%d producers for %d starts and reloads", len(o.producers), o.opens)
			}
		})
	}
	if overtaken < *outageSeeds*500 {
		t.Errorf("only %d messages were overtaken, which shows little", overtaken)
	}
}

// sendNewest reconnects after so many messages, and reports whether the newest was among the first to go.
func (o *outages) sendNewest(count int) (fresh bool) {
	o.cut()
	o.publish(count)
	o.read(40)
	for _, m := range o.travelling {
		fresh = fresh || string(bytes.TrimSpace(m.Body)) == strconv.Itoa(o.published)
	}
	o.arrive(40)
	o.confirm(40)
	return fresh
}

func TestAnyNumberOfOutagesTakesTwoProducersAndBoundedState(t *testing.T) {
	t.Parallel()
	o := newOutages(t, 0, nil)
	for outage := range 400 {
		if fresh := o.sendNewest(150); !fresh && outage < 60 {
			t.Fatalf("after outage %d, new messages waited", outage+1)
		}
	}
	all, _ := o.site.broker.BackupDefinitions()
	for _, change := range all {
		if len(change.Value) > 20<<10 {
			t.Errorf("%q takes %d bytes", change.Key, len(change.Value))
		}
	}
	o.drain()
	o.expectEachOnceInTwoParts()
	if len(o.producers) != 2 || !o.sendNewest(150) {
		t.Errorf("the producers are %v, or new messages still wait", o.producers)
	}
}

func TestABacklogOutlastsMoreStartsThanThereAreEpochs(t *testing.T) {
	t.Parallel()
	o := newOutages(t, 0, nil)
	o.sendNewest(5000)
	for start := range 45 {
		o.publish(100 * (start % 2))
		o.restartSite(o.site.disk.PowerCut(o.random))
		o.sendNewest(3)
		for lag := o.source.Lag(); lag.Messages > lag.Backlog; lag = o.source.Lag() {
			o.read(5)
			o.arrive(5)
			o.confirm(5)
		}
		// The next start finds two messages of the newest epoch that the centre has.
		must(t, o.site.q.Parts.BookmarkFile.Sync())
		o.publish(2)
		o.read(2)
		o.arrive(2)
		o.centre.sync()
	}
	if o.source.Lag().Backlog < 3000 {
		t.Fatalf("the backlog has gone too soon: %+v", o.source.Lag())
	}
	o.drain()
	o.expectEachOnceInTwoParts()
}

func TestLostBookmarksDoNotRepeatAFinishedBacklog(t *testing.T) {
	t.Parallel()
	o := newOutages(t, 0, nil)
	o.sendNewest(1)
	for range 2 { // two epochs that are set aside whole
		o.restartSite(o.site.disk.Clone())
		o.publish(100)
	}
	o.restartSite(o.site.disk.Clone())
	o.drain()
	o.sendNewest(100)
	disk := o.site.disk.Clone()
	must(t, disk.Remove(filepath.Join(o.site.q.Env.Dir(), datadir.BookmarksFile)))
	o.restartSite(disk)
	o.drain()
	o.expectEachOnceInTwoParts()
}

func TestARestoredBackupSendsWhatWasSetAsideAfterIt(t *testing.T) {
	t.Parallel()
	o := newOutages(t, 0, nil)
	o.sendNewest(10)
	o.publish(500)
	var archive bytes.Buffer
	must(t, replica.WriteBackup(t.Context(), o.site.broker, &archive))
	restored := memfs.New()
	must(t, restored.Mkdir("/data"))
	_, err := replica.ReadBackup(&archive, restored, "/data", func(int64, int64) {})
	must(t, err)
	if !o.sendNewest(20) {
		t.Fatal("nothing was set aside")
	}
	o.restartSite(restored)
	o.publish(1)
	o.drain()
	counts := map[int]int{}
	for _, n := range o.arrivals() {
		counts[n]++
	}
	for _, n := range append(span(1, 510), o.published) {
		if counts[n] != 1 {
			t.Fatalf("message %d came %d times", n, counts[n])
		}
	}
}

func TestABacklogFillsASlowLinkAndNotItsBuffers(t *testing.T) {
	t.Parallel()
	const tick = 100 * time.Millisecond
	for _, link := range []struct{ perTick, roundTripTicks int }{{5, 3}, {100, 6}, {40, 20}} {
		o := newOutages(t, 0, nil)
		o.publish(link.perTick * 400)
		var returning []int // how many confirms come at each of the next ticks
		sent, longest := 0, 0
		for now := range 300 {
			for o.read(500) > 0 {
			}
			count := min(link.perTick, len(o.travelling))
			if now >= 200 {
				sent, longest = sent+count, max(longest, len(o.travelling)/link.perTick)
			}
			o.answered, o.travelling = append(o.answered, o.travelling[:count]...), o.travelling[count:]
			o.site.clock.Advance(tick)
			if returning = append(returning, count); len(returning) >= link.roundTripTicks {
				o.confirm(returning[0])
				returning = returning[1:]
			}
		}
		if sent < 90*link.perTick || longest > 15 {
			t.Errorf("%+v: it used %d%% of the link, and a new message would have waited %v", link, sent/link.perTick, time.Duration(longest)*tick)
		}
	}
}
