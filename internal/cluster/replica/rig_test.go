package replica

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

const (
	dataDir    = "/data"
	testSecret = "the secret of the tests"
)

var (
	must            = vfstest.Must
	listen          = net.Listen
	newClock        = clock.System
	firstPosition   = queue.Position{Kind: queue.AtFirst}
	quiet           = slog.New(slog.DiscardHandler)
	testCredentials = sync.OnceValues(func() (*Credentials, error) { return NewCredentials(testSecret) })
)

func testConfig() config.Config {
	cfg := config.Default()
	cfg.DataDir, cfg.Storage.SegmentSize = dataDir, 4<<10
	return cfg
}

// rebooted holds the disks whose machines know that they have lost power.
var rebooted sync.Map

type laterBoot struct{ clock.Source }

func (laterBoot) BootID() string { return "a later boot" }

// box is a broker on a disk in memory.
type box struct {
	*broker.Broker
	t       testing.TB
	disk    *memfs.FS
	session *broker.Session
	// These are set if it takes followers.
	leader *Leader
	port   net.Listener
	made   int
}

func openBox(t testing.TB, disk *memfs.FS) *box {
	t.Helper()
	b := openPaused(t, disk, nil)
	b.Resume()
	return b
}

func openPaused(t testing.TB, disk *memfs.FS, replicator broker.Replicator) *box {
	t.Helper()
	errorLog := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	source := newClock()
	if _, is := rebooted.Load(disk); is {
		source = laterBoot{source}
	}
	b, err := broker.Open(broker.Options{Config: testConfig(), Logger: errorLog, FS: disk, Replicator: replicator, Paused: true, Clock: source})
	must(t, err)
	vhost, _ := b.VHost("/")
	return &box{Broker: b, t: t, disk: disk, session: vhost.NewSession()}
}

func lead(t testing.TB, disk *memfs.FS) *box {
	t.Helper()
	repairer := newRepairer(t, disk, Start{})
	b := leadPaused(t, disk, repairer)
	repairer.Resume(b.Broker)
	return b
}

func newRepairer(t testing.TB, disk *memfs.FS, start Start) *Repairer {
	t.Helper()
	must(t, vfs.EnsureDir(disk, dataDir))
	state, err := Inspect(disk, dataDir)
	must(t, err)
	return NewRepairer(RepairerOptions{FS: disk, Dir: dataDir, Logger: quiet, Wait: time.Minute}, state, start)
}

func leadPaused(t testing.TB, disk *memfs.FS, repairer *Repairer) *box {
	t.Helper()
	leader := NewLeader(LeaderOptions{Name: "leader", MinCopies: 1, Logger: quiet, Repairer: repairer})
	b := openPaused(t, disk, leader)
	was, err := IdentityOf(b.Broker)
	must(t, err)
	if was.Following {
		must(t, b.SkipAhead(false))
	}
	identity := was.AsLeader()
	must(t, identity.Store(b.Broker))
	leader.Start(b.Broker, identity)

	credentials, err := testCredentials()
	must(t, err)
	b.leader = leader
	b.port, err = listen("tcp", "127.0.0.1:0")
	must(t, err)
	port := NewPort(credentials, quiet, func(string) (*Leader, func(net.Conn)) { return leader, nil })
	go func() {
		for {
			socket, err := b.port.Accept()
			if err != nil {
				return
			}
			port.Take(socket)
		}
	}()
	return b
}

func (b *box) close() {
	if b.leader != nil {
		b.port.Close()
		b.leader.Close()
	}
	must(b.t, b.Close())
}

// follow keeps a disk equal to the box's, until stop is called.
func (b *box) follow(disk *memfs.FS) (stop func()) {
	_, stop = b.followWith(disk)
	return stop
}

func (b *box) followWith(disk *memfs.FS) (f *Follower, stop func()) {
	credentials, err := testCredentials()
	must(b.t, err)
	must(b.t, vfs.EnsureDir(disk, dataDir))
	f = NewFollower(FollowerOptions{Config: testConfig(), Name: "follower", Credentials: credentials, Logger: quiet, FS: disk})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f.Follow(ctx, b.port.Addr().String(), "") })
	return f, func() {
		cancel()
		running.Wait()
	}
}

func (b *box) hasFollowerInSync() bool {
	followers := b.leader.Status().Followers
	return len(followers) == 1 && followers[0].InSync
}

func (b *box) awaitInSync() {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !b.hasFollowerInSync(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("the follower is not in sync: %+v", b.leader.Status())
		}
	}
}

