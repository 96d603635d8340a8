package replica

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
	"runnel/test/support/vfstest"
)

// restart starts a leader as a node does, and returns once the follower is in sync with it.
func restart(t *testing.T, disk, follower *memfs.FS) (b *box, stopFollower func()) {
	t.Helper()
	repairer := newRepairer(t, disk, Start{Cold: true})
	b = leadPaused(t, disk, repairer)
	stopFollower = b.follow(follower)
	if !repairer.Await(context.Background()) {
		repairer.Resume(b.Broker)
	}
	return b.settle(follower, stopFollower)
}

// settle carries out repairs until the follower, which is calling, is in sync.
func (b *box) settle(follower *memfs.FS, stopFollower func()) (*box, func()) {
	b.t.Helper()
	repairer, deadline := b.leader.Repairer, time.Now().Add(time.Minute)
	for repairs := 0; !b.hasFollowerInSync(); {
		if repairs > 3 || time.Now().After(deadline) {
			b.t.Fatalf("the follower is not in sync after %d mends", repairs)
		}
		select {
		case <-repairer.Due():
		case <-time.After(time.Millisecond):
			continue
		}
		repairs++
		stopFollower()
		b.close()
		repairer.Apply(func() (*broker.Broker, error) { return openPaused(b.t, b.disk, nil).Broker, nil })
		for _, failed := range repairer.failures {
			b.t.Fatal(failed.err)
		}
		made := b.made
		b = leadPaused(b.t, b.disk, repairer)
		b.made, stopFollower = made, b.follow(follower)
		if !repairer.Await(context.Background()) {
			repairer.Resume(b.Broker)
		}
	}
	return b, stopFollower
}

// restartAlone starts a leader whose follower does not call.
func restartAlone(t *testing.T, disk *memfs.FS) *box {
	t.Helper()
	repairer := newRepairer(t, disk, Start{Cold: true})
	b := leadPaused(t, disk, repairer)
	repairer.Wait = time.Nanosecond
	repairer.Await(context.Background())
	repairer.Wait, b.made = time.Minute, 1000
	repairer.Resume(b.Broker)
	return b
}

func (b *box) welcome(follower *memfs.FS) (*box, func()) {
	b.t.Helper()
	return b.settle(follower, b.follow(follower))
}

// ruin is what two nodes in sync held when both stopped.
type ruin struct {
	t                *testing.T
	leader, follower *memfs.FS
	// earlier is the leader's disk before the last part of the work.
	earlier *memfs.FS
	// dirs are the folders of the queues, by name.
	dirs map[string]string
	view string
}

// newRuin fills a stream and a queue with 12 messages each, three to a segment.
func newRuin(t *testing.T, rng *rand.Rand, moreChanges int) *ruin {
	t.Helper()
	r := &ruin{t: t, follower: memfs.New(), dirs: make(map[string]string)}
	b := lead(t, memfs.New())
	stop := b.follow(r.follower)
	b.awaitInSync()
	events, jobs := b.declare("events", streamArguments()), b.declare("jobs", nil)
	b.declare("doomed", nil)
	for i := range 12 {
		if i == 7 {
			r.earlier = b.disk.Clone()
		}
		b.publish("events", 1200, 0)
		b.publish("jobs", 1200, 0)
	}
	_, err := events.SetBookmark("reader", queue.Position{Kind: queue.AtOffset, Value: 3})
	must(t, err)
	_, err = jobs.Take(queue.PageLimits{Messages: 2}, queue.Acked)
	must(t, err)
	_, err = b.session.DeleteQueue("doomed", false, false)
	must(t, err)
	b.declare("late", nil)
	b.publish("late", 10, 0)
	for range moreChanges {
		b.change(rng)
	}
	b.awaitCaughtUp()
	for _, q := range b.StoredQueues() {
		r.dirs[q.Name()] = fmt.Sprint(dataDir, "/queues/", q.ID())
	}
	r.view = b.view()
	stop()
	if r.leader = b.disk; rng.IntN(2) == 0 {
		r.leader = b.disk.Clone() // it is killed
	}
	b.close()
	return r
}

func (r *ruin) segments(disk *memfs.FS, queue string) (paths []string) {
	entries, err := disk.List(r.dirs[queue])
	must(r.t, err)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, ".seg") {
			paths = append(paths, filepath.Join(r.dirs[queue], entry.Name))
		}
	}
	return paths
}

