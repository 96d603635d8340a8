package faults

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

func (r *rig) queue(name string) *broker.Queue {
	r.t.Helper()
	q, err := r.node.session.Queue(name)
	r.must(err)
	return q
}

func (r *rig) wantRefusal(err error, kind errs.Kind, text string) {
	r.t.Helper()
	if fault, ok := errors.AsType[*errs.Error](err); !ok || fault.Kind != kind || !strings.Contains(fault.Text, text) {
		r.t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

func (r *rig) trySetBookmark(stream, name string, offset amqp.Value) error {
	position, err := queue.ParsePosition("the offset", offset)
	if err == nil {
		_, err = r.queue(stream).SetBookmark(name, position)
	}
	return err
}

func (r *rig) setBookmark(stream, name string, offset amqp.Value) {
	r.t.Helper()
	r.must(r.trySetBookmark(stream, name, offset))
}

func TestSnapshotsCountWhatHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s", maxLength: 100}, durableQueue)
		began := r.clock.Wall()
		r.publish("s", 4, 100)
		r.pass(time.Minute)
		r.publish("s", 1, 100)
		r.acknowledge("s", "reader", 3)
		r.publish(durableQueue.name, 6, 50)
		r.settle(durableQueue.name, 2, acked)
		r.settle(durableQueue.name, 1, rejected)
		r.take(durableQueue.name, 1).drop()
		r.take(durableQueue.name, 1)
		r.publish("nowhere", 1, 10)

		queues := r.node.broker.Queues()
		classic, stream := queues[0], queues[1]
		if want := (queue.Traffic{Published: 6, PublishedBytes: 300, Delivered: 5, DeliveredBytes: 250, Redelivered: 1, Acked: 2, Rejected: 1}); classic.Traffic != want ||
			classic.Messages != 2 || classic.Unacked != 1 || classic.DiskBytes < 300 {
			t.Errorf("the queue is %+v", classic)
		}
		if want := (queue.Traffic{Published: 5, PublishedBytes: 500, Delivered: 3, DeliveredBytes: 300, Acked: 3}); stream.Traffic != want ||
			stream.Messages != 5 || stream.FirstOffset != 1 || stream.NextOffset != 6 || stream.Retention.MaxLength != 100 ||
			!stream.OldestTime.Equal(began) || !stream.NewestTime.Equal(began.Add(time.Minute)) {
			t.Errorf("the stream is %+v", stream)
		}

		r.must(r.node.delete("s"))
		totals := r.node.broker.Totals()
		if totals.Published != 12 || totals.Unroutable != 1 || totals.Delivered != 8 || totals.Acked != 5 || totals.Queues != 1 || totals.Streams != 0 || totals.Syncs.Count < 3 {
			t.Errorf("the totals are %+v", totals)
		}
	})
}

func TestDamageAndFailuresAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s", segmentBytes: 2 << 10})
		r.publish("s", 10, 500)
		r.stop()
		r.must(r.disk.Remove(r.segments()[0]))
		r.boot()
		r.publish("s", 1, 500)
		r.failOnce(memfs.OpWrite)
		r.offer(r.compose("s", 1, 10))
		if totals, info := r.node.broker.Totals(), r.queue("s").Info(); totals.Damage != 1 || info.Damage != 1 || totals.DiskFailures != 1 {
			t.Errorf("the totals are %+v, and the stream is %+v", totals, info)
		}
	})
}

func TestLagLeavesOutGapsAndCoversAbsentReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s", retainFor: "awaited"})
		r.publish("s", 5, 100)
		r.acknowledge("s", "gone", 2)
		r.node.tick()
		r.crash(powerCut)
		r.boot()
		r.publish("s", 3, 100)
		want := []queue.BookmarkInfo{
			{VHost: "/", Stream: "s", Name: "awaited", Offset: 1, Lag: 8, State: queue.StateAbsent, Retains: true, Awaited: true},
			{VHost: "/", Stream: "s", Name: "gone", Offset: 3, Lag: 6, State: queue.StateAbsent},
		}
		if got := r.node.broker.Bookmarks(); !slices.Equal(got, want) || r.queue("s").Info().NextOffset < 100 {
			t.Errorf("got %+v, want %+v after a gap", got, want)
		}
	})
}

