package election

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/cluster/etcd"
)

var (
	errResigned = errors.New("this node resigned")
	errDeposed  = errors.New("the leader key in etcd is no longer this node's")
)

// Term is one node's time as the leader. It is safe for concurrent use.
type Term struct {
	// Epoch and ClusterID must be stored in the folder before SetInSync is called
	// or a client is served.
	Epoch     uint64
	ClusterID string
	// InSync are the other nodes that were in sync when the term began, often with
	// the old leader among them. They stay so until SetInSync says otherwise.
	InSync []string

	elector     *Elector
	lease       etcd.Lease
	holderValue []byte
	ctx         context.Context // ends with the term, and stops its goroutines
	end         context.CancelCauseFunc

	validUntil atomic.Int64 // on the clock of SinceBoot

	mu         sync.Mutex
	renewError error // of the last renewal

	// writing is a lock that a context can give up on. It guards stored, and changes of wanted.
	writing chan struct{}
	wanted  atomic.Pointer[record]
	stored  []byte // the cluster key, as last seen
}

// Done is closed when the term is over, for good.
func (t *Term) Done() <-chan struct{} { return t.ctx.Done() }

// Err says why the term is over, or is nil.
func (t *Term) Err() error { return context.Cause(t.ctx) }

// SetInSync stores which other nodes have every confirmed message. The folder of
// a node that is added must hold this term's epoch. It keeps trying until it
// knows that the set is stored, or the term or the context ends.
//
// After an error the set may be the old one or the new one, now or later. So wait
// for a node from before the call that adds it until a call that drops it succeeds.
func (t *Term) SetInSync(ctx context.Context, nodeIDs []string) error {
	return t.write(ctx, func(old *record) *record {
		self := t.elector.options.NodeID
		next := *old
		next.Terms = slices.Clone(old.Terms)
		next.Terms[len(next.Terms)-1].Changes++
		next.InSync = []member{{Node: self, Epoch: t.Epoch}}
		for _, node := range nodeIDs {
			if _, listed := next.member(node); listed {
				continue
			}
			m, stays := old.member(node)
			if !stays {
				m = member{Node: node, Epoch: t.Epoch}
			}
			next.InSync = append(next.InSync, m)
		}
		return &next
	})
}

// write stores a changed record. Each attempt is conditional on the value that
// it replaces, so one that was given up on cannot undo a later one.
func (t *Term) write(ctx context.Context, change func(*record) *record) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.ctx, func() { cancel(t.Err()) })()
	select {
	case t.writing <- struct{}{}:
		defer func() { <-t.writing }()
	case <-ctx.Done():
		return fmt.Errorf("cannot store the in-sync set: %w", context.Cause(ctx))
	}
	e := t.elector
	next := change(t.wanted.Load())
	t.wanted.Store(next)
	value := encode(*next)
	for t.Err() == nil {
		result, err := e.do(ctx, etcd.Txn{
			If:   []etcd.Condition{etcd.Holds(e.leaderKey(), t.holderValue), etcd.Holds(e.clusterKey(), t.stored)},
			Then: []etcd.Op{etcd.Put(e.clusterKey(), value, 0)},
			Else: e.reads(),
		})
		switch {
		case err != nil:
			if !sleep(ctx, pollEvery) {
				return fmt.Errorf("cannot store the in-sync set: %w (%w)", context.Cause(ctx), err)
			}
		case !result.Succeeded && !bytes.Equal(result.Value(0), t.holderValue):
			t.end(errDeposed)
		case result.Succeeded || bytes.Equal(result.Value(1), value):
			t.stored = value
			e.saveHistory(next)
			return nil
		default:
			t.stored = result.Value(1)
		}
	}
	return fmt.Errorf("cannot store the in-sync set: %w", t.Err())
}

// Resign ends the term and frees the leader key, so that another node takes over
// at once. It waits at most a second for etcd, and may follow any other end.
func (t *Term) Resign() {
	t.end(errResigned)
	if errors.Is(t.Err(), errResigned) && len(t.wanted.Load().InSync) > 1 {
		t.elector.resigned.Store(true)
	}
	ctx, cancel := context.WithTimeout(context.Background(), resignTimeout)
	defer cancel()
	if err := t.elector.client.Revoke(ctx, t.lease); err != nil {
		t.elector.options.Logger.Info("cannot give up the lease, which will run out instead", "error", err)
	}
}
