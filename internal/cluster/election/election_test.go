package election

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/internal/cluster/etcd"
	"runnel/test/support/etcdtest"
)

func TestOnlyANodeInSyncSucceedsADeadLeader(t *testing.T) {
	r := newHastyRig(t, etcdtest.Options{})
	a, b, term, leader := r.pair()
	behind := r.node("behind", Folder{Empty: true})
	behind.follows(behind.await(), "a")
	a.crash(term)
	receive(t, "the leader to be gone", leader.Gone)
	hopeless := behind.await()
	behind.waits(hopeless, "may lack confirmed messages")

	next := b.wins(b.await())
	if next.Epoch != term.Epoch+1 || next.ClusterID != term.ClusterID || !slices.Equal(next.InSync, []string{"a"}) {
		t.Fatalf("epoch %d was followed by %d, with %q in sync", term.Epoch, next.Epoch, next.InSync)
	}
	behind.follows(hopeless, "b")
	a.follows(a.await(), "b")
	if a.Reason() != "" || behind.Reason() != "" {
		t.Fatalf("followers still give the reasons %q and %q", a.Reason(), behind.Reason())
	}
}

func TestOneOfManyWins(t *testing.T) {
	r := newRig(t)
	a := r.node("a", Folder{})
	term := a.wins(a.await())
	nodes := []*node{a}
	for _, name := range []string{"b", "c", "d"} {
		n := r.node(name, Folder{Empty: true})
		n.follows(n.await(), "a")
		nodes = append(nodes, n)
	}
	for range 10 {
		must(t, term.SetInSync(t.Context(), []string{"a", "b", "c", "d"}))
		term.Resign()
		if becomesValid(term) || r.stored().holder != nil {
			t.Fatal("a resigned term still holds")
		}
		var campaigns []campaign
		for _, n := range nodes {
			campaigns = append(campaigns, n.await())
		}
		epoch, winners := term.Epoch+1, 0
		for i, n := range nodes {
			if o := receive(t, "an outcome", campaigns[i].outcomes); o.term != nil {
				term = n.lead(o.term)
				winners++
			} else {
				n.folder = Folder{ClusterID: o.leader.ClusterID, Epoch: o.leader.Epoch}
			}
			if n.folder.Epoch != epoch {
				t.Fatalf("a node is at epoch %d, want %d", n.folder.Epoch, epoch)
			}
		}
		if winners != 1 {
			t.Fatalf("%d nodes won", winners)
		}
	}
}

func TestRestartedLeaderDoesNotWaitForItsOldLease(t *testing.T) {
	r := newRig(t)
	a, _, old, leader := r.pair()
	// The old term is left to renew its lease, so only a takeover can end it.
	a.open(a.options)
	if term := a.wins(a.await()); term.Epoch != old.Epoch+1 {
		t.Fatalf("epoch %d followed %d", term.Epoch, old.Epoch)
	}
	receive(t, "the follower to notice", leader.Gone)
	if err := old.SetInSync(t.Context(), nil); !errors.Is(err, errDeposed) || old.Valid() {
		t.Fatalf("the old term could store a set: %v", err)
	}
	old.Resign()
	if r.stored().holder == nil {
		t.Fatal("the old term took the new one with it")
	}
	r.expectInSync("a b")

	twin := r.node("twin", a.folder)
	options := twin.options
	options.NodeID = "a"
	twin.open(options)
	twin.waits(twin.await(), "same node ID")
}

func TestLeaderCutOffFromEtcdStopsBeforeAnotherStarts(t *testing.T) {
	r := newHastyRig(t, etcdtest.Options{})
	a, b, term, leader := r.pair()
	a.relays[0].Cut()
	dropped := make(chan error, 1)
	go func() { dropped <- term.SetInSync(t.Context(), nil) }()
	receive(t, "the leader to be gone", leader.Gone)
	if term.Valid() {
		t.Fatal("the term is valid though its key is gone")
	}
	b.wins(b.await())
	if err := receive(t, "SetInSync to fail", dropped); err == nil || becomesValid(term) || !strings.Contains(term.Err().Error(), "no answer") {
		t.Fatalf("SetInSync: %v; the term: %v", err, term.Err())
	}
	a.relays[0].Mend() // the write arrives late
	a.follows(a.await(), "b")
	r.expectInSync("a b")
}

func TestSuspensionCountsAgainstTheLease(t *testing.T) {
	r := newRig(t)
	a, _, term, _ := r.pair()
	a.relays[0].CutReplies()
	a.clock.slept.Add(int64(time.Hour))
	if term.Valid() {
		t.Fatal("the term is valid an hour after its last renewal")
	}
	receive(t, "the term to end", term.Done())
}

