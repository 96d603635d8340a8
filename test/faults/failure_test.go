package faults

import (
	"flag"
	"syscall"
	"testing"
	"time"

	"runnel/internal/config"
	"runnel/test/support/memfs"
)

var failingWorkloads = flag.Int("failures", 20, "the number of random workloads with a failing disk, in each sync mode")

// tour does each operation at least once, on a queue that rolls and trims.
func tour() []operation {
	spec := workloadQueues[1]
	return []operation{
		declare(spec), publish(spec), acknowledge(spec), publishUnconfirmed(spec), publish(spec), watch(spec),
		wait(time.Second), crashNow(kill), acknowledge(spec), purge(spec), publish(spec), stopCleanly,
		remove(spec), declare(spec), publish(spec),
	}
}

// diskFault fails the nth file operation that it applies to.
type diskFault struct {
	name string
	err  error
	// lasting makes the later ones fail too, until the client's operation ends.
	lasting   bool
	appliesTo func(memfs.Op) bool
}

func isWriteOrSync(op memfs.Op) bool {
	return op.Kind == memfs.OpWrite || op.Kind == memfs.OpSync || op.Kind == memfs.OpSyncDir
}

var diskFaults = []diskFault{
	// Without its folder a broker has nothing to lock, and rightly does not start.
	{name: "EIO once", err: syscall.EIO, appliesTo: func(op memfs.Op) bool { return op != memfs.Op{Kind: memfs.OpMkdir, Path: dataDir} }},
	{name: "ENOSPC for a while", err: syscall.ENOSPC, lasting: true, appliesTo: isWriteOrSync},
}

func (f diskFault) arm(w *workload, nth int) {
	w.interfere = func(op memfs.Op) error {
		if !f.appliesTo(op) {
			return nil
		}
		if nth--; nth == 0 || f.lasting && w.failedInStep {
			return f.err
		}
		return nil
	}
}

// failEachOperation runs a script once for each file operation that a fault applies to.
func (f family) failEachOperation(t *testing.T, mode string, fault diskFault, script []operation) {
	for nth := 1; ; nth++ {
		w := f.newWorkload(mode, *firstSeed)
		fault.arm(w, nth)
		if violation := w.runInBubble(t, append(script, crashNow(powerCut))); violation != nil {
			t.Errorf("failing operation %d: %v", nth, violation)
		}
		if !w.model.diskFailed {
			t.Logf("failed each of %d operations", nth-1)
			return
		}
	}
}

func TestFailureOfAnyFileOperationBreaksNoPromise(t *testing.T) {
	for _, mode := range syncModes {
		for _, fault := range diskFaults {
			t.Run(mode+"/"+fault.name, func(t *testing.T) {
				t.Parallel()
				streamFamily.failEachOperation(t, mode, fault, tour())
			})
		}
	}
}

func TestFailuresDuringCompressionRetentionAndDeduplication(t *testing.T) {
	for i, fault := range diskFaults {
		for name, script := range map[string]func() []operation{"kept": keptTour, "once": onceTour} {
			t.Run(name+"/"+fault.name, func(t *testing.T) {
				t.Parallel()
				streamFamily.failEachOperation(t, syncModes[(*firstSeed+1+uint64(i))%2], fault, script())
			})
		}
	}
}

func TestFailureOfAnyWriteOrSyncBreaksNoClassicPromise(t *testing.T) {
	q, fromRelay := priorityQueue, link{source: relay.name, destination: priorityQueue.name}
	for i, fault := range diskFaults {
		fault.appliesTo = isWriteOrSync
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			classicFamily.failEachOperation(t, syncModes[(*firstSeed+uint64(i))%2], fault, append(setUp(q),
				declareExchange(relay), bind(fromRelay), send(q), hold(q), finish(q, rejected), second, send(q), purgeQueue(q),
				unbind(fromRelay), stopCleanly, finish(q, acked), second))
		})
	}
}

func TestFailuresInRandomWorkloadsBreakNoPromise(t *testing.T) {
	for _, f := range families {
		for _, mode := range syncModes {
			t.Run(f.name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				for i := range uint64(*failingWorkloads / len(families)) {
					seed := *firstSeed + i
					w := f.newWorkload(mode, seed)
					diskFaults[seed%uint64(len(diskFaults))].arm(w, 1+w.rng.IntN(400))
					if violation := w.runInBubble(t, f.randomScript(w.rng, scriptLength)); violation != nil {
						t.Errorf("seed %d: %v", seed, violation)
					}
				}
			})
		}
	}
}

func TestFailedSyncNacksAndItsMessagesAreNeverDelivered(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
			kept := r.publish("s", 3, 100)
			r.disk.SetHook(func(op memfs.Op) error {
				if op.Kind == memfs.OpSync {
					return syscall.EIO
				}
				return nil
			})
			if confirmed := r.offer(r.compose("s", 3, 100)); len(confirmed) > 0 {
				t.Fatalf("messages %v are confirmed though no sync works", confirmed)
			}
			r.wantHeld("s", kept)
			r.disk.SetHook(nil)
			kept = append(kept, r.publish("s", 3, 100)...)
			r.wantHeld("s", kept)
			how.end(r)
			r.boot()
			r.wantHeld("s", kept)
		})
	}
}
