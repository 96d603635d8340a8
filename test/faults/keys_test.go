package faults

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/filter"
	"runnel/internal/broker/queue"
	"runnel/internal/cluster/replica"
	"runnel/internal/config"
	"runnel/internal/ranges"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

const keepLast = "x-stream-keep-last"

// keysRetentions are the ways in which segments go. Without any, keys are still carried early.
var keysRetentions = [][]any{{"x-max-length", 5}, {"x-max-length-bytes", 6000}, {"x-max-age", "30s"}, {}}

func newKeysRig(t testing.TB, mode string, retention ...any) *keysRig {
	m := newMachine(mode)
	m.config.Storage.SegmentSize, m.config.Storage.CompressAfter = 4<<10, 20*time.Second
	return runningRig(t, m).keyed(append([]any{keepLast, "true"}, retention...)...)
}

// randomStep does what clients and operators do. A few keys change often, and many seldom.
func (r *keysRig) randomStep(rng *rand.Rand) {
	switch n := rng.IntN(100); {
	case n < 80:
		var versions []version
		for range 1 + rng.IntN(8) {
			bodyBytes := [...]int{0, 20, 300, 300, 600, 900}[rng.IntN(6)]
			if rng.IntN(200) == 0 {
				bodyBytes = 300 << 10 // too large for a reader to hold
			}
			versions = append(versions, r.next(fmt.Sprint("k", rng.IntN(1+rng.IntN(14))), bodyBytes))
		}
		r.offer(versions...)
	case n < 88:
		r.pass(time.Duration(rng.IntN(40)) * time.Second)
	case n < 98:
		r.settle()
	default:
		r.settle()
		r.changeModel(r.model.mayEndAll)
		if r.node.purge(keyedStream) == nil {
			r.changeModel(func() {
				for key := range r.model.allowed {
					r.model.allowed[key] = []version{ended}
				}
			})
		}
	}
}

// keysCut is a disk as a crash left it, and what had been promised by then.
type keysCut struct {
	machine *machine
	model   *keysModel
	at      string
}

// examine also writes to the recovered stream, which must not bring an old value back.
func (c keysCut) examine(t *testing.T) (violation error) {
	synctest.Test(t, func(t *testing.T) {
		r := &keysRig{rig: newRig(t, c.machine), model: c.model, changeModel: func(change func()) { change() }}
		r.lastID = 1 << 20
		r.boot()
		before, err := r.model.compare(r.node)
		if err != nil {
			violation = fmt.Errorf("%s: %w", c.at, err)
			return
		}
		r.set(5000, "later", "later", "later")
		r.restart()
		after, err := r.model.compare(r.node)
		delete(after, "later")
		if err != nil || !maps.Equal(before, after) {
			violation = fmt.Errorf("%s, and then a restart: the values were %v and are %v: %w", c.at, before, after, err)
		}
	})
	return violation
}

// cutKeys runs a random script, and takes a crash at one in every few file operations.
func cutKeys(t *testing.T, mode string, seed uint64, oneIn int, interfere func(memfs.Op) error) (cuts []keysCut) {
	synctest.Test(t, func(t *testing.T) {
		r := newKeysRig(t, mode, keysRetentions[seed%uint64(len(keysRetentions))]...)
		var mu sync.Mutex
		r.changeModel = func(change func()) {
			mu.Lock()
			defer mu.Unlock()
			change()
		}
		cutter := seeded(seed + 1)
		r.disk.SetHook(func(op memfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind.Changes() && cutter.IntN(oneIn) == 0 {
				cause := [...]crash{powerCut, powerCut, powerCut, kill}[cutter.IntN(4)]
				cuts = append(cuts, keysCut{r.after(cause, cutter), r.model.clone(), fmt.Sprintf("seed %d: %s before %s of %s", seed, cause, op.Kind, op.Path)})
			}
			return interfere(op)
		})
		rng := seeded(seed)
		for range scriptLength {
			r.randomStep(rng)
		}
		r.disk.SetHook(nil)
		r.wantValues()
	})
	return cuts
}

func inCopies(op memfs.Op, kind memfs.Kind) bool {
	return op.Kind == kind && path.Base(path.Dir(op.Path)) == "keys" && strings.Contains(op.Path, ".seg")
}

func TestPowerCutsKeepTheLastMessageOfEachKey(t *testing.T) {
	for i, mode := range syncModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			// A long run cuts at every operation, and a short one covers more scripts.
			oneIn := max(1, 20_000 / *wantedCuts)
			var examined, compactions int
			for seed := *firstSeed; examined < *wantedCuts/6 || seed < *firstSeed+uint64(len(keysRetentions)); seed++ {
				cuts := cutKeys(t, mode, seed+uint64(i)<<32, oneIn, func(op memfs.Op) error {
					if inCopies(op, memfs.OpRemove) {
						compactions++
					}
					return nil
				})
				for _, cut := range cuts {
					if violation := cut.examine(t); violation != nil {
						t.Fatal(violation)
					}
				}
				examined += len(cuts)
			}
			if compactions == 0 {
				t.Error("no copies were ever dropped")
			}
			t.Logf("examined %d crashes", examined)
		})
	}
}