func TestPausedTermGoesOnOnceRenewed(t *testing.T) {
	r := newRig(t)
	a, _, term, _ := r.pair()
	a.clock.slept.Add(int64(-term.overdue()))
	if !becomesValid(term) || term.Err() != nil {
		t.Fatalf("the term ended: %v", term.Err())
	}
}

func TestRenewalCountsFromBeforeItWasSent(t *testing.T) {
	r := newRig(t)
	a := r.node("a", Folder{})
	lease, _, err := a.client.Grant(t.Context(), time.Minute)
	must(t, err)
	// No goroutine keeps this term, so the renewal below is the only one.
	term := &Term{elector: a.Elector, lease: lease, ctx: t.Context()}
	a.relays[0].Tap(func([]byte) { a.clock.slept.Store(int64(time.Minute)) })
	eventually(t, "a renewal", func() bool {
		a.clock.slept.Store(0)
		term.renew()
		return term.renewError == nil
	})
	if term.Valid() {
		t.Fatal("a reply that took as long as the lease made the term valid")
	}
}

func TestSetInSyncResolvesALostReply(t *testing.T) {
	r := newRig(t)
	a, _, term, _ := r.pair()
	relay := a.relays[0]
	loseReply := func(ctx context.Context, nodes ...string) <-chan error {
		relay.CutReplies()
		result := make(chan error, 1)
		go func() { result <- term.SetInSync(ctx, nodes) }()
		eventually(t, "the write", func() bool { return r.inSync() == "a "+strings.Join(nodes, " ") })
		if len(result) > 0 {
			t.Fatalf("SetInSync returned %v without a reply", <-result)
		}
		return result
	}
	result := loseReply(t.Context(), "b", "c")
	relay.Reset()
	relay.Mend()
	must(t, receive(t, "SetInSync", result))

	ctx, cancel := context.WithCancel(t.Context())
	result = loseReply(ctx, "c")
	cancel()
	if err := receive(t, "SetInSync", result); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	relay.Mend()
	must(t, term.SetInSync(t.Context(), []string{"b", "b", "a"}))
	r.expectInSync("a b")
}

func TestWinWhoseReplyIsLostIsTakenUp(t *testing.T) {
	r := newRig(t)
	_, b, term, _ := r.pair()
	term.Resign()
	lost := false
	b.relays[0].Tap(func(data []byte) {
		if reply := string(data); !lost && strings.Contains(reply, "response_put") {
			lost = true
			clear(data)
		}
	})
	if next := b.wins(b.await()); next.Epoch != term.Epoch+2 || r.stored().holder.Epoch != next.Epoch {
		t.Fatalf("epoch %d followed %d", next.Epoch, term.Epoch)
	}
}

func TestDataBeatsAnEmptyNodeInAFreshCluster(t *testing.T) {
	r := newRig(t)
	empty, data := r.node("z", Folder{Empty: true}), r.node("a", Folder{})
	early := empty.await()
	empty.waits(early, "newer data")
	data.wins(data.await())
	empty.follows(early, "a")

	late := r.node("late", Folder{})
	refused := late.await()
	late.waits(refused, "another cluster")
	refused.cancel()
	receive(t, "the campaign to end", refused.outcomes)
	if _, err := late.Force(t.Context(), late.folder); err == nil || !strings.Contains(err.Error(), "another cluster") {
		t.Fatalf("Force: %v", err)
	}
	if _, err := os.Stat(late.options.HistoryFile); err == nil {
		t.Fatal("a folder that was refused was written to")
	}
}

func TestLastLeaderFoundsTheClusterAgainInAWipedEtcd(t *testing.T) {
	r := newHastyRig(t, etcdtest.Options{})
	a, b, term, leader := r.pair()
	r.wipe()
	receive(t, "the term to end", term.Done())
	receive(t, "the leader to be gone", leader.Gone)
	empty := r.node("z", Folder{Empty: true})
	ofB, ofEmpty := b.await(), empty.await()
	b.waits(ofB, "the node that led last is not here")
	empty.waits(ofEmpty, `"b" has the newest data`)
	if next := a.wins(a.await()); next.Epoch <= term.Epoch || next.ClusterID != term.ClusterID || len(next.InSync) > 0 {
		t.Fatalf("epoch %d was followed by %d, with %q in sync", term.Epoch, next.Epoch, next.InSync)
	}
	b.follows(ofB, "a")
	empty.follows(ofEmpty, "a")
}