// edit changes one segment of the stream and of the queue.
func (r *ruin) edit(disk *memfs.FS, segment int, change func([]byte) []byte) {
	for _, queue := range []string{"events", "jobs"} {
		vfstest.Edit(r.t, disk, r.segments(disk, queue)[segment], change)
	}
}

func (r *ruin) removeSegments(disk *memfs.FS, segment int) {
	for _, queue := range []string{"events", "jobs"} {
		r.remove(disk, r.segments(disk, queue)[segment])
	}
}

func (r *ruin) remove(disk *memfs.FS, paths ...string) {
	for _, path := range paths {
		must(r.t, errors.Join(vfs.RemoveTree(disk, path), disk.SyncDir(filepath.Dir(path))))
	}
}

func (r *ruin) rollBack(paths ...string) {
	for _, path := range paths {
		vfstest.Write(r.t, r.leader, path, vfstest.Read(r.t, r.earlier, path))
	}
}

var definitionFiles = []string{dataDir + "/definitions.a", dataDir + "/definitions.b"}

var losses = map[string]func(r *ruin){
	"the newest segment is cut":     func(r *ruin) { r.edit(r.leader, 3, vfstest.Cut(1500)) },
	"the newest segment is missing": func(r *ruin) { r.removeSegments(r.leader, 3) },
	"an older segment is missing":   func(r *ruin) { r.removeSegments(r.leader, 1) },
	"the queues' folders are missing": func(r *ruin) {
		r.remove(r.leader, r.dirs["events"], r.dirs["jobs"])
	},
	"the whole folder is rolled back":  func(r *ruin) { r.leader = r.earlier },
	"the definitions are rolled back":  func(r *ruin) { r.rollBack(definitionFiles...) },
	"the definitions are missing":      func(r *ruin) { r.remove(r.leader, definitionFiles...) },
	"the folder is empty":              func(r *ruin) { r.leader = memfs.New() },
	"the bookmarks are missing":        func(r *ruin) { r.remove(r.leader, r.dirs["events"]+"/bookmarks") },
	"the acknowledgements are missing": func(r *ruin) { r.remove(r.leader, r.dirs["jobs"]+"/acks") },
	"the leader's identity is lost": func(r *ruin) {
		store, _, err := definitions.Open(r.leader, dataDir)
		must(r.t, err)
		must(r.t, store.Delete(identityKey))
	},
	"a queue cannot be opened": func(r *ruin) {
		r.remove(r.leader, r.dirs["jobs"]+"/acks")
		vfstest.Write(r.t, r.leader, r.dirs["jobs"]+"/acks", []byte("no folder"))
	},
	"each node lacks another segment": func(r *ruin) {
		r.removeSegments(r.leader, 2)
		r.removeSegments(r.follower, 1)
	},
	"each node lacks another part of one segment": func(r *ruin) {
		r.edit(r.leader, 3, vfstest.Flip(3000))
		r.edit(r.follower, 3, vfstest.Flip(500))
	},
	"the follower lacks a segment, and the leader has yet to read a bad later one": func(r *ruin) {
		r.edit(r.leader, 2, vfstest.Flip(2000))
		r.removeSegments(r.follower, 1)
	},
}

func (r *ruin) wantWhole(disk, follower *memfs.FS) {
	r.t.Helper()
	b, stop := restart(r.t, disk, follower)
	defer b.close()
	defer stop()
	if got := b.view(); got != r.view {
		r.t.Fatalf("the leader holds\n%sand held\n%s", got, r.view)
	}
	b.awaitCaughtUp()
	b.wantCopy(follower.Clone())
}

func TestLeaderRepairsItselfFromItsFollower(t *testing.T) {
	t.Parallel()
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range *seeds {
				r := newRuin(t, vfstest.Rand(seed), 30)
				lose(r)
				r.wantWhole(r.leader, r.follower)
			}
		})
	}
}

func TestPowerCutWhileRepairingLosesNothing(t *testing.T) {
	t.Parallel()
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rng := vfstest.Rand(*seeds)
			r := newRuin(t, rng, 0)
			lose(r)
			// A follower changes nothing until the leader is whole.
			follower := r.follower.Clone()
			cuts, _ := vfstest.Crashes(r.leader, rng, func() { r.wantWhole(r.leader, r.follower) })
			for _, i := range rng.Perm(len(cuts))[:min(len(cuts), 2**seeds)] {
				rebooted.Store(cuts[i], true)
				r.wantWhole(cuts[i], follower.Clone())
			}
		})
	}
}