// awaitCaughtUp waits for a barrier that the follower has answered, which it
// has if it is in sync both before and after.
func (b *box) awaitCaughtUp() {
	b.t.Helper()
	for settled := false; !settled; {
		b.awaitInSync()
		must(b.t, b.leader.AwaitAll())
		settled = b.hasFollowerInSync()
	}
}

func (b *box) declare(name string, arguments amqp.Table) *broker.Queue {
	b.t.Helper()
	q, err := b.session.DeclareQueue(&schema.QueueSpec{Name: name, Durable: true, Arguments: arguments})
	must(b.t, err)
	return q
}

func streamArguments() amqp.Table { return amqp.Table(nil).With("x-queue-type", amqp.String("stream")) }

// publish returns once the message is confirmed.
func (b *box) publish(queue string, bodyBytes int, priority uint8) {
	b.t.Helper()
	b.made++
	properties := amqp.BasicProperties{DeliveryMode: 2, Priority: priority}
	_, err := b.session.Publish(broker.NewPublication("", queue, properties.Append(nil), fmt.Appendf(nil, "%*d", bodyBytes, b.made)))
	must(b.t, err)
}

// change makes one random change, and returns when a client would be told that it is safe.
func (b *box) change(rng *rand.Rand) {
	b.t.Helper()
	var q *broker.Queue
	switch n := rng.IntN(4); n {
	case 0:
		q = b.declare("limited", streamArguments().With("x-max-length", amqp.Int64(4)))
	case 1:
		q = b.declare("stream", streamArguments())
	default:
		q = b.declare(fmt.Sprint("queue-", n), amqp.Table(nil).With("x-max-priority", amqp.Int64(int64(n))))
	}
	var err error
	switch choice, name := rng.IntN(100), fmt.Sprint("name-", rng.IntN(3)); {
	case choice < 60:
		b.publish(q.Name(), []int{10, 10, 1500, 1500, 300_000}[rng.IntN(5)], uint8(rng.IntN(3)))
		// Retention may act on a follower a moment later, which is no loss.
		if q.Name() == "limited" && b.leader != nil {
			err = b.leader.AwaitAll()
		}
	case choice < 72 && q.IsStream():
		_, err = q.SetBookmark(name, []queue.Position{firstPosition, {Kind: queue.AtNext}}[rng.IntN(2)])
	case choice < 78 && q.IsStream():
		if bookmarks := q.Bookmarks(); len(bookmarks) > 0 {
			err = q.DeleteBookmark(bookmarks[0].Name)
		}
	case choice < 78:
		// Nobody is told when an acknowledgement is safe, so this asks.
		if _, err = q.Take(queue.PageLimits{Messages: 2}, queue.Acked); err == nil && b.leader != nil {
			err = b.leader.AwaitAll()
		}
	case choice < 82:
		_, err = q.Purge()
	case choice < 87:
		_, err = b.session.DeleteQueue(q.Name(), false, false)
	case choice < 92:
		_, err = b.PutUser(access.User{Name: name, Tags: []string{fmt.Sprint(rng.Int())}})
	default:
		_ = b.DeleteUser(name) // it may not exist
	}
	must(b.t, err)
}

// view describes all that the box holds.
func (b *box) view() string {
	b.t.Helper()
	var text strings.Builder
	for _, user := range b.Access().Users() {
		fmt.Fprintln(&text, "user", user.Name, user.Tags)
	}
	for _, q := range slices.SortedFunc(slices.Values(b.StoredQueues()), func(a, b *broker.Queue) int { return cmp.Compare(a.Name(), b.Name()) }) {
		fmt.Fprint(&text, q.Name(), ":")
		for position := firstPosition; ; {
			page, err := q.Browse(queue.Selection{Start: position}, queue.PageLimits{Messages: queue.MaxPageMessages})
			must(b.t, err)
			for _, m := range page.Messages {
				fmt.Fprintf(&text, " %d=%x", m.Offset, crc32.ChecksumIEEE(m.Body))
			}
			position = queue.Position{Kind: queue.AtOffset, Value: page.Next}
			if page.End {
				break
			}
		}
		for _, bookmark := range q.Bookmarks() {
			fmt.Fprintf(&text, " %s@%d", bookmark.Name, bookmark.Offset)
		}
		text.WriteString("\n")
	}
	return text.String()
}

// wantCopy checks that a disk, which it may change, opens sound and holds what the box does.
func (b *box) wantCopy(disk *memfs.FS) {
	b.t.Helper()
	other := openBox(b.t, disk)
	defer other.close()
	if got, want := other.view(), b.view(); got != want {
		b.t.Fatalf("the copy holds\n%sand the original\n%s", got, want)
	}
	if damage := other.Totals().Damage; damage > 0 {
		b.t.Fatalf("the copy has %d findings of damage", damage)
	}
}
