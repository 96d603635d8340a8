package seglog

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"io"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

const logDir = "/log"

// noise is what bodies are cut from. No byte is zero, so zeroing always shows.
var noise = func() []byte {
	data := make([]byte, 6<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return bytes.ReplaceAll(data, []byte{0}, []byte{1})
}()

// rig is a log on a disk in memory, with a clock that the test sets. Nothing is
// synced unless somebody asks.
type rig struct {
	*Log
	t          testing.TB
	disk       *memfs.FS
	options    Options
	logOptions LogOptions

	wall, stamp atomic.Int64
	// written holds every record that an append accepted, by offset.
	written map[int64]Record
	made    int

	damageMu sync.Mutex
	damage   []Damage
}

func newRig(t testing.TB, options Options, logOptions LogOptions) *rig {
	if options.SyncInterval == 0 {
		options.SyncInterval = time.Hour
	}
	options.BootID, options.Labels = "boot", commaLabels
	r := &rig{t: t, disk: memfs.New(), options: options, logOptions: logOptions, written: map[int64]Record{}}
	r.wall.Store(1_700_000_000_000)
	return r
}

// openRig returns an open rig that is stopped when the test ends.
func openRig(t testing.TB, options Options, logOptions LogOptions) *rig {
	t.Helper()
	r := newRig(t, options, logOptions).open()
	t.Cleanup(r.stop)
	return r
}

func commaLabels(header []byte, yield func([]byte)) {
	for len(header) > 0 {
		var label []byte
		label, header, _ = bytes.Cut(header, []byte(","))
		yield(label)
	}
}

// on returns a closed rig with the same settings and history, on another disk.
func (r *rig) on(disk *memfs.FS) *rig {
	other := &rig{t: r.t, disk: disk, options: r.options, logOptions: r.logOptions, written: maps.Clone(r.written), made: r.made}
	other.options.FS = nil
	other.wall.Store(r.wall.Load())
	other.stamp.Store(r.stamp.Load())
	return other
}

func (r *rig) killed() *rig { return r.on(r.disk.Clone()) }

func (r *rig) powerCut(rng *rand.Rand) *rig {
	other := r.on(r.disk.PowerCut(rng))
	other.options.BootID += "+"
	return other
}

func (r *rig) readOnly() *rig {
	other := r.on(r.disk)
	other.options.FS = vfs.ReadOnly(r.disk)
	return other
}

func (r *rig) tryOpen() error {
	options, logOptions := r.options, r.logOptions
	if options.FS == nil {
		options.FS = r.disk
	}
	options.Now = func() (int64, int64) { return r.wall.Load(), r.stamp.Load() }
	logOptions.OnDamage = func(d Damage) {
		r.damageMu.Lock()
		defer r.damageMu.Unlock()
		r.damage = append(r.damage, d)
	}
	store := NewStore(options)
	log, err := store.Open(logDir, logOptions)
	if r.Log = log; err != nil {
		store.Close()
	}
	return err
}

func (r *rig) open() *rig {
	r.t.Helper()
	must(r.t, r.tryOpen())
	return r
}

func (r *rig) tryClose() error {
	err := r.Close()
	r.store.Close()
	r.Log = nil
	return err
}

// stop closes the log, if it is open, whatever state the disk is in.
func (r *rig) stop() {
	if r.Log != nil {
		_ = r.tryClose()
	}
}

func (r *rig) reopen() {
	r.t.Helper()
	must(r.t, r.tryClose())
	r.open()
}

// takeDamage returns what was reported since the last call.
func (r *rig) takeDamage() []Damage {
	r.damageMu.Lock()
	defer r.damageMu.Unlock()
	damage := r.damage
	r.damage = nil
	return damage
}

func (r *rig) wantNoDamage() {
	r.t.Helper()
	if damage := r.takeDamage(); len(damage) > 0 {
		r.t.Fatalf("reported %v", damage)
	}
}

// records returns count records with bodies that differ from all earlier ones.
func (r *rig) records(count, bodyBytes int) []Record {
	records := make([]Record, count)
	for i := range records {
		r.made++
		records[i].Body = noise[r.made%(1<<20):][:bodyBytes]
	}
	return records
}

// tryAppend makes one call to Append, and notes what it wrote.
func (r *rig) tryAppend(records []Record) (Receipt, error) {
	receipt, err := r.Append(records)
	if err != nil {
		return receipt, err
	}
	for i, record := range records[:receipt.Count] {
		r.written[receipt.First+int64(i)] = record
	}
	return receipt, nil
}

// add appends all the records, and returns the last receipt.
func (r *rig) add(records ...Record) (receipt Receipt) {
	r.t.Helper()
	for len(records) > 0 {
		var err error
		receipt, err = r.tryAppend(records)
		must(r.t, err)
		records = records[receipt.Count:]
	}
	return receipt
}

// put is add, and waits for the sync.
func (r *rig) put(records ...Record) Receipt {
	r.t.Helper()
	receipt := r.add(records...)
	must(r.t, receipt.Commit.Wait())
	return receipt
}

// fill writes batches of count records each, and syncs them.
func (r *rig) fill(batches, count, bodyBytes int) {
	r.t.Helper()
	for range batches - 1 {
		r.add(r.records(count, bodyBytes)...)
	}
	r.put(r.records(count, bodyBytes)...)
}

// next returns the reader's next entry with its whole body, or nil at the end.
func next(reader *Reader) (*Entry, error) {
	for {
		entry, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, nil
		case err != nil:
			return nil, err
		case entry == nil:
			continue
		case entry.Body != nil:
			return entry, nil
		}
		body, err := reader.OpenBody()
		if err != nil {
			return nil, err
		}
		whole := *entry
		whole.Body = make([]byte, body.Size)
		err = readFull(body.File, whole.Body, body.Position)
		body.Close()
		return &whole, err
	}
}

