package replica

import (
	"context"
)

// LeadsLater reports whether the node at an address leads the cluster in a later epoch.
func (c *Credentials) LeadsLater(ctx context.Context, address string, than Identity) bool {
	leader, leads := c.probe(ctx, address)
	return leads && leader.Cluster == than.Cluster && leader.Epoch > than.Epoch
}

// Leads reports whether the node at an address answers as a leader.
func (c *Credentials) Leads(ctx context.Context, address string) bool {
	_, leads := c.probe(ctx, address)
	return leads
}

func (c *Credentials) probe(ctx context.Context, address string) (leader greeting, leads bool) {
	k, leader, err := c.dial(ctx, address, greeting{Purpose: purposeFollow})
	if err == nil {
		k.Close()
	}
	return leader, err == nil
}
