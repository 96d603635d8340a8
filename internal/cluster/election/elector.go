package election

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/cluster/etcd"
	"runnel/internal/storage/clock"
)

// Options describe a node. Only Logger and Clock may be left out.
type Options struct {
	Etcd   etcd.Settings
	Prefix string
	// NodeID is random and lives in the data folder, so that a wiped node is a new one.
	NodeID string
	// Name is for people.
	Name string
	// Advertise is where followers reach this node when it leads.
	Advertise string
	// HistoryFile is a path in the data folder for this package's own use.
	HistoryFile string
	Logger      *slog.Logger
	Clock       clock.Source
}

// Folder is what a node's data folder says of itself.
type Folder struct {
	ClusterID string // "" if it was never part of a cluster
	Epoch     uint64
	Empty     bool // it holds nothing that could be lost
	WasLeader bool // in Epoch
	// CatchingUp says that it knows that it is behind. If etcd lists it as in sync all
	// the same, etcd was restored, or another folder is a file copy with the same ID.
	CatchingUp bool
}

// Leader is another node that leads.
type Leader struct {
	NodeID, Name, Address string
	ClusterID             string
	Epoch                 uint64
	// Gone is closed when etcd says that its term is over, or when the context
	// that was given to Await ends. It stays open while etcd cannot be reached.
	Gone <-chan struct{}
}

// Elector takes part in elections for one node. Await and Force must not run at
// the same time, nor during a term. Reason may be called at any time.
type Elector struct {
	options Options
	client  *etcd.Client
	reason  atomic.Pointer[string]
	// resigned is set if the last term was given up while other nodes were in sync.
	resigned atomic.Bool

	savedHistoryMu sync.Mutex
	savedHistory   savedHistory
}

// New checks the options. It does not contact etcd yet.
func New(options Options) (*Elector, error) {
	if options.NodeID == "" || options.Advertise == "" || options.HistoryFile == "" {
		return nil, errors.New("an election needs a node ID, an address and a file")
	}
	client, err := etcd.New(options.Etcd)
	if err != nil {
		return nil, err
	}
	options.Prefix = strings.TrimRight(options.Prefix, "/")
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.Clock == nil {
		options.Clock = clock.System()
	}
	e := &Elector{options: options, client: client}
	e.loadHistory()
	return e, nil
}

// Close drops the connections to etcd. It ends no term.
func (e *Elector) Close() { e.client.Close() }

// Reason says why Await has not returned or the leader cannot be watched, or is "".
func (e *Elector) Reason() string {
	if reason := e.reason.Load(); reason != nil {
		return *reason
	}
	return ""
}

// Await returns once this node has won a term or may follow a leader: one of the
// two is not nil. Its only error is that of the context. Whatever stands in the
// way, from an etcd that is down to a folder of another cluster, is logged and
// shown by Reason. The folder must not change meanwhile.
//
// A term does not depend on the context. The watch on a leader ends with it.
func (e *Elector) Await(ctx context.Context, folder Folder) (*Term, *Leader, error) {
	defer e.reason.Store(nil)
	s := e.nodeState(folder)
	var entry candidacy
	var claimAfter time.Time
	if e.resigned.Swap(false) {
		claimAfter = time.Now().Add(resignPause)
	}
	delays := delayLog{logger: e.options.Logger}
	for {
		v, err := e.readView(ctx)
		next, reason := wait, ""
		if err == nil {
			next, reason = s.decide(v, e.self())
		}
		if next == bootstrap {
			reason, err = e.campaign(ctx, &entry, s)
		}
		switch {
		case err != nil || reason != "":
		case next == follow:
			return nil, e.watch(ctx, v), nil
		case time.Now().Before(claimAfter):
			reason = "letting another node take over"
		default:
			var term *Term
			term, err = e.begin(ctx, v, s, next == bootstrap)
			if term != nil {
				return term, nil, nil
			}
		}
		if err != nil {
			reason = err.Error()
		}
		if reason != "" && ctx.Err() == nil {
			e.reason.Store(&reason)
			delays.note(reason, err != nil || next == wait)
		}
		if !sleep(ctx, pollEvery) {
			return nil, nil, ctx.Err()
		}
	}
}