func sameRecord(a, b Record) bool {
	return bytes.Equal(a.Exchange, b.Exchange) && bytes.Equal(a.Key, b.Key) &&
		bytes.Equal(a.Header, b.Header) && bytes.Equal(a.Body, b.Body)
}

// read returns the offsets of up to limit entries, each checked against what was written.
func (r *rig) read(reader *Reader, limit int) (offsets []int64) {
	r.t.Helper()
	for least := reader.Offset(); len(offsets) < limit; {
		entry, err := next(reader)
		if err != nil {
			r.t.Fatalf("reading offset %d: %v", reader.Offset(), err)
		}
		if entry == nil {
			break
		}
		want, ok := r.written[entry.Offset]
		if !ok || entry.Offset < least || entry.BodyBytes != len(want.Body) || !sameRecord(entry.Record, want) {
			r.t.Fatalf("offset %d (written: %v, expected from %d) is not what was written", entry.Offset, ok, least)
		}
		offsets, least = append(offsets, entry.Offset), entry.Offset+1
	}
	return offsets
}

const everything = 1 << 30

func (r *rig) readFrom(offset int64) []int64 {
	r.t.Helper()
	reader := r.NewReader(offset, nil)
	defer reader.Close()
	return r.read(reader, everything)
}

// offsetsFrom returns the written offsets from the given one on.
func (r *rig) offsetsFrom(first int64) []int64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.written)), func(offset int64) bool { return offset < first })
}

// wantAll checks that the log holds all that was written and not dropped.
func (r *rig) wantAll() {
	r.t.Helper()
	stats := r.Stats()
	want := r.offsetsFrom(stats.Start)
	wantOffsets(r.t, r.readFrom(1), want)
	wantEqual(r.t, "records", stats.Records, int64(len(want)))
}

// files returns the paths of the log's files with a suffix.
func (r *rig) files(suffix string) (paths []string) {
	r.t.Helper()
	entries, err := r.disk.List(logDir)
	must(r.t, err)
	for _, entry := range entries {
		if !entry.IsDir && strings.HasSuffix(entry.Name, suffix) {
			paths = append(paths, path.Join(logDir, entry.Name))
		}
	}
	return paths
}

func (r *rig) contents(path string) []byte {
	r.t.Helper()
	data, err := vfs.ReadFile(r.disk, path, 1<<30)
	must(r.t, err)
	return data
}

// overwrite changes a file in place, so that open descriptors see it too.
func (r *rig) overwrite(path string, data []byte) {
	r.t.Helper()
	file, err := r.disk.Open(path, vfs.Create)
	must(r.t, err)
	_, err = file.WriteAt(data, 0)
	must(r.t, errors.Join(err, file.Sync(), file.Close()))
}

// wantNoChange fails the test if action tries to change the disk.
func (r *rig) wantNoChange(action func()) {
	r.t.Helper()
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() {
			r.t.Errorf("unexpected %s of %s", op.Kind, op.Path)
		}
		return nil
	})
	defer r.disk.SetHook(nil)
	action()
}

// alarm is a Waker that counts.
type alarm chan struct{}

func newAlarm() alarm { return make(alarm, 16) }

func (a alarm) Wake() { a <- struct{}{} }

func inBothModes(t *testing.T, test func(t *testing.T, options Options)) {
	t.Run("synced", func(t *testing.T) { t.Parallel(); test(t, Options{}) })
	t.Run("unsynced", func(t *testing.T) { t.Parallel(); test(t, Options{ReadUnsynced: true}) })
}

var seeds = flag.Int("seeds", 0, "run the seeded tests with this many seeds")

func seedCount(usual int) int { return cmp.Or(*seeds, usual) }

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	if got != want {
		t.Helper()
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func wantOffsets(t testing.TB, got, want []int64) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got offsets %v, want %v", runsOf(got), runsOf(want))
	}
}

// runsOf shortens offsets to the first and last of each run.
func runsOf(offsets []int64) (runs [][2]int64) {
	for _, offset := range offsets {
		if n := len(runs); n > 0 && runs[n-1][1] == offset-1 {
			runs[n-1][1] = offset
		} else {
			runs = append(runs, [2]int64{offset, offset})
		}
	}
	return runs
}
