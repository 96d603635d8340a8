package seglog

import (
	"bytes"
	"encoding/hex"
	"flag"
	"os"
	"path"
	"slices"
	"testing"

	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

var (
	goldenIdentity = identity{base: 1, salt: 0x0123456789ABCDEF, baseTime: 1_700_000_000_000, baseStamp: 5000}
	goldenRecords  = []Record{
		{Exchange: []byte("sensors"), Key: []byte("north"), Header: []byte("red,green"), Body: []byte("first")},
		{Exchange: []byte("sensors"), Key: []byte("north"), Header: []byte("red,green"), Body: []byte("second")},
		{Exchange: []byte("sensors"), Key: []byte("south")},
		{Body: []byte("in a later batch")},
	}
)

// goldenFiles encodes goldenRecords as a sealed segment, its index and a manifest entry.
func goldenFiles() (segmentFile, indexFile, entry []byte) {
	id := goldenIdentity
	seg, x := &segment{summary: emptySummary(id)}, new(index)
	e := encoder{labeler: newLabeler(commaLabels)}
	segmentFile = id.header()
	from := []*origin{nil, {key: producerKey{1, 2, 3}, sequences: []int64{77}}}
	for i, records := range [][]Record{goldenRecords[:3], goldenRecords[3:]} {
		at := batch{
			position: seg.size, first: seg.next, syncedTo: segmentHeaderBytes,
			time: id.baseTime - int64(i)*300, stamp: id.baseStamp + int64(i)*20,
		}
		segmentFile = e.encode(slices.Grow(segmentFile, 1000), &id, at, from[i], records, 1000)
		seg.add(&e.batches[0].batch)
		x.add(&e.batches[0].batch, &e.batches[0].labels)
	}
	seg.sealed = true
	state := logState{start: 1, next: 5, reserved: 1 + reservedOffsets, open: true, bootID: "boot", marks: marks{from[1].key: {sequence: 77, next: 5}}}
	return id.appendEndMark(segmentFile, seg.size), encodeIndex(&seg.summary, x), encodeManifestEntry(&state, []*segment{seg})
}

// plant returns a closed rig with the given first segment. A nil index or
// manifest entry leaves that file out.
func plant(t testing.TB, segmentFile, indexFile, entry []byte) *rig {
	r := newRig(t, Options{}, LogOptions{})
	t.Cleanup(r.stop)
	must(t, vfs.EnsureDir(r.disk, logDir))
	r.overwrite(segmentPath(logDir, 1, segmentSuffix), segmentFile)
	if indexFile != nil {
		r.overwrite(segmentPath(logDir, 1, indexSuffix), indexFile)
	}
	if entry != nil {
		manifest, _, err := journal.Open(r.disk, path.Join(logDir, manifestName))
		must(t, err)
		must(t, manifest.Rewrite([][]byte{entry}))
	}
	return r
}

func TestGoldenBytes(t *testing.T) {
	segmentFile, indexFile, entry := goldenFiles()
	for name, data := range map[string][]byte{"segment": segmentFile, "index": indexFile, "manifest-entry": entry} {
		file, got := "testdata/"+name+".hex", []byte(hex.Dump(data))
		if *update {
			must(t, os.WriteFile(file, got, 0o644))
		}
		want, err := os.ReadFile(file)
		must(t, err)
		if !bytes.Equal(got, want) {
			t.Errorf("%s: got\n%swant\n%s", file, got, want)
		}
	}

	r := plant(t, segmentFile, indexFile, entry).open()
	for i, record := range goldenRecords {
		r.written[int64(i+1)] = record
	}
	r.wantAll()
	must(t, r.Verify(nil))
	r.wantNoDamage()
}

// forge returns a segment whose batches have the given payloads and right checksums.
func forge(payloads ...[]byte) []byte {
	id := goldenIdentity
	data := id.header()
	for _, payload := range payloads {
		position := len(data)
		data = append(append(data, make([]byte, frameBytes)...), payload...)
		id.putFrame(data[position:], nil, int64(position))
	}
	return id.appendEndMark(data, int64(len(data)))
}

// payloadWith returns a batch at an offset, with a one-byte record for each of bodies.
func payloadWith(offset byte, attributes []byte, bodies string) []byte {
	payload := appendSized([]byte{byte(len(bodies)), 0, offset - 1, 0, 0, 0}, attributes)
	for _, body := range []byte(bodies) {
		payload = append(payload, 1<<fieldCount, body)
	}
	return payload
}

// openEntry is the manifest entry of a log that has just made its first segment.
func openEntry() []byte {
	state := logState{start: 1, next: 1, reserved: 1 + reservedOffsets, open: true, bootID: "boot"}
	return encodeManifestEntry(&state, []*segment{{summary: emptySummary(goldenIdentity)}})
}

func TestIgnorableAttributesAndEmptyBatchesAreSkipped(t *testing.T) {
	ignorable := []byte{2, 3, 'a', 'b', 'c', 40, 0}
	r := plant(t, forge(
		payloadWith(1, ignorable, "ab"), payloadWith(3, ignorable, ""), payloadWith(3, nil, "c"), payloadWith(4, ignorable, ""),
	), nil, openEntry()).open()
	r.written = map[int64]Record{1: {Body: []byte("a")}, 2: {Body: []byte("b")}, 3: {Body: []byte("c")}}
	r.fill(1, 1, 10)
	wantOffsets(t, r.readFrom(1), []int64{1, 2, 3, 4})
	must(t, r.SkipTo(10))
	r.reopen()
	must(t, r.Verify(nil))
	r.wantAll()
	r.wantNoDamage()
}

func TestRequiredAttributeIsRefusedUntouched(t *testing.T) {
	data := forge(payloadWith(1, nil, "a"), payloadWith(2, []byte{2, 0, 3, 1, 'x'}, "b"))
	newest := plant(t, data, nil, openEntry())
	newest.wantNoChange(func() { wantError(t, newest.tryOpen(), ErrUnsupported) })

	seg := &segment{summary: summary{identity: goldenIdentity, size: int64(len(data) - frameBytes), next: 3, count: 2, sealed: true}}
	x := &index{blocks: []block{{first: 1, next: 3, position: segmentHeaderBytes, end: seg.size}}}
	sealed := plant(t, data, encodeIndex(&seg.summary, x), encodeManifestEntry(&logState{start: 1, next: 3}, []*segment{seg}))
	sealed.wantNoChange(func() {
		_, err := next(sealed.open().NewReader(2, nil))
		wantError(t, err, ErrUnsupported)
		wantError(t, sealed.Verify(nil), ErrUnsupported)
	})
	sealed.wantNoDamage()
}
