package election

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"runnel/internal/cluster/etcd"
)

// startTerm starts the goroutines that keep a term. expiry is the earliest that the lease can end.
func startTerm(e *Elector, self holder, r record, expiry time.Duration) *Term {
	t := &Term{
		Epoch: self.Epoch, ClusterID: r.Cluster,
		elector: e, lease: self.Lease, holderValue: encode(self),
		writing: make(chan struct{}, 1), stored: encode(r),
	}
	for _, m := range r.InSync {
		if m.Node != self.Node {
			t.InSync = append(t.InSync, m.Node)
		}
	}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	t.wanted.Store(&r)
	t.validUntil.Store(int64(expiry - leaseMargin))
	go t.keepLease()
	go t.keepRecord()
	return t
}

// Valid reports whether the lease is certain to hold. It is cheap enough for every
// batch of confirms, and right even just after the process or the machine slept.
// It may turn true again for as long as Done is open.
func (t *Term) Valid() bool { return t.overdue() < 0 && t.ctx.Err() == nil }

func (t *Term) overdue() time.Duration {
	return t.elector.options.Clock.SinceBoot() - time.Duration(t.validUntil.Load())
}

// keepLease lets renewals overlap, so that neither a lost one nor a slow etcd costs the term.
func (t *Term) keepLease() {
	const checkEvery = renewEvery / 5
	paused := false
	for tick := 0; ; tick++ {
		overdue := t.overdue()
		if overdue > lapseGrace {
			t.end(t.lapse())
			return
		}
		if paused != (overdue >= 0) {
			paused = !paused
			t.logPause(paused)
		}
		if tick%int(renewEvery/checkEvery) == 0 {
			go t.renew()
		}
		if !sleep(t.ctx, checkEvery) {
			return
		}
	}
}

func (t *Term) logPause(paused bool) {
	logger := t.elector.options.Logger
	if paused {
		logger.Warn("confirms are paused", "epoch", t.Epoch, "reason", t.lapse())
	} else {
		logger.Info("the lease in etcd is renewed, and confirms go on", "epoch", t.Epoch)
	}
}

func (t *Term) lapse() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.renewError == nil {
		return errors.New("the lease in etcd was not renewed in time")
	}
	return fmt.Errorf("cannot renew the lease: %w", t.renewError)
}

func (t *Term) renew() {
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	sent := t.elector.options.Clock.SinceBoot()
	lifetime, err := t.elector.client.KeepAlive(ctx, t.lease)
	if errors.Is(err, etcd.ErrLeaseGone) {
		t.end(err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.renewError = err
	until := int64(sent + lifetime - leaseMargin)
	if err == nil && until > t.validUntil.Load() {
		t.validUntil.Store(until)
	}
}

// keepRecord ends the term if its key is gone though the lease is not, and writes
// the record again if it was deleted or went back in time with a restored etcd.
func (t *Term) keepRecord() {
	for sleep(t.ctx, renewEvery) {
		result, err := t.elector.do(t.ctx, etcd.Txn{Then: t.elector.reads()})
		switch {
		case err != nil: // keepLease deals with an etcd that is away
		case !bytes.Equal(result.Value(0), t.holderValue):
			t.end(errDeposed)
		case !bytes.Equal(result.Value(1), encode(*t.wanted.Load())):
			_ = t.write(t.ctx, func(r *record) *record { return r }) // it only fails when the term is over
		}
	}
}