func TestNewerFolderDoesNotFollowAStaleFounder(t *testing.T) {
	r := newHastyRig(t, etcdtest.Options{})
	a, b, term, _ := r.pair()
	term.Resign()
	newer := b.wins(b.await())
	b.crash(newer)
	r.wipe()
	stale := a.wins(a.await())
	if stale.Epoch != newer.Epoch {
		t.Fatalf("the epochs %d and %d should collide", stale.Epoch, newer.Epoch)
	}
	refused := b.await()
	b.waits(refused, "took another course")
	stale.Resign()
	b.force(refused)
	a.waits(a.await(), "took another course")
}

func TestRestoredEtcd(t *testing.T) {
	r := newRig(t)
	a, b, term, _ := r.pair()
	restore := etcd.Txn{Then: []etcd.Op{etcd.Put("/test/cluster", r.stored().recordValue, 0)}}
	must(t, term.SetInSync(t.Context(), nil))

	t.Log("a running leader corrects the record")
	r.etcd.Do(restore)
	eventually(t, "the record to be corrected", func() bool { return r.inSync() == "a" })
	r.etcd.Delete("/test/cluster")
	eventually(t, "the record to be written again", func() bool { return r.inSync() == "a" })

	t.Log("a leader that comes back first trusts nobody else")
	term.Resign()
	a.crash(term)
	r.etcd.Do(restore)
	term = a.wins(a.await())
	r.expectInSync("a")

	t.Log("and one that comes back too late keeps its data")
	r.etcd.Delete("/test/leader")
	receive(t, "the term to end", term.Done())
	r.etcd.Do(restore)
	b.wins(b.await())
	a.waits(a.await(), "took another course")
}

func TestForce(t *testing.T) {
	r := newHastyRig(t, etcdtest.Options{})
	a, b, term, leader := r.pair()
	must(t, term.SetInSync(t.Context(), nil))
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(requestTimeout, cancel)
	if forced, err := b.Force(ctx, b.folder); forced != nil || err == nil {
		t.Fatal("a leader that is alive was replaced")
	}
	a.crash(term)
	receive(t, "the leader to be gone", leader.Gone)
	hopeless, stopped := b.await(), b.folder
	b.waits(hopeless, "runnel promote")
	b.force(hopeless).Resign()
	r.expectInSync("b")

	b.folder = stopped // as when a folder is promoted while it is not served
	old := a.await()
	a.waits(old, "may lack confirmed messages")
	b.wins(b.await())
	a.follows(old, "b")
}

func TestTermOutlivesEachMemberOfEtcd(t *testing.T) {
	r := newHastyRig(t, etcdtest.Options{Members: 3, TLS: true, Flags: []string{
		"--bcrypt-cost", "4", "--election-timeout", "500", "--heartbeat-interval", "50",
	}})

	r.etcd.EnableLogin("runnel", "secret", "/test")
	root := r.etcd.Settings
	r.etcd.Settings.User, r.etcd.Settings.Password = "runnel", "secret"
	a, _, term, _ := r.pair()
	r.etcd.Settings = root
	for i, member := range r.etcd.Members {
		member.Freeze()
		others := []string{"b", string(rune('c' + i))}
		// On a machine that is very busy the term may end, and then the next must work.
		for term.SetInSync(t.Context(), others) != nil {
			t.Logf("the term ended: %v", term.Err())
			term = a.wins(a.await())
		}
		r.expectInSync("a " + strings.Join(others, " "))
		member.Thaw()
		r.etcd.AwaitReady()
	}
}

func TestReasonsNameTheFault(t *testing.T) {
	r := newRig(t)
	a := r.node("a", Folder{})
	r.etcd.Do(etcd.Txn{Then: []etcd.Op{etcd.Put("/test/cluster", []byte("somebody else's"), 0)}})
	c := a.await()
	a.waits(c, "not written by runnel")
	a.relays[0].Cut()
	a.waits(c, "no answer in time")
	r.etcd.Delete("/test/cluster")
	a.relays[0].Mend()
	a.wins(c)

	b := r.node("b", Folder{Empty: true})
	b.follows(b.await(), "a")
	b.relays[0].Cut()
	eventually(t, "the follower to blame etcd", func() bool { return strings.Contains(b.Reason(), "cannot watch") })
	b.relays[0].Mend()
	eventually(t, "the reason to go", func() bool { return b.Reason() == "" })
}
