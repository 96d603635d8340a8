package seglog

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"runnel/test/support/memfs"
)

// fault fails a run of file operations, counted from the first.
type fault struct {
	err       error
	at, count int64
}

func TestFaultAtEveryFileOperation(t *testing.T) {
	inBothModes(t, func(t *testing.T, options Options) {
		for seed := range seedCount(1) {
			for _, f := range []fault{{err: syscall.EIO, count: 1}, {err: syscall.ENOSPC, count: 1}, {err: syscall.EIO, count: 6}} {
				t.Run(fmt.Sprint("seed ", seed, " ", f.count, " times ", f.err), func(t *testing.T) {
					for runWithFault(t, options, seed, f) {
						f.at++
					}
				})
			}
		}
	})
}

// runWithFault reports whether the workload got as far as the fault.
func runWithFault(t *testing.T, options Options, seed int, f fault) (reached bool) {
	defer func() {
		if t.Failed() {
			t.Logf("the fault began at operation %d", f.at)
		}
	}()
	rng, cuts := seeded(seed), seeded(int(f.at))
	w := newWorkload(newRig(t, options, workloadOptions(rng)), rng)
	defer w.stop()
	// A read that keeps failing is damage, which has tests of its own.
	readsToo := f.count == 1 && f.err == syscall.EIO //nolint:errorlint // never wrapped
	var operations atomic.Int64
	w.disk.SetHook(func(op memfs.Op) error {
		if readsToo || op.Kind.Changes() {
			if n := operations.Add(1) - 1; n >= f.at && n < f.at+f.count {
				return f.err
			}
		}
		return nil
	})
	survivesCrash := func() {
		for _, after := range []*rig{w.killed(), w.powerCut(cuts)} {
			must(t, after.open().Verify(nil))
			w.wantKept(after, w.promises)
			after.stop()
		}
	}
	for range 12 {
		errorsBefore := w.errors
		// With one fault there is always a way to make a failure final.
		if w.step(); w.errors > errorsBefore && f.count == 1 {
			survivesCrash()
		}
	}
	w.disk.SetHook(nil)

	if w.Log == nil {
		w.open()
	}
	w.errors = 0
	w.append()
	w.wait()
	w.collect()
	wantEqual(t, "failed calls once the fault is over", w.errors, 0)
	w.wantKept(w.rig, w.promises)
	survivesCrash()
	w.reopen()
	w.wantKept(w.rig, w.promises)
	return operations.Load() > f.at
}

// failNext fails the next operation of a kind on a file with the given suffix.
func (r *rig) failNext(kind memfs.Kind, suffix string, err error) {
	var failed atomic.Bool
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, suffix) && !failed.Swap(true) {
			return err
		}
		return nil
	})
}

func TestFailedSyncTakesLaterWritesWithIt(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 2, 10)
	entered, proceed := make(chan struct{}), make(chan struct{})
	first := r.add(r.records(2, 10)...).Commit
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind != memfs.OpSync {
			return nil
		}
		close(entered)
		<-proceed
		r.disk.SetHook(nil)
		return syscall.EIO
	})
	first.Notify(newAlarm())
	<-entered
	second := r.add(r.records(2, 10)...).Commit
	close(proceed)
	wantError(t, first.Wait(), syscall.EIO)
	wantError(t, second.Wait(), syscall.EIO)

	damage := r.takeDamage()
	wantEqual(t, "reports", len(damage), 1)
	wantEqual(t, "lost offsets", [2]int64{damage[0].FirstOffset, damage[0].NextOffset}, [2]int64{3, 7})
	r.fill(1, 1, 10)
	wantOffsets(t, r.readFrom(1), []int64{1, 2, 7})
	r.reopen()
	wantOffsets(t, r.readFrom(1), []int64{1, 2, 7})
	must(t, r.Verify(nil))
	r.wantNoDamage()
}

func TestPartOfAFailedWriteNeverComesBack(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 1, 10)
	r.disk.SetCapacity(r.disk.UsedBytes())
	_, err := r.Append(append(r.records(1, 10), r.records(1, 70<<10)...)) // its first batch fits
	wantError(t, err, syscall.ENOSPC)
	for seed := range 400 {
		after := r.powerCut(seeded(seed)).open()
		after.wantAll()
		after.stop()
	}
	wantEqual(t, "next offset", r.put(r.records(1, 10)...).First, 2)
}

func TestBadBlockIsNotWrittenAgain(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 1, 10)
	bad := r.active.path()
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpWrite && op.Path == bad {
			return syscall.EIO
		}
		return nil
	})
	_, err := r.Append(r.records(1, 10))
	wantError(t, err, syscall.EIO)
	r.fill(1, 1, 10)
	r.wantAll()
}

func TestIndexThatCouldNotBeWrittenIsKeptUntilItCanBe(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1000})
	r.failNext(memfs.OpWrite, indexSuffix, syscall.ENOSPC)
	r.fill(2, 1, 600)
	must(t, r.Verify(nil))
	r.reopen()
	must(t, r.Verify(nil))
	r.wantAll()
	r.wantNoDamage()
}

func TestFullDiskCanBeOpenedAndEmptied(t *testing.T) {
	stops := map[string]func(r *rig) *rig{
		"clean stop": func(r *rig) *rig { must(r.t, r.tryClose()); return r.on(r.disk) },
		"kill":       (*rig).killed,
		"power cut":  func(r *rig) *rig { return r.powerCut(seeded(3)) },
	}
	drops := map[string]func(r *rig) error{
		"purge":  func(r *rig) error { _, err := r.Purge(); return err },
		"expire": func(r *rig) error { return r.Expire(0) },
	}
	for stopName, stop := range stops {
		for dropName, drop := range drops {
			t.Run(stopName+" and "+dropName, func(t *testing.T) {
				r := openRig(t, Options{}, LogOptions{SegmentBytes: 20_000})
				r.disk.SetCapacity(200 << 10)
				for {
					receipt, err := r.tryAppend(r.records(1, 900))
					if err != nil {
						wantError(t, err, syscall.ENOSPC)
						break
					}
					must(t, receipt.Commit.Wait())
				}
				r.disk.SetCapacity(0) // not even freed blocks come back

				full := stop(r).open()
				defer full.stop()
				full.wantAll()
				must(t, drop(full))
				wantEqual(t, "records", full.Stats().Records, 0)
				if used := full.disk.UsedBytes(); used > 32<<10 {
					t.Errorf("%d bytes are still in use", used)
				}
				full.disk.SetCapacity(200 << 10)
				if first := full.put(full.records(1, 900)...).First; first <= int64(len(r.written)) {
					t.Errorf("offset %d is used again", first)
				}
				full.reopen()
				full.wantAll()
			})
		}
	}
}