func TestPowerCutsExposeASkippedSyncOfKeptMessages(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		for _, cut := range cutKeys(t, config.SyncAlways, seed*4, 20, func(op memfs.Op) error {
			if inCopies(op, memfs.OpSync) {
				return memfs.ErrSkip
			}
			return nil
		}) {
			if violation := cut.examine(t); violation != nil {
				t.Log(violation)
				return
			}
		}
	}
	t.Error("no key was lost")
}

func TestFailedWritesAndSyncsLoseNoKey(t *testing.T) {
	t.Parallel()
	for seed := range uint64(max(*wantedCuts/200, 1)) {
		runInBubble(t, fmt.Sprint(seed), func(t *testing.T) {
			r, rng := newKeysRig(t, config.SyncAlways, keysRetentions[seed%4]...), seeded(seed)
			var mu sync.Mutex
			faults := seeded(seed + 1)
			r.disk.SetHook(func(op memfs.Op) error {
				mu.Lock()
				defer mu.Unlock()
				if (op.Kind == memfs.OpWrite || op.Kind == memfs.OpSync) && strings.HasSuffix(op.Path, ".seg") && faults.IntN(15) == 0 {
					return syscall.ENOSPC
				}
				return nil
			})
			for range 2 * scriptLength {
				r.randomStep(rng)
			}
			r.disk.SetHook(nil)
			r.pass(time.Second)
			if values, counted := r.wantValues(), r.stream().Info().Keys; counted != int64(len(values)) {
				t.Errorf("the stream counts %d keys and has %d", counted, len(values))
			}
			r.crash(powerCut)
			r.boot()
			r.wantValues()
		})
	}
}

func TestAFullDiskDropsAllButTheCurrentValues(t *testing.T) {
	t.Parallel()
	for setting, limit := range spaceLimits {
		runInBubble(t, setting, func(t *testing.T) {
			m := newMachine(config.SyncAlways)
			limit(m)
			m.config.Storage.WhenFull = config.WhenFullDropOldest
			r := runningRig(t, m).keyed(keepLast, "true")
			// Under a quarter of the disk is current, so nothing is carried early.
			for round := range 300 {
				r.set(1000, fmt.Sprint("rare", round))
				r.set(2000, "hot", "hot", "hot", "hot")
				if reason, _ := r.node.alarm(); reason != "" {
					t.Fatalf("publishers are blocked in round %d: %s", round, reason)
				}
			}
			r.wantValues()

			// Once all is current, nothing can go.
			for i := 0; ; i++ {
				if reason, _ := r.node.alarm(); reason != "" {
					break
				}
				r.set(2000, fmt.Sprint("filler", i))
			}
			r.pass(time.Second)
			r.crash(powerCut)
			r.boot()
			r.wantValues()
			r.must(r.node.purge(keyedStream))
			if reason, _ := r.node.alarm(); reason != "" {
				t.Errorf("publishers are blocked after a purge: %s", reason)
			}
		})
	}
}

func TestADiskWithNoRoomAtAllStillLosesWhatIsNotCurrent(t *testing.T) {
	t.Parallel()
	runInBubble(t, "", func(t *testing.T) {
		r := newKeysRig(t, config.SyncAlways, "x-max-age", "10s")
		r.set(3000, "a", "a", "a", "b")
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite && strings.Contains(op.Path, "/keys/") || op.Kind == memfs.OpMkdir {
				return syscall.ENOSPC
			}
			return nil
		})
		// The first two segments expire alone.
		r.must(r.stream().ChangeRetention(keysTable("x-max-length", 2)))
		r.pass(time.Minute)
		if held, _ := r.node.count(keyedStream); held != 2 {
			t.Errorf("the stream has %d messages, want the two current ones", held)
		}
		r.wantValues()
		r.disk.SetHook(nil)
		r.pass(time.Second)
		r.crash(powerCut)
		r.boot()
		r.wantValues()
	})
}

type wakeChannel chan struct{}

func (c wakeChannel) Wake() {
	select {
	case c <- struct{}{}:
	default:
	}
}

