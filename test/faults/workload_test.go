package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing/synctest"

	"runnel/internal/config"
	"runnel/test/support/memfs"
)

// workload runs operations on a broker and keeps its model. It must run in a
// synctest bubble, where ticks and timed syncs happen only when it sleeps.
type workload struct {
	rng  *rand.Rand
	node *node // nil while no broker runs
	// cutEverywhere has every file operation examined, and interfere may fail or skip it.
	cutEverywhere bool
	interfere     func(memfs.Op) error
	examiner      func(*examination) error

	// mu makes a copy of the disk and a look at the model one instant.
	mu        sync.Mutex
	machine   *machine
	model     *model
	crashRNG  *rand.Rand
	history   []string
	violation error
	cuts      int
	kills     int
	// failedInStep says that the disk has failed during the current operation.
	failedInStep bool
	// failedSinceSync says that it has since all writes were last due.
	failedSinceSync bool
	// crashIn counts down the file operations to a crash, if it is above zero.
	crashIn int
	// wreck is what that crash left. The old broker finishes its operation, but
	// no longer counts.
	wreck      *machine
	wreckCause crash
}

func newWorkload(syncMode string, seed uint64) *workload {
	w := &workload{
		rng: seeded(seed), crashRNG: seeded(^seed), machine: newMachine(syncMode),
		model: &model{syncsFirst: syncMode == config.SyncAlways, queues: map[string]*queueModel{}},
	}
	// Every other workload has a commit log so small that checkpoints are frequent.
	if seed%2 == 1 {
		w.machine.claimedBytes = smallLogDiskBytes
	}
	w.machine.config.Streams.MaxBookmarks = maxBookmarks
	w.machine.config.Storage.CompressAfter = workloadCompressAfter
	return w
}

// run starts a broker, does the operations, and returns the first broken promise.
func (w *workload) run(script []operation) error {
	w.step(operation{name: "first start", run: (*workload).start})
	for _, op := range script {
		if w.violation == nil {
			w.step(op)
		}
	}
	w.abandon()
	if w.violation != nil {
		return fmt.Errorf("%w\nafter: %s", w.violation, strings.Join(w.history, ", "))
	}
	return nil
}

// step does one operation, and recovers from any crashes that it leads to.
func (w *workload) step(op operation) {
	w.attempt(op)
	for w.wreck != nil && w.violation == nil {
		w.abandon()
		w.machine, w.wreck = w.wreck, nil
		w.model.crashed(w.wreckCause)
		if w.cutEverywhere && w.rng.IntN(4) == 0 {
			w.crashIn = 1 + w.rng.IntN(maxOpsToCrash)
		}
		w.attempt(operation{name: "start after " + string(w.wreckCause), run: (*workload).start})
	}
}

func (w *workload) attempt(op operation) {
	w.note(func() { w.history, w.failedInStep = append(w.history, op.name), false })
	err := op.run(w)
	synctest.Wait()
	w.note(func() {
		if w.violation = err; err == nil && w.failedInStep {
			w.examineBoth("after the failure")
		}
	})
}

// note runs a change to the model, unless the broker no longer counts.
func (w *workload) note(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wreck == nil && w.violation == nil {
		change()
	}
}

func (w *workload) start() error {
	w.machine.disk.SetHook(w.beforeFileOperation)
	n, err := w.machine.start()
	if err != nil {
		return fmt.Errorf("the broker does not start: %w", err)
	}
	w.node = n
	w.note(func() { w.failedSinceSync = false })
	if len(n.broker.Unopened()) > 0 {
		var failed bool
		w.note(func() { failed, w.failedInStep = w.failedInStep, false }) // the disk works again
		err := n.awaitReopening()
		w.note(func() { w.failedInStep = failed })
		if err != nil {
			return err
		}
	}
	found, err := n.survey()
	if err != nil {
		return err
	}
	w.note(func() {
		w.model.startFailed = w.model.startFailed || w.failedInStep
		switch err = w.model.check(found, kill, w.machine.clock.Wall()); {
		case err != nil:
		case w.failedInStep && w.model.undecided():
			// This broker could not record how an interrupted request came out, so the next decides.
			w.crash(powerCut)
		default:
			err = w.model.adopt(found)
		}
	})
	if err == nil && w.model.classic != nil {
		return w.resumeClassic()
	}
	return err
}

// abandon frees the goroutines of a broker whose disk nobody will look at again.
func (w *workload) abandon() {
	w.machine.disk.SetHook(nil)
	if w.node != nil {
		_ = w.node.stop()
		w.node = nil
	}
}

func (w *workload) beforeFileOperation(op memfs.Op) (err error) {
	if !op.Kind.Changes() {
		return nil
	}
	w.note(func() {
		if w.cutEverywhere {
			moment := fmt.Sprintf("before %s %s", op.Kind, op.Path)
			if w.examine(powerCut, moment); w.crashRNG.IntN(8) == 0 {
				w.examine(kill, moment)
			}
		}
		if w.crashIn--; w.crashIn == 0 {
			w.crash([...]crash{kill, powerCut}[w.crashRNG.IntN(2)])
			w.history = append(w.history, fmt.Sprintf("(crash before %s %s)", op.Kind, op.Path))
		}
		if w.interfere != nil {
			err = w.interfere(op)
		}
		if err != nil && !errors.Is(err, memfs.ErrSkip) {
			w.history = append(w.history, fmt.Sprintf("(%s %s: %v)", op.Kind, op.Path, err))
			w.failedInStep, w.failedSinceSync, w.model.diskFailed = true, true, true
			w.model.settleUnsynced(doubtful)
		}
	})
	return err
}

// crash ends the broker for good. The caller holds mu.
func (w *workload) crash(cause crash) {
	w.wreck, w.wreckCause = w.machine.after(cause, w.crashRNG), cause
}

// examine tries a crash on a copy of the machine. The caller holds mu.
func (w *workload) examine(cause crash, moment string) {
	if w.violation != nil {
		return
	}
	if cause == powerCut {
		w.cuts++
	} else {
		w.kills++
	}
	e := examination{machine: w.machine.after(cause, w.crashRNG), model: w.model, cause: cause, useAtOnce: w.crashRNG.IntN(2) == 0}
	if err := w.examiner(&e); err != nil {
		w.violation = fmt.Errorf("%s %s: %w", cause, moment, err)
	}
}

func (w *workload) examineBoth(moment string) {
	w.examine(kill, moment)
	w.examine(powerCut, moment)
}
