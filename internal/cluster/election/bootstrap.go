package election

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"runnel/internal/cluster/etcd"
)

// candidate is the value of a key under candidates/.
type candidate struct {
	Node         string `json:"node"`
	Name         string `json:"name"`
	Epoch        uint64 `json:"epoch"`
	HasData      bool   `json:"has_data"`
	MayBootstrap bool   `json:"may_found"`
}

func (c candidate) beats(other candidate) bool {
	return cmp.Or(
		compareBools(c.HasData, other.HasData),
		cmp.Compare(c.Epoch, other.Epoch),
		compareBools(c.MayBootstrap, other.MayBootstrap),
		cmp.Compare(c.Node, other.Node),
	) > 0
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// candidacy is a node's entry among those that wait to bootstrap the cluster. It
// runs out by itself once campaign is no longer called.
type candidacy struct {
	lease etcd.Lease
	since time.Time // zero until the entry is stored
}

// campaign keeps the entry alive. It returns why this node cannot bootstrap the cluster now, or "".
func (e *Elector) campaign(ctx context.Context, c *candidacy, s nodeState) (reason string, err error) {
	self := candidate{Node: s.node, Name: e.options.Name, Epoch: s.Epoch, HasData: !s.Empty, MayBootstrap: s.mayBootstrap()}
	best, err := e.bestCandidate(ctx, c, self)
	if err != nil {
		return "", err
	}
	patience := bootstrapAfter
	if s.Empty {
		patience = bootstrapEmptyAfter
	}
	switch {
	case !best.MayBootstrap:
		return fmt.Sprintf("etcd does not know this cluster's latest state, and the node that led last is not here (%q has the newest data). "+
			"If that node is lost, %s", best.Name, promoteAdvice), nil
	case best.Node != self.Node:
		return fmt.Sprintf("waiting for %q to enter the cluster in etcd", best.Name), nil
	case time.Since(c.since) < patience:
		return "waiting a moment for a node with newer data, before entering the cluster in etcd", nil
	}
	return "", nil
}

func (e *Elector) bestCandidate(ctx context.Context, c *candidacy, self candidate) (candidate, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var err error
	if c.lease != 0 {
		_, err = e.client.KeepAlive(ctx, c.lease)
	}
	if c.lease == 0 || errors.Is(err, etcd.ErrLeaseGone) {
		*c = candidacy{}
		c.lease, _, err = e.client.Grant(ctx, leaseLifetime)
	}
	if err != nil {
		return self, err
	}
	folder := e.options.Prefix + "/candidates"
	ops := []etcd.Op{etcd.GetFolder(folder)}
	if c.since.IsZero() {
		ops = append(ops, etcd.Put(folder+"/"+self.Node, encode(self), c.lease))
	}
	result, err := e.client.Do(ctx, etcd.Txn{Then: ops})
	if err != nil {
		return self, err
	}
	if c.since.IsZero() {
		c.since = time.Now()
	}
	best := self
	for _, entry := range result.Found[0] {
		var other candidate
		if json.Unmarshal(entry.Value, &other) == nil && other.Node != self.Node && other.beats(best) {
			best = other
		}
	}
	return best, nil
}