func TestAnOperatorSetsAndDeletesBookmarksDurably(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"}, durableQueue)
		ids := r.publish("s", 6, 100)
		r.acknowledge("s", "back", 5)
		r.acknowledge("s", "deleted", 1)
		r.setBookmark("s", "back", amqp.Int64(2))
		r.setBookmark("s", "new", amqp.Int64(-1))
		r.must(r.queue("s").DeleteBookmark("deleted"))
		r.afterSomeCuts(func(after *rig) {
			after.wantDelivered(resuming("s", "back"), ids[1:])
			after.wantDelivered(resuming("s", "new"), ids[5:])
			after.wantDelivered(resuming("s", "deleted"), nil)
		})

		live, err := r.node.subscribe(resuming("s", "back"))
		r.must(err)
		defer live.drop()
		set := r.trySetBookmark
		r.wantRefusal(set("s", "back", amqp.Int64(1)), errs.Locked, "in use")
		r.wantRefusal(r.queue("s").DeleteBookmark("back"), errs.Locked, "in use")
		r.wantRefusal(r.queue("s").DeleteBookmark("unknown"), errs.NotFound, "unknown")
		r.wantRefusal(set("s", "", amqp.Int64(1)), errs.Invalid, "1 to 255")
		r.wantRefusal(set("s", "x", amqp.String("soon")), errs.Invalid, "soon")
		r.wantRefusal(set("s", "x", amqp.Void()), errs.Invalid, "no offset")
		r.wantRefusal(set(durableQueue.name, "x", amqp.Int64(1)), errs.Invalid, "not a stream")
	})
}

func TestRetentionChangesInPlaceAndClientsStillDeclare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spec := queueSpec{name: "s", segmentBytes: 1 << 10, maxLength: 100, maxAge: time.Minute}
		r := runningRig(t, newMachine(config.SyncAlways), spec)
		change := func(name string, value amqp.Value) error {
			return r.queue("s").ChangeRetention(amqp.Table(nil).With(name, value))
		}
		ids := r.publish("s", 10, 600)
		r.must(change("x-max-age", amqp.Void()))
		r.must(change("x-max-length", amqp.Int64(8)))
		r.wantHeld("s", ids[2:])
		r.must(change("x-stream-retain-for", amqp.String("reader")))
		r.must(change("x-max-length", amqp.Int64(2)))

		r.wantRefusal(change("x-max-length", amqp.Int64(-1)), errs.Invalid, "x-max-length is -1")
		r.wantRefusal(change("x-queue-type", amqp.String("classic")), errs.Invalid, "cannot be changed")
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite {
				return syscall.EIO
			}
			return nil
		})
		r.wantRefusal(change("x-stream-retain-for", amqp.Void()), errs.Internal, "could not change")
		r.disk.SetHook(nil)
		r.wantHeld("s", ids[2:])

		r.crash(powerCut)
		r.boot()
		r.pass(time.Hour)
		r.wantHeld("s", ids[2:])
		r.must(r.node.declare(spec))
		r.must(r.node.declare(queueSpec{name: "s", segmentBytes: 1 << 10, maxLength: 2, retainFor: "reader"}))
		spec.maxBytes = 1 << 20
		r.wantRefusal(r.node.declare(spec), errs.Invalid, "x-max-length-bytes")
		if length, _ := r.queue("s").Info().Arguments.Lookup("x-max-length"); !length.Equal(amqp.Int64(2)) {
			t.Errorf("x-max-length is shown as %v", length)
		}
		r.setBookmark("s", "reader", amqp.String("next"))
		r.wantHeld("s", ids[8:])
	})
}