// follow returns the values that a slow consumer has by the time it gets the key "end". It requeues some messages.
func follow(q *broker.Queue, start queue.PositionKind, rng *rand.Rand) (map[string]string, error) {
	woken := make(wakeChannel, 1)
	c, err := q.Consume(&queue.ConsumeOptions{Selection: queue.Selection{Start: queue.Position{Kind: start}}, FileBodyBytes: 400, Waker: woken})
	if err != nil {
		return nil, err
	}
	defer c.Close(true)
	values, last := map[string]string{}, int64(0)
	for values["end"] == "" {
		d := c.Next()
		if d == nil {
			c.Pause()
			<-woken
			continue
		}
		body, err := bodyOf(d)
		switch {
		case err != nil:
			return nil, err
		case !bytes.HasPrefix(body, append(bytes.Clone(d.Key), '=')), d.Redelivered != (d.Offset <= last):
			return nil, fmt.Errorf("got %.20q for key %s at offset %d, after %d", body, d.Key, d.Offset, last)
		case !d.Redelivered:
			values[string(d.Key)], last = string(body), d.Offset
		}
		offset := d.Offset
		c.Pause()
		if rng.IntN(10) == 0 {
			time.Sleep(time.Duration(rng.IntN(20)) * time.Millisecond)
			c.Settle(ranges.Range{From: offset, To: offset + 1}, queue.Requeued)
		}
	}
	return values, nil
}

func TestConsumersMissNoKeyWhileMessagesAreCarriedAndCompacted(t *testing.T) {
	t.Parallel()
	for seed := range uint64(max(*wantedCuts/500, 1)) {
		runInBubble(t, fmt.Sprint(seed), func(t *testing.T) {
			r, rng := newKeysRig(t, config.SyncAlways, "x-max-length", 10), seeded(seed)
			r.set(300, keyNames(150)...)
			q, views := r.stream(), make([]map[string]string, 20)
			var consumers sync.WaitGroup
			for i := range views {
				consumers.Go(func() {
					var err error
					if views[i], err = follow(q, [...]queue.PositionKind{queue.AtCurrent, queue.AtFirst}[i%2], seeded(seed<<8+uint64(i))); err != nil {
						t.Error(err)
					}
				})
				for range 25 {
					r.set(200+rng.IntN(400), fmt.Sprint("k", rng.IntN(100)), fmt.Sprint("k", rng.IntN(10)))
					time.Sleep(time.Duration(rng.IntN(2)) * time.Millisecond)
				}
			}
			r.set(10, "end")
			consumers.Wait()
			want := r.wantValues()
			for i, view := range views {
				if !maps.EqualFunc(view, want, func(body string, v version) bool { return body == string(v.body()) }) {
					t.Errorf("consumer %d ends with %d values that are not the %d current ones", i, len(view), len(want))
				}
			}
		})
	}
}

func TestAPatternReadsLittleButItsOwnKeys(t *testing.T) {
	t.Parallel()
	const devices, bodyBytes = 6000, 400
	runInBubble(t, "", func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.config.Storage.SegmentSize = 256 << 10
		r, rng := runningRig(t, m).keyed(keepLast, "true", "x-max-length", 2000), seeded(1)
		newest := map[int]version{}
		change := func(count int, deviceOf func(i int) int) {
			var batch []version
			for i := range count {
				device := deviceOf(i)
				newest[device] = r.next(fmt.Sprintf("site.%d.temp", device), bodyBytes*min(rng.IntN(10), 1))
				batch = append(batch, newest[device])
			}
			r.offer(batch...)
		}
		lookUp := func(device int) {
			pattern, err := filter.ParseKeys(amqp.String(fmt.Sprintf("*.%d.#", device)), 1)
			r.must(err)
			var got []byte
			r.must(r.stream().EachCurrent(pattern, func(found *queue.StoredMessage) bool {
				got = append(got, found.Body...)
				return true
			}))
			if !bytes.Equal(got, newest[device].body()) {
				t.Fatalf("device %d has %.30q, want %v", device, got, newest[device])
			}
		}
		change(devices, func(i int) int { return i })
		for range 30 {
			change(600, func(int) int { return rng.IntN(devices) })
			for range 20 {
				lookUp(rng.IntN(devices))
			}
		}
		r.pass(5 * time.Second) // which empties the read cache
		r.node.tick()
		r.node.tick()
		before := r.disk.Counts().ReadBytes
		lookUp(7)
		if read := r.disk.Counts().ReadBytes - before; read > devices*bodyBytes/2 {
			t.Errorf("one device took %d bytes of reading, and all have %d", read, devices*bodyBytes)
		}
	})
}