// Force makes this node the leader and the only node in sync, though it may lack
// confirmed messages. It is for when the nodes that were in sync are lost, and
// fails while another node leads. If the term is resigned at once, even without
// storing its epoch, this folder wins the next election.
func (e *Elector) Force(ctx context.Context, folder Folder) (*Term, error) {
	s := e.nodeState(folder)
	// A leader that has just died still holds the key.
	patience := time.Now().Add(leaseLifetime + 2*time.Second)
	for {
		v, err := e.readView(ctx)
		switch {
		case err != nil:
		case v.record != nil && s.foreignTo(v.record):
			return nil, errors.New(s.foreignReason(v.record))
		case v.holder != nil:
			err = fmt.Errorf("%q at %s is the leader and is alive: stop it, and a node that is in sync takes over",
				v.holder.Name, v.holder.Address)
		default:
			var term *Term
			term, err = e.begin(ctx, v, s, true)
			if term != nil {
				return term, nil
			}
		}
		if err != nil && time.Now().After(patience) {
			return nil, err
		}
		if !sleep(ctx, pollEvery) {
			return nil, errors.Join(err, ctx.Err())
		}
	}
}

func (e *Elector) self() holder {
	return holder{Node: e.options.NodeID, Name: e.options.Name, Address: e.options.Advertise}
}

// begin starts a term if etcd still holds what v shows, and else returns nil. After
// an error the key may be this node's all the same, which the next read finds out.
func (e *Elector) begin(ctx context.Context, v view, s nodeState, alone bool) (*Term, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sent := e.options.Clock.SinceBoot()
	lease, lifetime, err := e.client.Grant(ctx, leaseLifetime)
	if err != nil {
		return nil, err
	}
	next := s.nextRecord(v.record, e.options.Name, rand.Text(), alone)
	self := e.self()
	self.Epoch, self.Lease = next.Terms.last().Epoch, lease
	result, err := e.do(ctx, etcd.Txn{
		If:   []etcd.Condition{etcd.Holds(e.leaderKey(), v.holderValue), etcd.Holds(e.clusterKey(), v.recordValue)},
		Then: []etcd.Op{etcd.Put(e.leaderKey(), encode(self), lease), etcd.Put(e.clusterKey(), encode(next), 0)},
		Else: e.reads(),
	})
	// A request that was sent twice fails the second time, on its own work.
	if err != nil || (!result.Succeeded && !bytes.Equal(result.Value(0), encode(self))) {
		return nil, err
	}
	term := startTerm(e, self, next, sent+lifetime)
	e.saveHistory(&next)
	if lifetime > leaseLifetime {
		e.options.Logger.Warn("etcd's election timeout makes the lease longer, and so failover slower", "lease", lifetime, "wanted", leaseLifetime)
	}
	return term, nil
}

// watch starts a goroutine that ends when the leader is gone or the context ends.
func (e *Elector) watch(ctx context.Context, v view) *Leader {
	e.saveHistory(v.record)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		delays := delayLog{logger: e.options.Logger}
		var shown *string
		defer func() { e.reason.CompareAndSwap(shown, nil) }()
		for answered := time.Now(); sleep(ctx, pollEvery); {
			result, err := e.do(ctx, etcd.Txn{Then: []etcd.Op{etcd.Get(e.leaderKey())}})
			switch {
			case err == nil && !bytes.Equal(result.Value(0), v.holderValue):
				return
			case err == nil:
				answered = time.Now()
				e.reason.CompareAndSwap(shown, nil)
			case ctx.Err() == nil && time.Since(answered) > leaseLifetime:
				shown = new("cannot watch the leader, so this node cannot take over: " + err.Error())
				e.reason.Store(shown)
				delays.note(*shown, true)
			}
		}
	}()
	h := v.holder
	return &Leader{NodeID: h.Node, Name: h.Name, Address: h.Address, ClusterID: v.record.Cluster, Epoch: h.Epoch, Gone: gone}
}
