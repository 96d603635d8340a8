package faults

import (
	"flag"
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
	"runnel/test/support/memfs"
)

var (
	wantedCuts = flag.Int("cuts", 1400, "the least number of power cuts to examine, over both sync modes and both kinds of queue")
	firstSeed  = flag.Uint64("seed", 1, "the seed of the first workload")
)

const scriptLength = 50

// runInBubble gives the workload the fake time that it needs. Each examination has a
// bubble of its own, so that the workload's broker stands still while its tickers run.
func (w *workload) runInBubble(t *testing.T, script []operation) (violation error) {
	requests, results := make(chan *examination), make(chan error)
	defer close(requests)
	go func() {
		for e := range requests {
			var err error
			synctest.Test(t, func(*testing.T) { err = e.run() })
			results <- err
		}
	}()
	w.examiner = func(e *examination) error {
		requests <- e
		return <-results
	}
	synctest.Test(t, func(*testing.T) { violation = w.run(script) })
	return violation
}

// family is a kind of workload.
type family struct {
	name         string
	newWorkload  func(syncMode string, seed uint64) *workload
	randomScript func(rng *rand.Rand, length int) []operation
}

var (
	streamFamily  = family{"streams", newWorkload, randomScript}
	classicFamily = family{"classic", newClassicWorkload, randomClassicScript}
	families      = []family{streamFamily, classicFamily}
)

// cutAtEveryOperation runs a random script with a power cut at each file operation.
func (f family) cutAtEveryOperation(t *testing.T, w *workload) error {
	w.cutEverywhere = true
	return w.runInBubble(t, f.randomScript(w.rng, scriptLength))
}

func TestPowerCutsKeepEveryPromise(t *testing.T) {
	for _, f := range families {
		for i, mode := range syncModes {
			t.Run(f.name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				var cuts, kills, workloads int
				for seed := *firstSeed; cuts*len(syncModes)*len(families) < *wantedCuts; seed++ {
					w := f.newWorkload(mode, seed+uint64(i)<<32) // other scripts for each mode
					if violation := f.cutAtEveryOperation(t, w); violation != nil {
						t.Fatalf("seed %d: %v", seed, violation)
					}
					cuts, kills, workloads = cuts+w.cuts, kills+w.kills, workloads+1
				}
				t.Logf("examined %d power cuts and %d kills in %d workloads", cuts, kills, workloads)
			})
		}
	}
}

// A short run of random scripts may miss an operation, so this script has them all.
func TestPowerCutsDuringEveryKindOfOperation(t *testing.T) {
	byBytes, byAge := workloadQueues[2], workloadQueues[3]
	script := append(tour(), remove(workloadQueues[1]),
		declare(byBytes), publish(byBytes), publish(byBytes), publish(byBytes), publish(byBytes), publish(byBytes), publish(byBytes),
		passThrough(byBytes), passThrough(byBytes), remove(byBytes),
		declare(byAge), publish(byAge), wait(40*time.Second), publish(byAge), wait(40*time.Second), wait(40*time.Second),
		crashNow(powerCut))
	for _, mode := range syncModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w, compactions := newWorkload(mode, 1), 0
			w.cutEverywhere = true
			w.interfere = func(op memfs.Op) error {
				if op.Kind == memfs.OpRename && path.Base(op.Path) == "bookmarks.tmp" {
					compactions++
				}
				return nil
			}
			if violation := w.runInBubble(t, script); violation != nil {
				t.Fatal(violation)
			}
			// Two queues get a bookmark file, which takes a rename too.
			if compactions <= 2 {
				t.Error("the script compacts no bookmark file")
			}
			t.Logf("examined %d power cuts and %d kills", w.cuts, w.kills)
		})
	}
}

// keptTour compresses segments that are kept for a reader, and then lets them go.
func keptTour() []operation {
	reader := subscription{queue: keptStream.name, tag: keptStream.retainFor, start: "first"}
	read := onQueue("catch up on", keptStream.name, func(w *workload, q *queueModel) error { return w.visit(q, reader, 0) })
	script := slices.Concat([]operation{declare(keptStream)}, slices.Repeat([]operation{publish(keptStream)}, 7))
	script = append(script, wait(40*time.Second), crashNow(powerCut))
	return append(append(script, slices.Repeat([]operation{read}, 6)...), wait(time.Second), publish(keptStream))
}

func onceTour() []operation {
	send := publish(onceStream)
	return []operation{
		declare(onceStream), send, send, publishUnconfirmed(onceStream), crashNow(kill), send, send, send,
		purge(onceStream), stopCleanly, send, crashNow(powerCut), send,
	}
}

func TestPowerCutsDuringCompressionRetentionAndDeduplication(t *testing.T) {
	for _, mode := range syncModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w, packed, dropped := newWorkload(mode, 1), 0, 0
			w.cutEverywhere = true
			w.interfere = func(op memfs.Op) error {
				if op.Kind == memfs.OpRename && path.Base(op.Path) == "packing.tmp" {
					packed++
				}
				if op.Kind == memfs.OpRemove && path.Ext(op.Path) == ".segz" && packed > 0 {
					dropped++
				}
				return nil
			}
			if violation := w.runInBubble(t, slices.Concat(onceTour(), keptTour())); violation != nil {
				t.Fatal(violation)
			}
			if packed == 0 || dropped == 0 {
				t.Errorf("the script compresses %d segments, and then drops %d", packed, dropped)
			}
			t.Logf("examined %d power cuts and %d kills", w.cuts, w.kills)
		})
	}
}

func TestPowerCutsExposeASkippedSync(t *testing.T) {
	ofFile := func(part string) func(memfs.Op) bool {
		return func(op memfs.Op) bool { return op.Kind == memfs.OpSync && strings.Contains(path.Base(op.Path), part) }
	}
	ofFolder := func(pattern string) func(memfs.Op) bool {
		return func(op memfs.Op) bool {
			matches, _ := path.Match(pattern, op.Path)
			return op.Kind == memfs.OpSyncDir && matches
		}
	}
	for _, c := range []struct {
		name    string
		skipped func(memfs.Op) bool
		want    string
	}{
		{"segment", ofFile(".seg"), "is lost"},
		{"manifest", ofFile("manifest"), "is back|is lost|a consumer has seen"},
		{"definitions", ofFile("definitions"), "a declared queue is missing"},
		{"bookmarks", ofFile("bookmarks"), "skips message|went back"},
		{"data folder", ofFolder(dataDir), "a declared queue is missing|is lost"},
		{"folder of queues", ofFolder(dataDir + "/queues"), "is lost|skips message"},
		{"queue's folder", ofFolder(dataDir + "/queues/*"), "is lost|skips message"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			want := regexp.MustCompile(c.want)
			for seed := range uint64(50) {
				w := newWorkload(config.SyncAlways, seed)
				// The model must notice by itself, without the broker's reports of damage.
				w.model.diskFailed = true
				w.interfere = func(op memfs.Op) error {
					if c.skipped(op) {
						return memfs.ErrSkip
					}
					return nil
				}
				if violation := streamFamily.cutAtEveryOperation(t, w); violation != nil && want.MatchString(violation.Error()) {
					t.Logf("seed %d: %v", seed, violation)
					return
				}
			}
			t.Errorf("no workload found %q", c.want)
		})
	}
}
