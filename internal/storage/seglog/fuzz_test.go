package seglog

import (
	"errors"
	"testing"
)

// exercise uses a log made of arbitrary bytes, which must neither panic nor
// hang, and must take new records above all that it returns.
func exercise(t *testing.T, r *rig) {
	err := r.tryOpen()
	if errors.Is(err, ErrUnsupported) {
		return
	}
	must(t, err)
	// An index that lies may cost records, so only order is checked before Verify.
	scan(t, r, &Selection{Labels: [][]byte{[]byte("red")}})
	scan(t, r, nil)
	_, _ = r.Last(2)
	_, _ = r.AtTime(goldenIdentity.baseTime)
	if err := r.Verify(nil); errors.Is(err, ErrUnsupported) {
		return
	}
	highest := scan(t, r, nil)
	if r.Stats().Next > maxOffset-reservedOffsets-1 {
		return
	}
	first := r.put(r.records(1, 8)...).First
	if first <= highest {
		t.Fatalf("offset %d follows %d", first, highest)
	}
	wantOffsets(t, r.readFrom(first), []int64{first})
	r.reopen()
	wantOffsets(t, r.readFrom(first), []int64{first})
}

// scan reads until the end or an error, and returns the last offset.
func scan(t *testing.T, r *rig, selection *Selection) (last int64) {
	reader := r.NewReader(1, selection)
	defer reader.Close()
	for {
		entry, _ := next(reader)
		if entry == nil {
			return last
		}
		if entry.Offset <= last {
			t.Fatalf("offset %d follows %d", entry.Offset, last)
		}
		last = entry.Offset
	}
}

func FuzzSegment(f *testing.F) {
	segmentFile, indexFile, sealedEntry := goldenFiles()
	for setting := range uint8(3) {
		f.Add(segmentFile, setting)
	}
	f.Fuzz(func(t *testing.T, data []byte, setting uint8) {
		files := [][2][]byte{{indexFile, sealedEntry}, {nil, openEntry()}, {nil, nil}}[setting%3]
		exercise(t, plant(t, data, files[0], files[1]))
	})
}

func FuzzChecksummedBatches(f *testing.F) {
	f.Add(payloadWith(1, nil, "ab"), payloadWith(3, []byte{2, 1, 0}, "c"))
	f.Add([]byte{1, 0, 0, 0, 0, 0, 0, 1<<fieldCount | fieldMask, 1, 't', 1, 'k', 3, 'r', 'e', 'd', 'b'}, payloadWith(9, nil, ""))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		exercise(t, plant(t, forge(first, second), nil, openEntry()))
	})
}

func FuzzIndex(f *testing.F) {
	segmentFile, indexFile, entry := goldenFiles()
	f.Add(indexFile, false)
	f.Add(indexFile[:len(indexFile)-4], true)
	f.Fuzz(func(t *testing.T, data []byte, addChecksum bool) {
		if addChecksum {
			data = appendChecksum(data[:len(data):len(data)])
		}
		r := plant(t, segmentFile, data, entry)
		exercise(t, r)
		wantEqual(t, "records", r.Stats().Records, int64(len(goldenRecords)+1))
	})
}

// The journal has its own target for the bytes around an entry.
func FuzzManifestEntry(f *testing.F) {
	segmentFile, indexFile, entry := goldenFiles()
	f.Add(entry, true)
	f.Add(openEntry(), false)
	f.Fuzz(func(t *testing.T, entry []byte, indexed bool) {
		if indexed {
			exercise(t, plant(t, segmentFile, indexFile, entry))
		} else {
			exercise(t, plant(t, segmentFile, nil, entry))
		}
	})
}
