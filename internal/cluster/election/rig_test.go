package election

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"runnel/internal/cluster/etcd"
	"runnel/internal/storage/clock"
	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

const patience = testenv.Patience

func TestMain(m *testing.M) {
	// These tests mostly wait, so one per core would be far too few.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var must, eventually = testenv.Must, testenv.Eventually

func receive[T any](t *testing.T, what string, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(patience):
		t.Fatalf("waited %v for %s", patience, what)
	}
	return value
}

// sleepyClock can jump ahead, as after a suspension.
type sleepyClock struct {
	clock.Source
	slept atomic.Int64
}

func (c *sleepyClock) SinceBoot() time.Duration {
	return c.Source.SinceBoot() + time.Duration(c.slept.Load())
}

// rig is an etcd and the nodes that use it.
type rig struct {
	t    *testing.T
	etcd *etcdtest.Cluster
}

// newRig has an etcd whose slow elections stretch every lease, so that a busy
// test machine ends no term. Tests that want one to run out use newHastyRig.
func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{t, etcdtest.Start(t, etcdtest.Options{Flags: []string{"--election-timeout", "5000"}})}
}

func newHastyRig(t *testing.T, options etcdtest.Options) *rig {
	t.Parallel()
	return &rig{t, etcdtest.Start(t, options)}
}

// node does for an Elector what a broker would. It reaches etcd through relays.
type node struct {
	*Elector
	t      *testing.T
	folder Folder
	relays []*etcdtest.Relay
	clock  *sleepyClock
}

type outcome struct {
	term   *Term
	leader *Leader
}

func (r *rig) node(name string, folder Folder) *node {
	n := &node{t: r.t, folder: folder, clock: &sleepyClock{Source: clock.System()}}
	settings := r.etcd.Settings
	settings.Endpoints = slices.Clone(settings.Endpoints)
	for i, member := range r.etcd.Members {
		relay := etcdtest.NewRelay(r.t, member.Addr)
		n.relays = append(n.relays, relay)
		settings.Endpoints[i] = strings.Replace(settings.Endpoints[i], member.Addr, relay.Addr, 1)
	}
	n.open(Options{
		Etcd: settings, Prefix: "/test/", NodeID: name, Name: name, Advertise: name + ":1", Clock: n.clock,
		HistoryFile: filepath.Join(r.t.TempDir(), "elections"),
		Logger:      slog.New(slog.NewTextHandler(r.t.Output(), nil)).With("node", name),
	})
	return n
}

func (n *node) open(options Options) {
	var err error
	n.Elector, err = New(options)
	must(n.t, err)
	n.t.Cleanup(n.Close)
}

// pair returns a leader with data, and a follower that is in sync.
func (r *rig) pair() (a, b *node, term *Term, leader *Leader) {
	r.t.Helper()
	a, b = r.node("a", Folder{}), r.node("b", Folder{Empty: true})
	term = a.wins(a.await())
	leader = b.follows(b.await(), "a")
	must(r.t, term.SetInSync(r.t.Context(), []string{"b"}))
	return a, b, term, leader
}

func (r *rig) stored() view {
	r.t.Helper()
	result := r.etcd.Do(etcd.Txn{Then: []etcd.Op{etcd.Get("/test/leader"), etcd.Get("/test/cluster")}})
	v, err := parseView(result.Value(0), result.Value(1))
	must(r.t, err)
	return v
}

func (r *rig) inSync() string {
	r.t.Helper()
	var nodes []string
	if stored := r.stored().record; stored != nil {
		for _, m := range stored.InSync {
			nodes = append(nodes, m.Node)
		}
	}
	return strings.Join(nodes, " ")
}

func (r *rig) expectInSync(want string) {
	r.t.Helper()
	if got := r.inSync(); got != want {
		r.t.Fatalf("in sync are %q, want %q", got, want)
	}
}

func (r *rig) wipe() {
	r.etcd.Members[0].Wipe()
	r.etcd.Members[0].Start()
	r.etcd.AwaitReady()
}

// campaign is a running Await.
type campaign struct {
	outcomes chan outcome
	cancel   context.CancelFunc
}

func (n *node) await() campaign {
	ctx, cancel := context.WithCancel(n.t.Context())
	c := campaign{make(chan outcome, 1), cancel}
	elector, folder, done := n.Elector, n.folder, make(chan struct{})
	go func() {
		defer close(done)
		term, leader, _ := elector.Await(ctx, folder) // the error is the cancellation
		c.outcomes <- outcome{term, leader}
		if leader != nil {
			<-leader.Gone
		}
	}()
	n.t.Cleanup(func() { <-done })
	return c
}

func (n *node) lead(term *Term) *Term {
	n.t.Cleanup(func() { term.end(errResigned) })
	n.folder = Folder{ClusterID: term.ClusterID, Epoch: term.Epoch, WasLeader: true}
	return term
}

func (n *node) wins(c campaign) *Term {
	n.t.Helper()
	o := receive(n.t, n.options.Name+" to win", c.outcomes)
	if o.term == nil {
		n.t.Fatalf("%s should win, but follows %+v", n.options.Name, o.leader)
	}
	return n.lead(o.term)
}

func (n *node) follows(c campaign, name string) *Leader {
	n.t.Helper()
	o := receive(n.t, n.options.Name+" to follow", c.outcomes)
	if o.leader == nil || o.leader.Name != name || o.leader.Address != name+":1" {
		n.t.Fatalf("%s should follow %s, but got %+v", n.options.Name, name, o)
	}
	n.folder = Folder{ClusterID: o.leader.ClusterID, Epoch: o.leader.Epoch}
	return o.leader
}

func (n *node) waits(c campaign, reason string) {
	n.t.Helper()
	eventually(n.t, "the reason "+reason, func() bool {
		n.t.Helper()
		if len(c.outcomes) > 0 {
			n.t.Fatalf("%s should wait, but got %+v", n.options.Name, <-c.outcomes)
		}
		return strings.Contains(n.Reason(), reason)
	})
}

func (n *node) force(c campaign) *Term {
	n.t.Helper()
	c.cancel()
	receive(n.t, "the campaign to end", c.outcomes)
	term, err := n.Force(n.t.Context(), n.folder)
	must(n.t, err)
	return n.lead(term)
}

// crash ends a term without a word to etcd, and starts the node again.
func (n *node) crash(term *Term) {
	term.end(context.Canceled)
	n.open(n.options)
}

// becomesValid waits until a term is valid or over.
func becomesValid(term *Term) bool {
	for !term.Valid() {
		if !sleep(term.ctx, time.Millisecond) {
			return false
		}
	}
	return true
}
