package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Segment is one segment file.
type Segment struct {
	Path        string
	FirstOffset int
	Bytes       int64
}

// QueueFiles returns the sizes, by path, of the files in all queue folders
// whose names match a pattern.
func (b *Broker) QueueFiles(pattern string) map[string]int64 {
	b.T.Helper()
	paths, err := filepath.Glob(filepath.Join(b.DataDir, "queues", "*", pattern))
	must(b.T, err)
	sizes := map[string]int64{}
	for _, path := range paths {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // retention has just taken it
		}
		must(b.T, err)
		sizes[path] = info.Size()
	}
	return sizes
}

// Segments lists the segment files, oldest first. Folders are not named after
// their queues, so the order only means something on a broker with one stream.
func (b *Broker) Segments() []Segment {
	b.T.Helper()
	var segments []Segment
	for path, size := range b.QueueFiles("*.seg") {
		first, err := strconv.Atoi(strings.TrimSuffix(filepath.Base(path), ".seg"))
		must(b.T, err)
		segments = append(segments, Segment{path, first, size})
	}
	slices.SortFunc(segments, func(a, b Segment) int { return a.FirstOffset - b.FirstOffset })
	return segments
}

func (b *Broker) NewestSegment() Segment {
	b.T.Helper()
	segments := b.Segments()
	if len(segments) == 0 {
		b.T.Fatal("there is no segment file")
	}
	return segments[len(segments)-1]
}

// SegmentBytes returns the size of all segment files together.
func (b *Broker) SegmentBytes() (total int64) {
	b.T.Helper()
	for _, s := range b.Segments() {
		total += s.Bytes
	}
	return total
}

// Fingerprint describes everything in a folder, by path, so that any write shows.
func Fingerprint(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var contents []byte
		if info.Mode().IsRegular() {
			contents, err = os.ReadFile(path)
		}
		found[path] = fmt.Sprintf("%v %d %x", info.Mode(), info.ModTime().UnixNano(), sha256.Sum256(contents))
		return err
	}))
	return found
}

// FlipBit returns the file's new contents.
func FlipBit(t *testing.T, path string, position int) []byte {
	t.Helper()
	contents, err := os.ReadFile(path)
	must(t, err)
	contents[position] ^= 1
	must(t, os.WriteFile(path, contents, 0o600))
	return contents
}
