package seglog

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// link is a mirror on a disk of its own, and the feed that a rig has for it.
type link struct {
	source *rig
	disk   *memfs.FS
	store  *Store
	mirror *Mirror
	feed   *Feed
	// sentBytes counts the bytes of segments.
	sentBytes int
}

func (r *rig) linkTo(disk *memfs.FS) *link {
	r.t.Helper()
	k := &link{source: r, disk: disk}
	k.connect()
	r.t.Cleanup(k.close)
	return k
}

func (k *link) connect() {
	options := k.source.options
	options.FS = k.disk
	k.store = NewStore(options)
	var err error
	k.mirror, err = k.store.OpenMirror(logDir)
	must(k.source.t, err)
	k.feed, err = k.source.NewFeed(k.mirror.Have())
	must(k.source.t, err)
}

func (k *link) close() {
	if k.store != nil {
		_ = k.mirror.Close() // a test may have broken the disk
		k.store.Close()
		k.store = nil
	}
}

func (k *link) send() error {
	var last *Commit
	err := k.feed.Send(func(head, data []byte) error {
		k.sentBytes += len(data)
		commit, err := k.mirror.Apply(slices.Concat(head, data))
		if commit != nil {
			last = commit
		}
		return err
	})
	if err == nil && last != nil {
		err = last.Wait()
	}
	return err
}

func (k *link) catchUp() {
	k.source.t.Helper()
	k.feed.Capture()
	err := k.send()
	if errors.Is(err, errDiverged) {
		k.close()
		k.connect()
		k.feed.Capture()
		err = k.send()
	}
	must(k.source.t, err)
}

// wantEqual cuts the mirror's power, and checks that it opens as a log with the same records.
func (k *link) wantEqual(rng *rand.Rand) {
	r := k.source
	r.t.Helper()
	promoted := r.on(k.disk.PowerCut(rng))
	promoted.options.BootID, promoted.logOptions.Retention = "elsewhere", Retention{}
	defer promoted.open().stop()
	must(r.t, r.flushed())
	wantOffsets(r.t, promoted.readFrom(1), r.readFrom(1))
	must(r.t, promoted.Verify(nil))
	promoted.wantNoDamage()
	original, copied := r.Stats(), promoted.Stats()
	if copied.Start != original.Start || original.Next > 1 && copied.Next < original.Next+reservedOffsets {
		r.t.Fatalf("the copy has %+v, and the original %+v", copied, original)
	}
}

func (r *rig) flushed() error {
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	return r.flush()
}

// churn makes one random change.
func (r *rig) churn(rng *rand.Rand) {
	r.t.Helper()
	r.stamp.Add(10)
	switch choice := rng.IntN(100); {
	case choice < 70:
		r.add(r.records(1+rng.IntN(3), pick(rng, 8, 300, 1200))...)
	case choice < 72:
		r.add(r.records(1, 600_000)...)
	case choice < 77:
		_, err := r.Purge()
		must(r.t, err)
	case choice < 85:
		must(r.t, r.Expire(r.stamp.Load()-60))
	case choice < 93:
		must(r.t, r.DropIf(func(first, _ int64) bool { return first%3 == 0 }))
	default:
		must(r.t, r.SkipTo(r.Stats().Next+100))
	}
}

func TestMirrorFollowsEveryKindOfChange(t *testing.T) {
	t.Parallel()
	for seed := range seedCount(8) {
		rng := seeded(seed)
		r := openRig(t, Options{}, workloadOptions(rng))
		k := r.linkTo(memfs.New())
		for range 15 {
			for range rng.IntN(8) {
				r.churn(rng)
			}
			// The log moves on while a round is being sent.
			k.feed.Capture()
			r.churn(rng)
			must(t, k.send())
			if rng.IntN(4) == 0 {
				k.close()
				k.disk = pick(rng, k.disk.Clone(), k.disk.PowerCut(rng))
				k.connect()
			}
			k.catchUp()
			k.wantEqual(rng)
		}
	}
}

func TestMirrorKeepsWhatItSyncedThroughAnyCrash(t *testing.T) {
	t.Parallel()
	for seed := range seedCount(2) {
		rng := seeded(seed)
		r := openRig(t, Options{}, workloadOptions(rng))
		k := r.linkTo(memfs.New())
		for range 6 {
			must(t, r.flushed())
			before := r.readFrom(1)
			for range 4 {
				r.churn(rng)
			}
			must(t, r.flushed())
			now := r.readFrom(1)
			cuts, kills := vfstest.Crashes(k.disk, rng, k.catchUp)
			for _, disk := range append(cuts, kills...) {
				promoted := r.on(disk.Clone())
				promoted.options.BootID, promoted.logOptions.Retention = "elsewhere", Retention{}
				held := promoted.open().readFrom(1)
				promoted.stop()
				for _, offset := range before {
					if slices.Contains(now, offset) && !slices.Contains(held, offset) {
						t.Fatalf("seed %d: offset %d is lost: %v", seed, offset, runsOf(held))
					}
				}
				again := r.linkTo(disk)
				again.catchUp()
				again.wantEqual(rng)
				again.close()
			}
		}
	}
}