func (r *rig) browse(name string, arguments amqp.Table, limits queue.PageLimits) (ids []int, page *queue.Page) {
	r.t.Helper()
	from, err := r.queue(name).ParseSelection(arguments)
	r.must(err)
	page, err = r.queue(name).Browse(from, limits)
	r.must(err)
	return r.idsOfStored(page.Messages), page
}

func (r *rig) idsOfStored(messages []queue.StoredMessage) (ids []int) {
	for _, stored := range messages {
		m, intact := recognize(stored.Body)
		if !intact {
			r.t.Fatalf("offset %d is not as it was sent", stored.Offset)
		}
		ids = append(ids, m.id)
	}
	return ids
}

func startingAt(position amqp.Value) amqp.Table {
	return amqp.Table(nil).With("x-stream-offset", position)
}

func TestBrowsingPagesThroughAQueueAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, spec := range []queueSpec{{name: "s"}, durableQueue} {
			r := runningRig(t, newMachine(config.SyncAlways), spec)
			ids := slices.Concat(r.publish(spec.name, 8, 100), r.publish(spec.name, 1, maxBodyBytes), r.publish(spec.name, 3, 100))
			var got []int
			for page := (&queue.Page{}); !page.End; {
				var some []int
				if some, page = r.browse(spec.name, startingAt(amqp.Int64(page.Next)), queue.PageLimits{Messages: 5}); len(some) > 5 {
					t.Fatalf("a page has %v", some)
				}
				got = append(got, some...)
			}
			red, _ := r.browse(spec.name, amqp.Table(nil).With("x-stream-filter", amqp.String("red")), queue.PageLimits{Messages: 100})
			if !slices.Equal(got, ids) || !slices.Equal(red, []int{1, 4, 7, 10}) {
				t.Errorf("%s: the pages have %v, and %v are red", spec.name, got, red)
			}
			cut, err := r.queue(spec.name).Browse(queue.Selection{Start: queue.Position{Kind: queue.AtOffset, Value: 9}}, queue.PageLimits{Messages: 1, BodyBytes: 10})
			r.must(err)
			if m := cut.Messages[0]; len(m.Body) != 10 || m.BodyBytes != maxBodyBytes || m.RoutingKey != spec.name {
				t.Errorf("%s: the cut message is %+v", spec.name, m)
			}
			if info := r.queue(spec.name).Info(); info.Messages != int64(len(ids)) || info.Delivered != 0 {
				t.Errorf("browsing leaves %+v", info)
			}
			_, err = r.queue(spec.name).Browse(queue.Selection{}, queue.PageLimits{Messages: queue.MaxPageMessages + 1})
			r.wantRefusal(err, errs.Invalid, "from 1 to 1000")
		}
	})
}

func TestBrowsingFindsATimeAndBoundsItsSearch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
		r.publish("s", 210_000, minBodyBytes)
		r.pass(time.Minute)
		recent := r.publish("s", 2, 100)
		if got, _ := r.browse("s", startingAt(amqp.String("30s")), queue.PageLimits{Messages: 10}); !slices.Equal(got, recent) {
			t.Errorf("the last 30 s have %v", got)
		}
		nothing := amqp.Table(nil).With("x-stream-filter", amqp.TableValue(amqp.Table(nil).With("colour", amqp.String("none"))))
		if got, page := r.browse("s", nothing, queue.PageLimits{Messages: 10}); len(got) > 0 || page.End || page.Next < 100_000 {
			t.Errorf("a search for nothing gives %+v", page)
		}
	})
}

func TestPublishAndGetWithoutAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.config.Limits.MaxMessageSize, m.config.Storage.Budget = 64<<10, smallDiskBytes
		r := runningRig(t, m, durableQueue, queueSpec{name: "s"})
		publish := func(m message) (bool, error) {
			return r.node.session.Publish(m.publication())
		}
		for _, m := range append(r.compose(durableQueue.name, 4, 100), r.compose("nowhere", 1, 100)...) {
			if routed, err := publish(m); err != nil || routed != (m.queue == durableQueue.name) {
				t.Fatalf("message %d: routed is %v, and the error %v", m.id, routed, err)
			}
		}
		r.crash(powerCut)
		r.boot()
		for _, step := range []struct {
			count   int
			outcome queue.Outcome
			want    []int
		}{{2, queue.Requeued, []int{1, 2}}, {1, queue.Acked, []int{1}}, {1, queue.Rejected, []int{2}}, {9, queue.Acked, []int{3, 4}}, {1, queue.Acked, nil}} {
			taken, err := r.queue(durableQueue.name).Take(queue.PageLimits{Messages: step.count}, step.outcome)
			if r.must(err); !slices.Equal(r.idsOfStored(taken), step.want) {
				t.Fatalf("got %v, want %v", r.idsOfStored(taken), step.want)
			}
		}
		_, err := r.queue("s").Take(queue.PageLimits{Messages: 1}, queue.Acked)
		r.wantRefusal(err, errs.Invalid, "stream")
		_, err = publish(r.compose("s", 1, maxBodyBytes)[0])
		r.wantRefusal(err, errs.Invalid, "limits.max_message_size")
		r.publishUntilBlocked("s")
		_, err = publish(r.compose("s", 1, 100)[0])
		r.wantRefusal(err, errs.Exhausted, "blocked")
	})
}

// alive asks as a watchdog does: now and then.
func (r *rig) alive() (err error) {
	for range 2 {
		time.Sleep(time.Minute)
		err = r.node.broker.Alive(30 * time.Second)
		synctest.Wait()
	}
	return err
}

func TestLivenessFailsWhileTheDiskHangs(t *testing.T) {
	publish := func(r *rig) { r.publish("s", 1, 100) }
	for _, c := range []struct {
		kind memfs.Kind
		work func(*rig)
		want string
	}{
		{memfs.OpSync, publish, "syncing messages"},
		{memfs.OpWrite, publish, "storing messages in queue 's'"},
		{memfs.OpSync, func(r *rig) { r.node.tick() }, "syncing bookmarks"},
		{memfs.OpSpace, func(r *rig) { r.node.tick() }, "applying retention"},
	} {
		runInBubble(t, c.want, func(t *testing.T) {
			r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
			publish(r)
			r.acknowledge("s", "reader", 1)
			release := make(chan struct{})
			r.disk.SetHook(func(op memfs.Op) error {
				if op.Kind == c.kind {
					<-release
				}
				return nil
			})
			go c.work(r)
			if err := r.alive(); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v", err)
			}
			close(release)
			r.must(r.alive())
		})
	}
}

// A goroutine that waits for a mutex keeps a bubble's time from passing, so this one uses real time.
func TestLivenessFailsWhileADeclareHangs(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways))
	hung, release, declared := make(chan struct{}, 8), make(chan struct{}), make(chan error)
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			select {
			case hung <- struct{}{}:
			default:
			}
			<-release
		}
		return nil
	})
	go func() { declared <- r.node.declare(queueSpec{name: "s"}) }()
	<-hung
	var err error
	for deadline := time.Now().Add(30 * time.Second); err == nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		err = r.node.broker.Alive(200 * time.Millisecond)
	}
	close(release)
	if r.must(<-declared); err == nil || !strings.Contains(err.Error(), "definitions") {
		t.Errorf("got %v", err)
	}
}

func TestLivenessPassesOnAFullDiskAndWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.config.Storage.CompressAfter = 0
		m.disk.SetCapacity(smallDiskBytes)
		r := runningRig(t, m, queueSpec{name: "s"})
		r.publishUntilBlocked("s")
		r.wantNoWritesFor(3, func() { r.must(r.alive()) })
	})
}
