package faults

import (
	"sync"
	"testing"
	"time"

	"runnel/internal/config"
	"runnel/test/support/memfs"
)

// The tick finds the queue unused, and then has to wait for another change of the definitions.
func TestAQueueDeclaredJustAsItExpiresStays(t *testing.T) {
	spec := queueSpec{name: "fleeting", kind: classicKind, expires: time.Second}
	r := runningRig(t, newMachine(config.SyncAlways), spec)
	for round := range 20 {
		r.clock.Advance(time.Second)
		var others sync.WaitGroup
		var once sync.Once
		writing, finish := make(chan struct{}), make(chan struct{})
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync {
				once.Do(func() { close(writing); <-finish })
			}
			return nil
		})
		if round%2 == 1 {
			others.Go(func() { _ = r.node.broker.PutSetting("setting other", []byte{byte(round)}) }) // only its lock matters
			<-writing
		}
		others.Go(r.node.tick)
		// In the other rounds, the delete itself is under way.
		<-writing
		time.AfterFunc(5*time.Millisecond, func() { close(finish) })
		time.Sleep(time.Millisecond)
		r.must(r.node.declare(spec))
		others.Wait()
		if _, exists := r.node.count(spec.name); !exists {
			t.Fatalf("round %d: the queue was deleted after its declare was answered", round)
		}
	}
}
