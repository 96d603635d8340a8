package seglog

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"runnel/test/support/memfs"
)

// crash is the disk at one instant, and what had been promised by then.
type crash struct {
	disk     *memfs.FS
	bootID   string
	powerCut bool
	promises
	// mayTear says that the crash can leave a write unfinished.
	mayTear bool
	where   string
}

// crashesDuring returns a kill and a power cut before each change that action
// makes to the disk.
func crashesDuring(r *rig, rng *rand.Rand, action func()) (crashes []crash) {
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() {
			where := fmt.Sprintf(" before %s of %s;", op.Kind, op.Path)
			crashes = append(crashes,
				crash{disk: r.disk.Clone(), bootID: r.options.BootID, where: "kill" + where},
				crash{disk: r.disk.PowerCut(rng), bootID: r.options.BootID + "+", powerCut: true, where: "power cut" + where})
		}
		return nil
	})
	defer r.disk.SetHook(nil)
	action()
	return crashes
}

func TestCrashAtEveryFileOperation(t *testing.T) {
	inBothModes(t, func(t *testing.T, options Options) {
		for seed := range seedCount(2) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				rng := seeded(seed)
				w := newWorkload(newRig(t, options, workloadOptions(rng)).open(), rng)
				// Each life starts from one of the crashes of the life before.
				for range 3 {
					crashes := w.runWithCrashes(7, w.step)
					for _, c := range crashes {
						w.checkCrash(c, 2)
					}
					if len(crashes) > 0 {
						w = w.resumeFrom(pick(rng, crashes...))
					}
				}
				w.stop()
			})
		}
	})
}

func TestCrashWithinALargeRecord(t *testing.T) {
	t.Parallel()
	w := newWorkload(openRig(t, Options{}, LogOptions{}), seeded(1))
	w.append()
	w.wait()
	w.collect()
	w.splitWrite = true
	for _, c := range w.runWithCrashes(1, func() { w.append(); w.wait() }) {
		w.checkCrash(c, 0)
	}
}

func (w *workload) runWithCrashes(steps int, step func()) (crashes []crash) {
	for range steps {
		before := w.promises
		for _, c := range crashesDuring(w.rig, w.rng, step) {
			c.promises = before
			c.written, c.start = w.promises.written, w.start
			c.mayTear = c.powerCut || w.splitWrite
			crashes = append(crashes, c)
		}
	}
	wantEqual(w.t, "failed calls", w.errors, 0)
	w.wantNoDamage()
	w.stop()
	return crashes
}

func (w *workload) after(c crash) *rig {
	r := w.on(c.disk.Clone())
	r.options.BootID = c.bootID
	return r
}

// checkCrash recovers from a crash, and from crashes of that recovery to the given depth.
func (w *workload) checkCrash(c crash, depth int) {
	defer func() {
		if w.t.Failed() {
			w.t.Log(c.where)
		}
	}()
	r := w.after(c)
	again := crashesDuring(r, w.rng, func() { r.open() })
	defer r.stop()
	held := w.wantKept(r, c.promises)
	must(w.t, r.Verify(nil))
	for _, damage := range r.takeDamage() {
		if !damage.Torn || !c.mayTear {
			w.t.Fatalf("reported %v", damage)
		}
	}
	stats := r.Stats()
	if !c.mayTear && !r.options.ReadUnsynced && stats.Next >= c.used+reservedOffsets/2 {
		w.t.Fatalf("a whole tail left a gap up to %d", stats.Next)
	}

	second := r.killed()
	second.wantNoChange(func() {
		second.open()
		defer second.stop()
		wantEqual(w.t, "stats after a second restart", second.Stats(), stats)
	})
	second.wantNoDamage()

	// What recovery showed to readers is as good as committed, and so is a new record.
	first := r.put(r.records(1, 8)...).First
	wantEqual(w.t, "first new offset", first, stats.Next)
	third := r.powerCut(w.rng)
	third.logOptions.Retention = Retention{}
	defer third.open().stop()
	start := r.Stats().Start
	held = slices.DeleteFunc(append(held, first), func(offset int64) bool { return offset < start })
	wantOffsets(w.t, third.readFrom(1), held)

	if depth > 0 && len(again) > 0 && w.rng.IntN(2) == 0 {
		nested := pick(w.rng, again...)
		nested.promises, nested.where = c.promises, c.where+" then "+nested.where
		nested.mayTear = c.mayTear || nested.powerCut
		w.checkCrash(nested, depth-1)
	}
}

// resumeFrom returns a workload that goes on with whatever survived a crash.
func (w *workload) resumeFrom(c crash) *workload {
	resumed := newWorkload(w.after(c).open(), w.rng)
	resumed.takeDamage()
	held, stats := w.wantKept(resumed.rig, c.promises), resumed.Stats()
	maps.DeleteFunc(resumed.rig.written, func(offset int64, _ Record) bool {
		return offset >= stats.Start && !slices.Contains(held, offset)
	})
	resumed.promises = c.promises
	resumed.promises.written, resumed.durable = stats.Next, stats.Next
	resumed.used = stats.Next
	return resumed
}

func TestKillKeepsWhatWasOnlyWritten(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.add(r.records(3, 100)...)
	after := r.killed().open()
	defer after.stop()
	after.wantAll()
	wantEqual(t, "next offset", after.Stats().Next, 4)
	after.wantNoDamage()
}

func TestCrashCheckNoticesAMissingSync(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 1, 100)
	r.disk.SetHook(func(memfs.Op) error { return memfs.ErrSkip })
	r.fill(1, 1, 100)
	for seed := range 50 {
		after := r.powerCut(seeded(seed)).open()
		held := after.readFrom(1)
		after.stop()
		if len(held) < 2 {
			return
		}
	}
	t.Error("no power cut lost a record that was never synced")
}

func TestIndexLeftByAKillNeverHidesLaterRecords(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1000})
	r.fill(1, 1, 100)
	r.reopen()
	for _, c := range crashesDuring(r, seeded(1), func() { r.fill(1, 1, 950) }) {
		second := r.on(c.disk)
		second.options.BootID = c.bootID
		small := second.open().put(second.records(1, 8)...).First
		third := second.killed().open()
		wantOffsets(t, third.readFrom(small), []int64{small})
		second.stop()
		third.stop()
	}
}
