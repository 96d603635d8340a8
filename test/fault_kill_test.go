package test

import (
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"
)

// killDuringStart kills the broker at a random moment within some time of its
// data folder being there.
func (b *broker) killDuringStart(within time.Duration) {
	b.t.Helper()
	p := startProcess(b.t, b.command())
	// A first start is over too soon for the usual polling.
	for p.running() {
		if _, err := os.Stat(b.dataDir); err == nil {
			break
		}
		time.Sleep(100 * time.Microsecond)
	}
	time.Sleep(rand.N(within))
	p.signal(b.t, syscall.SIGKILL)
	if status := p.awaitExit(b.t); status != -1 {
		b.t.Fatalf("the broker ended by itself, with status %d", status)
	}
	b.crashed = true
}

func TestKillDuringTheFirstStart(t *testing.T) {
	t.Parallel()
	// How long a start takes depends on the disk, so the moments spread widely.
	for within := 250 * time.Microsecond; within < 100*time.Millisecond; within = within * 3 / 2 {
		b := newBroker(t)
		b.killDuringStart(within)
		b.start()
		b.expectServing(t)
		b.expectNoDamageLogged()
		b.stop()
	}
}

func TestKillDuringRecovery(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	set := b.newAudited(t, 16, kib, withSmallSegments(nil))
	set[0].publishOwed(5)
	set[0].bookmark("reader", nil, 3)
	recoveryTime := 50 * time.Millisecond
	for range 4 {
		load := set.startFlood(64)
		load.awaitAcks(150)
		b.kill()
		load.end()
		for range 4 {
			b.killDuringStart(recoveryTime)
		}
		began := time.Now()
		b.start()
		recoveryTime = time.Since(began)
		b.expectNoDamageLogged()
	}
	set.audit()
	set[0].expectResume("reader", 4)
}
