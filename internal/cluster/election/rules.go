package election

import (
	"fmt"
	"slices"
)

// nodeState is all that a node knows of itself. Its methods are the rules of the
// election, and do no I/O.
type nodeState struct {
	Folder
	node string
	seen history
}

type step int

const (
	wait      step = iota
	follow         // the holder
	claim          // the lead, as a member of the in-sync set
	bootstrap      // the cluster, for the first time or again, if no candidate is better
)

const promoteAdvice = "`runnel promote` on the node with the newest data makes it the leader"

// decide returns what to do, and for wait the reason. self is what this node would write in the leader key.
func (s nodeState) decide(v view, self holder) (step, string) {
	if v.holder != nil && v.holder.Node == s.node {
		if v.holder.Name != self.Name || v.holder.Address != self.Address {
			return wait, fmt.Sprintf("the leader %q at %s has the same node ID; if this lasts, one data folder is a copy of the other",
				v.holder.Name, v.holder.Address)
		}
		v.holder = nil // left by this node before a restart, or by a term that lapsed
	}
	r := v.record
	switch {
	case r == nil && v.holder == nil:
		return bootstrap, ""
	case r == nil, v.holder != nil && v.holder.Epoch != r.Terms.last().Epoch:
		return wait, fmt.Sprintf("waiting for the leader %q to write the cluster's record to etcd", v.holder.Name)
	case s.foreignTo(r):
		return wait, s.foreignReason(r)
	case s.forgottenBy(r) && v.holder == nil && s.continues(r):
		return bootstrap, ""
	case s.forgottenBy(r):
		return wait, fmt.Sprintf("the data folder, of epoch %d, is newer than what etcd knows or took another course (etcd is at epoch %d): "+
			"etcd was wiped or restored, or this node was promoted without it. The folder is left as it is. "+
			"To keep its data, stop the other nodes and run `runnel promote` here; to drop it, move the folder away",
			s.Epoch, r.Terms.last().Epoch)
	case v.holder != nil:
		return follow, ""
	case s.inSyncWith(r):
		return claim, ""
	}
	return wait, fmt.Sprintf("there is no leader, and this node may lack confirmed messages: waiting for a node that is in sync "+
		"(%d are; %q led last). If they are lost, %s", len(r.InSync), r.Terms.last().Name, promoteAdvice)
}

// foreignTo reports whether the folder holds data that did not come from that cluster.
func (s nodeState) foreignTo(r *record) bool {
	if s.Empty || s.ClusterID == r.Cluster {
		return false
	}
	_, isMember := r.member(s.node)
	return s.ClusterID != "" || !isMember // a node that bootstraps may have stopped before it stored the ID
}

func (s nodeState) foreignReason(r *record) string {
	return fmt.Sprintf("the data folder belongs to another cluster than the one in etcd (%s), and is left as it is. "+
		"To keep its data, give its cluster a replication.etcd_prefix of its own; to join, move the folder away", r.Cluster)
}

// forgottenBy reports whether the folder holds data of a term that etcd does not know to its end.
func (s nodeState) forgottenBy(r *record) bool {
	if s.Empty || s.Epoch < r.Terms[0].Epoch {
		return false
	}
	theirs, listed := r.Terms.find(s.Epoch)
	if !listed {
		return s.ClusterID != ""
	}
	ours, _ := s.seen.find(s.Epoch)
	if s.WasLeader {
		ours.Node = s.node // also if it was promoted without etcd
	}
	if ours.Node == "" || theirs.Node == "" {
		return false
	}
	return ours.Node != theirs.Node || (ours.Node == s.node && ours.Changes > theirs.Changes)
}

// continues reports whether the record is an older state of this node's own
// history: etcd was restored, and nobody has led since.
func (s nodeState) continues(r *record) bool {
	theirs := r.Terms.last()
	ours, listed := s.seen.find(theirs.Epoch)
	return listed && ours.Node == theirs.Node && theirs.Epoch <= s.Epoch
}

func (s nodeState) inSyncWith(r *record) bool {
	m, isMember := r.member(s.node)
	forced := len(r.InSync) == 1
	return isMember && s.Epoch >= m.Epoch && (s.ClusterID == r.Cluster || s.ClusterID == "") && (!s.CatchingUp || forced)
}

// mayBootstrap reports whether, as far as this node knows, nobody has data that it lacks.
func (s nodeState) mayBootstrap() bool {
	succeeded := slices.ContainsFunc(s.seen, func(term pastTerm) bool { return term.Epoch > s.Epoch && term.Node != s.node })
	return s.Empty || s.ClusterID == "" || (s.WasLeader && !succeeded)
}

// nextRecord is the record with which this node begins a term. If alone, it is
// the only node in sync. newID names a cluster that has no ID yet.
func (s nodeState) nextRecord(old *record, name, newID string, alone bool) record {
	next := record{Format: recordFormat, Cluster: s.ClusterID, Terms: s.seen.upTo(s.Epoch)}
	epoch := max(s.Epoch, s.seen.last().Epoch)
	if old != nil {
		next.Cluster, next.InSync = old.Cluster, old.InSync
		epoch = max(epoch, old.Terms.last().Epoch)
		if !s.forgottenBy(old) {
			next.Terms = old.Terms
		}
	}
	if next.Cluster == "" {
		next.Cluster = newID
	}
	if alone {
		next.InSync = []member{{Node: s.node, Epoch: s.Epoch}}
	}
	next.Terms = next.Terms.with(pastTerm{Epoch: epoch + 1, Node: s.node, Name: name})
	return next
}