// bodies returns the numbers of the messages that a queue holds.
func (b *box) bodies(name string) (numbers []string) {
	b.t.Helper()
	page, err := b.queue(name).Browse(queue.Selection{}, queue.PageLimits{Messages: queue.MaxPageMessages})
	must(b.t, err)
	for _, m := range page.Messages {
		numbers = append(numbers, strings.TrimSpace(string(m.Body)))
	}
	return numbers
}

func (b *box) queue(name string) *broker.Queue {
	b.t.Helper()
	queues := b.StoredQueues()
	i := slices.IndexFunc(queues, func(q *broker.Queue) bool { return q.Name() == name })
	if i < 0 {
		b.t.Fatalf("there is no %s in\n%s", name, b.view())
	}
	return queues[i]
}

func (b *box) wantBodies(queue, want string) {
	b.t.Helper()
	if got := strings.Join(b.bodies(queue), " "); got != want {
		b.t.Fatalf("%s holds %q, want %q", queue, got, want)
	}
}

func (b *box) take(name string) (numbers []string) {
	b.t.Helper()
	taken, err := b.queue(name).Take(queue.PageLimits{Messages: queue.MaxPageMessages}, queue.Acked)
	must(b.t, err)
	for _, m := range taken {
		numbers = append(numbers, strings.TrimSpace(string(m.Body)))
	}
	return numbers
}

const allEvents, allJobs = "1 3 5 7 9 11 13 15 17 19 21 23", "6 8 10 12 14 16 18 20 22 24"

var lossesOfMessages = []string{"the newest segment is cut", "an older segment is missing", "the queues' folders are missing"}

func TestFollowerThatReturnsLaterBringsBackWhatWasLost(t *testing.T) {
	t.Parallel()
	for _, name := range lossesOfMessages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range *seeds {
				r := newRuin(t, vfstest.Rand(seed), 0)
				losses[name](r)
				b := restartAlone(t, r.leader)
				b.publish("events", 10, 0)
				b.publish("jobs", 1200, 0)
				_, err := b.queue("events").SetBookmark("reader", queue.Position{Kind: queue.AtNext})
				must(t, err)
				// The queue runs empty, frees its segments and compacts its acknowledgements.
				taken := b.take("jobs")
				for range 300 {
					b.publish("jobs", 10, 0)
					b.take("jobs")
				}
				before := b.queue("jobs").Info().Segments
				testenv.Eventually(t, "a tick frees segments", func() bool { return b.queue("jobs").Info().Segments < before })
				b.close()
				b, stop := restartAlone(t, r.leader).welcome(r.follower)
				b.wantBodies("events", allEvents+" 1001")
				got, want := slices.Concat(taken, b.bodies("jobs")), strings.Fields(allJobs+" 1002")
				if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
					t.Fatalf("the jobs were %v", got)
				}
				lastSeen := map[string]int64{lossesOfMessages[0]: 11, lossesOfMessages[1]: 4, lossesOfMessages[2]: 3}[name]
				if bookmarks := b.queue("events").Bookmarks(); bookmarks[0].Offset != lastSeen {
					t.Fatalf("the bookmark is %+v, and the first unread message %d", bookmarks[0], lastSeen)
				}
				stop()
				b.close()
			}
		})
	}
}

func TestWhatWasDroppedOnPurposeStaysAway(t *testing.T) {
	t.Parallel()
	for _, name := range append(lossesOfMessages, "nothing is lost") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRuin(t, vfstest.Rand(1), 0)
			if lose := losses[name]; lose != nil {
				lose(r)
			}
			b := restartAlone(t, r.leader)
			_, eventsErr := b.queue("events").Purge()
			_, jobsErr := b.queue("jobs").Purge()
			_, lateErr := b.session.DeleteQueue("late", false, false)
			must(t, errors.Join(eventsErr, jobsErr, lateErr))
			b.close()
			b, stop := restartAlone(t, r.leader).welcome(r.follower)
			defer b.close()
			defer stop()
			if got := b.view(); strings.Contains(got, "=") || strings.Contains(got, "late") {
				t.Fatalf("the leader holds\n%s", got)
			}
		})
	}
}

