package faults

import (
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/storage/vfs"
)

func TestMain(m *testing.M) {
	// Thousands of short-lived brokers on a tiny heap would keep the collector running.
	debug.SetGCPercent(800)
	os.Exit(m.Run())
}

// runInBubble runs a subtest in which the broker's tickers and timers fire only while it sleeps.
func runInBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// rig drives one machine through a scenario, and ends the test at the first error.
type rig struct {
	t testing.TB
	*machine
	node   *node // nil while no broker runs
	lastID int
}

// newRig does not start a broker yet.
func newRig(t testing.TB, m *machine) *rig {
	r := &rig{t: t, machine: m}
	t.Cleanup(r.abandon)
	return r
}

// runningRig starts a broker and declares queues.
func runningRig(t testing.TB, m *machine, specs ...queueSpec) *rig {
	t.Helper()
	r := newRig(t, m)
	r.boot()
	for _, spec := range specs {
		r.must(r.node.declare(spec))
	}
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) boot() {
	r.t.Helper()
	var err error
	r.node, err = r.start()
	r.must(err)
}

func (r *rig) stop() {
	r.t.Helper()
	n := r.node
	r.node = nil
	r.must(n.stop())
}

func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	r.boot()
}

func (r *rig) abandon() {
	if r.node != nil {
		_ = r.node.stop()
		r.node = nil
	}
}

// crash leaves the machine with no broker running.
func (r *rig) crash(cause crash) {
	next := r.after(cause, seeded(1))
	r.abandon()
	r.machine = next
}

// ending is a way for a broker's run to end.
type ending struct {
	name string
	end  func(*rig)
}

var (
	cleanStop = ending{"clean stop", (*rig).stop}
	killed    = ending{string(kill), func(r *rig) { r.crash(kill) }}
	suddenCut = ending{string(powerCut), func(r *rig) { r.crash(powerCut) }}
	endings   = []ending{cleanStop, killed, suddenCut}
)

func (r *rig) pass(d time.Duration) {
	r.clock.Advance(d)
	r.node.tick()
}

func (r *rig) compose(queue string, count, bodyBytes int) []message {
	messages := make([]message, count)
	for i := range messages {
		r.lastID++
		messages[i] = message{queue: queue, id: r.lastID, bodyBytes: bodyBytes}
	}
	return messages
}

// offer publishes messages in one write, and returns the IDs of those confirmed.
func (r *rig) offer(messages []message) (ids []int) {
	r.t.Helper()
	confirmed, err := r.node.publish(messages)
	r.must(err)
	for i, m := range messages {
		if confirmed[i] {
			ids = append(ids, m.id)
		}
	}
	return ids
}

// publish is offer for messages that must be confirmed.
func (r *rig) publish(queue string, count, bodyBytes int) []int {
	r.t.Helper()
	ids := r.offer(r.compose(queue, count, bodyBytes))
	if len(ids) != count {
		r.t.Fatalf("%s: %d of %d messages were confirmed", queue, len(ids), count)
	}
	return ids
}

func (r *rig) read(s subscription) []delivery {
	r.t.Helper()
	got, err := r.node.readAll(s)
	r.must(err)
	return got
}

func (r *rig) wantDelivered(s subscription, ids []int) []delivery {
	r.t.Helper()
	got := r.read(s)
	if !slices.Equal(idsOf(got), ids) {
		r.t.Fatalf("%+v got messages %v, want %v", s, idsOf(got), ids)
	}
	return got
}

func (r *rig) wantHeld(queue string, ids []int) []delivery {
	r.t.Helper()
	got := r.wantDelivered(subscription{queue: queue}, ids)
	if count, _ := r.node.count(queue); count != len(ids) {
		r.t.Fatalf("%s counts %d messages and has %d", queue, count, len(ids))
	}
	return got
}

// acknowledge settles a tag's next count messages.
func (r *rig) acknowledge(queue, tag string, count int) {
	r.t.Helper()
	c, err := r.node.subscribe(subscription{queue: queue, tag: tag, start: "first"})
	r.must(err)
	defer c.drop()
	got, err := c.read(count)
	r.must(err)
	if len(got) != count {
		r.t.Fatalf("%s: tag %q got %d messages, want %d", queue, tag, len(got), count)
	}
	c.ack(got)
}

// resuming is a consumer that gets old messages only if its bookmark is there.
func resuming(queue, tag string) subscription {
	return subscription{queue: queue, tag: tag, start: "next"}
}

func (r *rig) files() files {
	r.t.Helper()
	all, err := readFiles(r.disk, dataDir)
	r.must(err)
	return all
}

// segments lists the segment files, which for one queue is oldest first.
func (r *rig) segments() []string {
	return slices.DeleteFunc(r.files().paths(), func(name string) bool { return !strings.HasSuffix(name, ".seg") })
}

func (r *rig) writeFile(name string, contents []byte) {
	r.t.Helper()
	r.must(vfs.EnsureDir(r.disk, path.Dir(name)))
	r.must(vfs.WriteAtomic(r.disk, name, contents))
}

func (r *rig) wantSound() {
	r.t.Helper()
	found, err := r.check()
	r.must(err)
	if len(found.problems) > 0 {
		r.t.Fatalf("the check finds damage: %q", found.problems)
	}
}