func TestDamageToKeptMessagesCostsOnlyTheirBatch(t *testing.T) {
	t.Parallel()
	runInBubble(t, "", func(t *testing.T) {
		r := newKeysRig(t, config.SyncAlways, "x-max-length", 1)
		for _, key := range keyNames(30) {
			r.set(1500, key)
		}
		values := r.wantValues()
		r.stop()
		for name, contents := range r.files() {
			if at := bytes.Index(contents, values["k7"].body()); at >= 0 {
				contents[at+100] ^= 1
				r.writeFile(name, contents)
			}
		}
		found, err := r.check()
		r.must(err)
		if len(found.problems) == 0 || !strings.Contains(found.problems[0], "/keys/") {
			t.Errorf("the check finds %q", found.problems)
		}
		r.boot()
		r.model.mayEndAll()
		left := r.wantValues()
		if left["k7"] != ended || len(left) < len(values)-2 {
			t.Errorf("%d of %d keys are left, and the damaged one is %v", len(left), len(values), left["k7"])
		}
		for range 60 {
			r.set(3000, "k7", "k8", "k9")
		}
		r.restart()
		r.wantValues()
	})
}

func TestLostCopiesAreMadeAgainFromTheMessagesThatAreLeft(t *testing.T) {
	t.Parallel()
	runInBubble(t, "", func(t *testing.T) {
		r := newKeysRig(t, config.SyncAlways)
		r.set(100, keyNames(10)...)
		for range 30 {
			r.set(1000, "hot")
		}
		copies := path.Join(r.stream().Env.Dir(), "keys")
		r.stop()
		if size, _ := vfs.TreeSize(r.disk, copies); size == 0 {
			t.Fatal("nothing was carried early")
		}
		r.must(vfs.RemoveTree(r.disk, copies))
		r.boot()
		r.wantValues()
	})
}

func TestKeepingCanBeTurnedOnAndOffThroughCrashes(t *testing.T) {
	t.Parallel()
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			m := newMachine(config.SyncAlways)
			m.config.Storage.SegmentSize = 4 << 10
			r := runningRig(t, m).keyed("x-max-length", 20)
			flood := func() {
				for range 40 {
					r.set(1000, "hot")
				}
			}
			change := func(keep string) {
				r.must(r.stream().ChangeRetention(keysTable(keepLast, keep)))
				how.end(r.rig)
				r.boot()
			}
			r.set(100, "a", "b", "a")
			change("true")
			flood()
			r.wantValues()

			// The stream misses a's end, so its old value must not come back.
			change("false")
			r.set(0, "a")
			flood()
			r.model.allowed["b"] = []version{ended}
			change("true")
			r.wantValues()
			r.stop()
			r.wantSound()
		})
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestABackupHasEveryKeyThoughRetentionRunsMeanwhile(t *testing.T) {
	t.Parallel()
	runInBubble(t, "", func(t *testing.T) {
		r := newKeysRig(t, config.SyncAlways, "x-max-length", 40)
		r.set(3000, keyNames(60)...)
		promised, rng := r.model.clone(), seeded(1)
		var archive bytes.Buffer
		r.must(replica.WriteBackup(t.Context(), r.node.broker, writerFunc(func(data []byte) (int, error) {
			for range 50 {
				v := r.next(fmt.Sprint("k", rng.IntN(60)), 3000)
				promised.sending(v)
				r.offer(v)
			}
			return archive.Write(data)
		})))
		r.stop()
		r.disk, r.model = memfs.New(), promised
		r.must(vfs.EnsureDir(r.disk, dataDir))
		_, err := replica.ReadBackup(&archive, r.disk, dataDir, func(_, _ int64) {})
		r.must(err)
		r.boot()
		r.wantValues()
	})
}

func TestKeepingWritesLittleAndAStartReadsOnlyTheKeys(t *testing.T) {
	t.Parallel()
	const segmentBytes, bodyBytes, keys, messages = 32 << 10, 500, 1000, 20_000
	for name, retention := range map[string][]any{"short": {"x-max-length", 100}, "unlimited": {}} {
		runInBubble(t, name, func(t *testing.T) {
			m := newMachine(config.SyncAlways)
			m.config.Storage.SegmentSize = segmentBytes
			r, rng := runningRig(t, m).keyed(append([]any{keepLast, "true"}, retention...)...), seeded(1)
			r.set(bodyBytes, keyNames(keys)...)
			for range messages / 50 {
				var batch []version
				for range 50 {
					batch = append(batch, r.next(fmt.Sprint("k", rng.IntN(keys)), bodyBytes))
				}
				r.offer(batch...)
			}
			r.pass(time.Second)
			if written := r.disk.Counts().WrittenBytes; written > 4*messages*bodyBytes {
				t.Errorf("%d bytes were written for %d", written, messages*bodyBytes)
			}
			idle := r.disk.Counts().Writes
			r.pass(time.Second)
			if writes := r.disk.Counts().Writes - idle; writes > 0 {
				t.Errorf("an idle stream wrote %d times", writes)
			}
			r.stop()
			before := r.disk.Counts().ReadBytes
			r.boot()
			if read := r.disk.Counts().ReadBytes - before; read > 9*keys*bodyBytes {
				t.Errorf("a start read %d bytes for keys of %d", read, keys*bodyBytes)
			}
			r.wantValues()
		})
	}
}