func TestRolesChangeAndWhatDivergedIsDropped(t *testing.T) {
	t.Parallel()
	for seed := range seedCount(12) {
		rng := seeded(seed)
		leader, other := openRig(t, Options{}, workloadOptions(rng)), memfs.New()
		for range 5 {
			k := leader.linkTo(other)
			k.catchUp()
			for range rng.IntN(10) {
				leader.churn(rng)
			}
			k.catchUp()
			k.wantEqual(rng)
			k.close()
			successor := leader.on(other)
			for range rng.IntN(10) {
				leader.churn(rng)
			}
			other = pick(rng, leader.disk.Clone(), leader.disk.PowerCut(rng))
			leader.stop()
			successor.made, leader = leader.made, successor.open()
			t.Cleanup(leader.stop)
		}
	}
}

func TestReturningMirrorGetsOnlyWhatItLacks(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 50_000})
	r.fill(120, 1, 1000)
	first := r.linkTo(memfs.New())
	first.catchUp()
	before := r.Stats().Bytes
	r.fill(5, 1, 1000)
	k := r.linkTo(first.disk.PowerCut(seeded(1)))
	k.catchUp()
	wantEqual(t, "bytes sent", int64(k.sentBytes), r.Stats().Bytes-before)

	idle := r.linkTo(k.disk.Clone())
	r.on(idle.disk).wantNoChange(idle.catchUp)
}

func TestMirrorOfAFolderThatWasPutBackIsCopiedAnew(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(3, 1, 100)
	r.reopen()
	restored := r.killed()
	r.fill(3, 1, 100)
	k := r.linkTo(memfs.New())
	k.catchUp()

	restored.made = r.made
	defer restored.open().stop()
	restored.fill(4, 1, 100)
	again := restored.linkTo(k.disk.Clone())
	again.catchUp()
	again.wantEqual(seeded(1))
}

func TestMirrorGetsBackItsMissingFiles(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 3000})
	r.fill(9, 1, 1000)
	whole := r.linkTo(memfs.New())
	whole.catchUp()
	for _, file := range r.on(whole.disk).files("") {
		disk := whole.disk.Clone()
		must(t, disk.Remove(file))
		k := r.linkTo(disk)
		k.catchUp()
		k.wantEqual(seeded(1))
	}
}

func TestDamageInTheOriginalDoesNotStopTheFeed(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 5000})
	r.fill(10, 1, 1000)
	for i, file := range r.files(segmentSuffix) {
		vfstest.Edit(t, r.disk, file, vfstest.Flip([]int{1500, 3900, 500}[i]))
	}
	r.reopen()
	k := r.linkTo(memfs.New())
	for range 2 {
		k.catchUp()
		k.wantEqual(seeded(1))
	}
	wantEqual(t, "records", r.Stats().Records, 7)
}

func TestMirrorKnowsTheProducers(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.send("purged", 5)
	_, err := r.Purge()
	must(t, err)
	k := r.linkTo(memfs.New())
	k.catchUp()
	r.send("live", 7)
	k.catchUp()
	r.send("live", 8)
	must(t, r.flushed())

	promoted := r.on(k.disk.PowerCut(seeded(1))).open()
	defer promoted.stop()
	// The old leader has number 8, which it must forget along with the record.
	back := promoted.linkTo(r.disk.Clone())
	back.catchUp()
	for _, each := range []*rig{promoted.killed(), promoted.on(back.disk.Clone())} {
		each.open().wantStored("purged", []int64{5}, nil)
		each.wantStored("live", []int64{7, 8}, []int64{8})
		each.stop()
	}
}

func TestMirrorCompressesWhatTheOriginalDid(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.trickle(1000)
	k := r.linkTo(memfs.New())
	for _, want := range []bool{false, true} {
		k.catchUp()
		tried, err := k.mirror.Compress()
		must(t, err)
		wantEqual(t, "tried", tried, want)
		r.compressAll()
	}
	wantEqual(t, "bytes", k.store.Bytes(), r.store.Bytes())
	k.wantEqual(seeded(1))
	late := r.linkTo(memfs.New())
	late.catchUp()
	late.wantEqual(seeded(1))
}

// slowCopier answers when the test says so.
type slowCopier struct {
	mu      sync.Mutex
	waiting []func(error)
}

