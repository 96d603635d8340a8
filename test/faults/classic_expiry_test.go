package faults

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

// The tick finds the queue unused, and then has to wait for another change of the definitions.
func TestAQueueDeclaredJustAsItExpiresStays(t *testing.T) {
	spec := queueSpec{name: "fleeting", kind: classicKind, expires: time.Second}
	// A goroutine that waits for a mutex keeps a bubble's time from passing, so there is no sleeping here.
	letOthersRun := func() {
		for range 1000 {
			runtime.Gosched()
		}
	}
	for round := range 20 {
		synctest.Test(t, func(t *testing.T) {
			r := runningRig(t, newMachine(config.SyncAlways), spec)
			r.clock.Advance(time.Second)
			var others sync.WaitGroup
			var held atomic.Bool
			writing, finish := make(chan struct{}), make(chan struct{})
			r.disk.SetHook(func(op memfs.Op) error {
				if op.Kind == memfs.OpSync && held.CompareAndSwap(false, true) {
					close(writing)
					<-finish
				}
				return nil
			})
			if round%2 == 1 {
				others.Go(func() { _ = r.node.broker.PutSetting("setting other", []byte{byte(round)}) }) // only its lock matters
				<-writing
			}
			time.Sleep(queue.TickInterval)
			// In the other rounds, the delete itself is under way.
			<-writing
			letOthersRun()
			others.Go(func() {
				letOthersRun()
				close(finish)
			})
			r.must(r.node.declare(spec))
			others.Wait()
			synctest.Wait()
			if _, exists := r.node.count(spec.name); !exists {
				t.Fatalf("round %d: the queue was deleted after its declare was answered", round)
			}
		})
	}
}