func TestLostQueueThatWasDeclaredAgainComesBackBesideIt(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"the definitions are rolled back", "the folder is empty"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRuin(t, vfstest.Rand(1), 0)
			losses[name](r)
			b := restartAlone(t, r.leader)
			b.declare("late", nil)
			b.publish("late", 10, 0)
			b, stop := b.welcome(r.follower)
			defer b.close()
			defer stop()
			b.wantBodies("events", allEvents)
			b.wantBodies("jobs", allJobs)
			b.wantBodies("late", "1001")
			b.wantBodies("late.recovered-"+filepath.Base(r.dirs["late"]), "25")
		})
	}
}

func TestLeaderKeepsWhatOnlyItHasWhenItIsRepaired(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"the definitions are missing", "a queue cannot be opened"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRuin(t, vfstest.Rand(1), 0)
			b := lead(t, r.leader)
			b.made = 1000
			b.publish("jobs", 10, 0)
			b.close()
			losses[name](r)
			b, stop := restart(t, r.leader, r.follower)
			defer b.close()
			defer stop()
			b.wantBodies("jobs", allJobs+" 1001")
		})
	}
}

func TestDamageThatAReaderFindsIsRepaired(t *testing.T) {
	t.Parallel()
	r := newRuin(t, vfstest.Rand(1), 0)
	b, stop := restart(t, r.leader, r.follower)
	r.edit(r.leader, 1, vfstest.Flip(2000))
	taken := b.take("jobs")
	b.bodies("events")
	<-b.leader.Repairer.Due()
	b, stop = b.settle(r.follower, stop)
	defer b.close()
	defer stop()
	b.wantBodies("events", allEvents)
	if b.wantBodies("jobs", "10"); len(taken) != 9 {
		t.Fatalf("%v were taken", taken)
	}
}

func TestResentMessagesAreNotRestoredToo(t *testing.T) {
	t.Parallel()
	publish := func(b *box, sequences ...int64) {
		for _, sequence := range sequences {
			properties := amqp.BasicProperties{Headers: amqp.Table(nil).With("x-producer-id", amqp.String("meter")).With("x-producer-seq", amqp.Int64(sequence))}
			_, err := b.session.Publish(broker.NewPublication("", "events", properties.Append(nil), fmt.Append(nil, sequence)))
			must(t, err)
		}
	}
	b, follower := lead(t, memfs.New()), memfs.New()
	stop := b.follow(follower)
	b.awaitInSync()
	b.declare("events", streamArguments())
	publish(b, 1)
	earlier := b.disk.Clone()
	publish(b, 2, 3, 4)
	stop()
	b.close()
	b = restartAlone(t, earlier)
	publish(b, 3, 4, 5)
	b, stop = b.welcome(follower)
	defer b.close()
	defer stop()
	b.wantBodies("events", "1 2 3 4 5")
}

func TestFollowerThatLacksAQueueIsNotInSync(t *testing.T) {
	t.Parallel()
	r := newRuin(t, vfstest.Rand(1), 0)
	losses["a queue cannot be opened"](r)
	b, empty := restartAlone(t, r.leader), memfs.New()
	defer b.close()
	defer b.follow(empty)()
	for _, err := vfs.FileSize(empty, r.segments(r.leader, "late")[0]); err != nil; _, err = vfs.FileSize(empty, r.segments(r.leader, "late")[0]) {
		time.Sleep(time.Millisecond)
	}
	// Each of these is a round that the follower answers.
	for range 50 {
		b.publish("events", 10, 0)
		if status := b.leader.Status(); b.hasFollowerInSync() || !strings.Contains(status.LastError, "jobs") {
			t.Fatalf("got %+v", status)
		}
	}
	_, err := b.session.DeleteQueue("jobs", false, false)
	must(t, err)
	b.awaitInSync()
}

func TestFollowerKeepsWhatTheLeaderCannotTakeBack(t *testing.T) {
	t.Parallel()
	r := newRuin(t, vfstest.Rand(1), 0)
	// With its list of followers gone too, the leader uses the same offsets again.
	r.remove(r.leader, r.dirs["events"], dataDir+"/"+followersFile)
	b := restartAlone(t, r.leader)
	defer b.close()
	b.publish("events", 10, 0)
	f, stop := b.followWith(r.follower)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		status, _, _ := f.Status()
		if strings.Contains(status.LastError, "different messages at the same offsets") {
			break
		}
		if status.InSync || time.Now().After(deadline) {
			t.Fatalf("got %+v", status)
		}
	}
	stop()
	alone := openBox(t, r.follower)
	defer alone.close()
	alone.wantBodies("events", allEvents)
}