func (*slowCopier) Changed(int64) {}

func (c *slowCopier) Await(copied func(error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = append(c.waiting, copied)
}

func TestCommitsAndReadersWaitForTheCopies(t *testing.T) {
	copier := new(slowCopier)
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 3000, Copier: copier})
	var commits []*Commit
	for range 4 {
		commits = append(commits, r.add(r.records(1, 1000)...).Commit)
		must(t, r.flushed())
	}
	wantDone := func(count int) {
		t.Helper()
		for i, commit := range commits {
			done, _ := commit.Result()
			wantEqual(t, fmt.Sprint("commit ", i, " is done"), done, i < count)
		}
	}
	reader, woken := r.NewReader(1, nil), newAlarm()
	defer reader.Close()
	reader.Notify(woken)
	copier.waiting[1](nil)
	wantDone(0)
	_, err := reader.Next()
	wantError(t, err, io.EOF)

	copier.waiting[0](nil)
	wantDone(2)
	<-woken
	wantOffsets(t, r.read(reader, everything), []int64{1, 2})

	deposed := errors.New("deposed")
	copier.waiting[2](deposed)
	wantError(t, commits[2].Wait(), deposed)
	wantError(t, commits[3].Wait(), deposed)
	wantOffsets(t, r.readFrom(1), []int64{1, 2})
}

func TestReaderStopsWithinASealedSegmentThatIsPartlyCopied(t *testing.T) {
	copier := new(slowCopier)
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 3000, Copier: copier})
	for range 3 {
		r.add(r.records(1, 1000)...)
		must(t, r.flushed())
	}
	copier.waiting[0](nil)
	wantOffsets(t, r.readFrom(1), []int64{1})
}

func FuzzMirrorMessages(f *testing.F) {
	const separator = "\n--\n"
	r := openRig(f, Options{}, LogOptions{SegmentBytes: 200})
	r.send("a", 1, 2)
	feed, err := r.NewFeed(nil)
	must(f, err)
	feed.Capture()
	var messages []string
	must(f, feed.Send(func(head, data []byte) error {
		messages = append(messages, string(head)+string(data))
		return nil
	}))
	f.Add(strings.Join(messages, separator))
	f.Fuzz(func(t *testing.T, input string) {
		source := r.on(memfs.New())
		source.t = t
		defer source.open().stop()
		disk := memfs.New()
		disk.SetCapacity(1 << 20)
		k := source.linkTo(disk)
		for message := range strings.SplitSeq(input, separator) {
			_, _ = source.NewFeed([]byte(message)) // it must only not panic
			if _, err := k.mirror.Apply([]byte(message)); err != nil {
				break
			}
		}
		k.close()
		k.connect()
		k.catchUp()
		wantEqual(t, "records after following an empty log", k.mirror.log.Stats().Records, 0)
	})
}

func TestFormerOriginalGetsBackWhatDamageTook(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 100_000})
	r.fill(200, 1, 1000)
	k := r.linkTo(memfs.New())
	k.catchUp()
	vfstest.Edit(t, r.disk, r.files(segmentSuffix)[0], vfstest.Flip(1500))
	must(t, r.Verify(nil))
	promoted := r.on(k.disk.Clone()).open()
	defer promoted.stop()
	back := promoted.linkTo(r.disk.Clone())
	back.catchUp()
	back.wantEqual(seeded(1))
}

func TestNewMirrorNeedsLittleMoreRoomThanACompressedOriginal(t *testing.T) {
	const segmentBytes = 50_000
	r := openRig(t, Options{}, LogOptions{SegmentBytes: segmentBytes})
	r.trickle(4000)
	r.compressAll()
	k := r.linkTo(memfs.New())
	k.feed.Capture()
	must(t, k.feed.Send(func(head, data []byte) error {
		if got, most := k.store.Bytes(), r.store.Bytes()+2*segmentBytes; got > most {
			t.Fatalf("the mirror takes %d bytes, and the original %d", got, r.store.Bytes())
		}
		_, err := k.mirror.Apply(slices.Concat(head, data))
		return err
	}))
	k.wantEqual(seeded(1))
}

func TestMirrorThatCrashesWhileItCompressesCatchesUp(t *testing.T) {
	rng := seeded(1)
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 20_000})
	r.trickle(300)
	r.compressAll()
	k := r.linkTo(memfs.New())
	cuts, kills := vfstest.Crashes(k.disk, rng, k.catchUp)
	if len(r.on(k.disk).files(compressedSuffix)) == 0 {
		t.Fatal("nothing was compressed")
	}
	for _, disk := range append(cuts, kills...) {
		again := r.linkTo(disk)
		again.catchUp()
		again.wantEqual(rng)
		again.close()
	}
}
