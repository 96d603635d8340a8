package etcd

import (
	"context"
	"errors"
	"time"
)

// Lease is the ID of a lease.
type Lease int64

// ErrLeaseGone means that a lease has expired or was revoked.
var ErrLeaseGone = errors.New("the lease in etcd has expired")

type leaseMessage struct {
	ID      Lease `json:"ID,string,omitempty"`
	Seconds int64 `json:"TTL,string,omitempty"`
}

func (m leaseMessage) lifetime() time.Duration {
	const day = 24 * 60 * 60 // far above any use, and far below an overflow
	return time.Duration(min(m.Seconds, day)) * time.Second
}

// Grant makes a lease and returns its lifetime. That is longer than was asked
// for if etcd's own election timeout demands it.
func (c *Client) Grant(ctx context.Context, lifetime time.Duration) (Lease, time.Duration, error) {
	var reply leaseMessage
	if err := c.call(ctx, "/v3/lease/grant", leaseMessage{Seconds: int64(lifetime / time.Second)}, &reply); err != nil {
		return 0, 0, err
	}
	if reply.ID == 0 || reply.Seconds <= 0 {
		return 0, 0, errors.New("etcd granted no lease")
	}
	return reply.ID, reply.lifetime(), nil
}

// KeepAlive renews a lease, and returns how long it now lasts.
func (c *Client) KeepAlive(ctx context.Context, lease Lease) (time.Duration, error) {
	var reply leaseMessage
	if err := c.call(ctx, "/v3/lease/keepalive", leaseMessage{ID: lease}, &reply); err != nil {
		return 0, err
	}
	if reply.Seconds <= 0 {
		return 0, ErrLeaseGone
	}
	return reply.lifetime(), nil
}

// Revoke ends a lease and deletes its keys. A lease that is gone is no error.
func (c *Client) Revoke(ctx context.Context, lease Lease) error {
	err := c.call(ctx, "/v3/lease/revoke", leaseMessage{ID: lease}, &struct{}{})
	if hasCode(err, codeNotFound) {
		return nil
	}
	return err
}
