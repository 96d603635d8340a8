package journal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// In the sample, each entry takes 16 bytes. The first two are the snapshot.
var sampleEntries = []string{"one..", "two..", "three", "four.", "five."}

func entryAt(index int) int { return headerBytes + 16*index }

func sample(t testing.TB) *memfs.FS {
	fsys := memfs.New()
	l := openList(t, fsys)
	must(t, l.Rewrite(asBytes(sampleEntries[:2]...)))
	for _, entry := range sampleEntries[2:] {
		must(t, l.add(entry))
	}
	return fsys
}

func TestGoldenBytes(t *testing.T) {
	file, end := encodeFile(0x1234567, asBytes("first", "", "\xF5\xF6\xF7\x00"))
	vfstest.Golden(t, "journal.hex", file[:end+8])
	if len(file) != blockBytes {
		t.Errorf("%d bytes", len(file))
	}
}

func TestDamageIsClassifiedAndRecovered(t *testing.T) {
	const torn, damaged = true, false
	for name, c := range map[string]struct {
		harm func([]byte) []byte
		torn bool
		want string
	}{
		"last entry flipped":     {vfstest.Flip(entryAt(4) + 7), torn, "one..two..threefour."},
		"last entries zeroed":    {vfstest.Zero(entryAt(3), blockBytes), torn, "one..two..three"},
		"spare room flipped":     {vfstest.Flip(3000), torn, "one..two..threefour.five."},
		"middle entry flipped":   {vfstest.Flip(entryAt(2) + 7), damaged, "one..two..four.five."},
		"header zeroed":          {vfstest.Zero(0, headerBytes), damaged, "one..two..threefour.five."},
		"header and more zeroed": {vfstest.Zero(0, entryAt(1)+3), damaged, "threefour.five."},
		"snapshot's end zeroed":  {vfstest.Zero(entryAt(1), blockBytes), damaged, "one.."},
		"all zeroed":             {vfstest.Zero(0, blockBytes), damaged, ""},
		"emptied":                {vfstest.Cut(0), damaged, ""},
		"cut in the header":      {vfstest.Cut(7), damaged, ""},
		"cut in the snapshot":    {vfstest.Cut(entryAt(1)), damaged, "one.."},
		"cut between appends":    {vfstest.Cut(entryAt(3)), damaged, "one..two..three"},
		"last two flipped": {func(file []byte) []byte {
			return vfstest.Flip(entryAt(3) + 7)(vfstest.Flip(entryAt(4) + 7)(file))
		}, damaged, "one..two..three"},
		"entry misplaced": {func(file []byte) []byte {
			copy(file[entryAt(3):], file[entryAt(0):entryAt(1)])
			return file
		}, damaged, "one..two..threefive."},
		"entry of an earlier file": {func(file []byte) []byte {
			head, _ := decodeHeader(file)
			copy(file[entryAt(5):], appendFrame(nil, int64(entryAt(5)), head.salt^1, []byte("stale")))
			return file
		}, torn, "one..two..threefour.five."},
	} {
		t.Run(name, func(t *testing.T) {
			fsys := sample(t)
			vfstest.Edit(t, fsys, path, c.harm)
			l := openList(t, fsys)
			if got := strings.Join(l.entries, ""); got != c.want || l.found.Torn != c.torn || l.found.Damaged == c.torn {
				t.Errorf("found %q, torn %v, damaged %v", got, l.found.Torn, l.found.Damaged)
			}
			must(t, l.add("more"))
			wantClean(t, fsys, l.entries)
		})
	}
}

func TestNoLossGoesUnnoticed(t *testing.T) {
	file := vfstest.Read(t, sample(t), path)
	for position := range entryAt(5) + 1 {
		for bit := range 8 {
			flipped := bytes.Clone(file)
			flipped[position] ^= 1 << bit
			if found, _, _ := scan(flipped); len(found.Entries) < 4 || !found.Torn && !found.Damaged {
				t.Errorf("bit %d of byte %d: %+v", bit, position, found)
			}
		}
		if found, _, _ := scan(vfstest.Zero(position, blockBytes)(bytes.Clone(file))); !found.Torn && !found.Damaged {
			t.Errorf("zeroed from byte %d, the file looks clean", position)
		}
	}
}

func TestUnreadableSectorIsDamage(t *testing.T) {
	fsys := sample(t)
	l := openList(t, fsys)
	must(t, l.add(strings.Repeat("x", 1000)))
	must(t, l.add("last"))
	must(t, fsys.SetUnreadable(path, 0, 512))
	l = openList(t, fsys)
	if !l.found.Damaged || !slices.Equal(l.entries, []string{"last"}) {
		t.Errorf("found %q, damaged %v", l.entries, l.found.Damaged)
	}
	must(t, l.add("more"))
	wantClean(t, fsys, l.entries)
}

func TestPayloadCannotPassForAnEntry(t *testing.T) {
	const salt = 7
	// One of these lands at the position for which it was made.
	for position := range int64(64) {
		file, _ := encodeFile(salt, [][]byte{appendFrame(nil, position, salt, []byte("forged"))})
		clear(file[:headerBytes+1])
		if found, _, _ := scan(file); len(found.Entries) != 0 {
			t.Fatalf("found %q", found.Entries)
		}
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	fsys := sample(t)
	vfstest.Edit(t, fsys, path, func(file []byte) []byte {
		file[4]++
		binary.LittleEndian.PutUint32(file[16:], crc32.Checksum(file[:16], castagnoli))
		return file
	})
	if _, _, err := Open(fsys, path); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(vfstest.Read(f, sample(f), path)[:entryAt(6)], true, []byte("entry"))
	f.Add([]byte("\xF5\xF5\xF6\xF7"), false, []byte("\xF7\xF5"))
	f.Fuzz(func(t *testing.T, file []byte, padded bool, entry []byte) {
		if padded && len(file) < blockBytes {
			file = append(bytes.Clone(file), make([]byte, blockBytes-len(file))...)
		}
		fsys := memfs.New()
		vfstest.Write(t, fsys, path, file)
		if head, _ := decodeHeader(file); head.version > formatVersion {
			return
		}
		l := openList(t, fsys)
		must(t, l.add(string(entry)))
		wantClean(t, fsys, l.entries)
	})
}
