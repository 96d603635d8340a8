package disk

import (
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"runnel/test/harness"
)

// killDuringStart kills the broker at a random moment within some time of its
// data folder being there.
func killDuringStart(b *harness.Broker, within time.Duration) {
	b.T.Helper()
	p := harness.StartProcess(b.T, b.Command())
	// A first start is over too soon for the usual polling.
	for p.Running() {
		if _, err := os.Stat(b.DataDir); err == nil {
			break
		}
		time.Sleep(100 * time.Microsecond)
	}
	time.Sleep(rand.N(within))
	p.Signal(b.T, syscall.SIGKILL)
	if status := p.AwaitExit(b.T); status != -1 {
		b.T.Fatalf("the broker ended by itself, with status %d", status)
	}
	b.Crashed = true
}

func TestKillDuringTheFirstStart(t *testing.T) {
	t.Parallel()
	// How long a start takes depends on the disk, so the moments spread widely.
	for within := 250 * time.Microsecond; within < 100*time.Millisecond; within = within * 3 / 2 {
		b := harness.NewBroker(t)
		killDuringStart(b, within)
		b.Start()
		b.ExpectServing(t)
		b.ExpectNoDamageLogged()
		b.Stop()
	}
}

func TestKillDuringRecovery(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	set := b.NewAudited(t, 16, harness.KiB, harness.WithSmallSegments(nil))
	set[0].PublishOwed(5)
	set[0].Bookmark("reader", nil, 3)
	recoveryTime := 50 * time.Millisecond
	for range 4 {
		load := set.StartFlood(64)
		load.AwaitAcks(150)
		b.Kill()
		load.End()
		for range 4 {
			killDuringStart(b, recoveryTime)
		}
		began := time.Now()
		b.Start()
		recoveryTime = time.Since(began)
		b.ExpectNoDamageLogged()
	}
	set.Audit()
	set[0].ExpectResume("reader", 4)
}
