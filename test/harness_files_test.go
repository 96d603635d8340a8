package test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// segment is one segment file.
type segment struct {
	path        string
	firstOffset int
	bytes       int64
}

// queueFiles returns the sizes, by path, of the files in all queue folders
// whose names match a pattern.
func (b *broker) queueFiles(pattern string) map[string]int64 {
	b.t.Helper()
	paths, err := filepath.Glob(filepath.Join(b.dataDir, "queues", "*", pattern))
	must(b.t, err)
	sizes := map[string]int64{}
	for _, path := range paths {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // retention has just taken it
		}
		must(b.t, err)
		sizes[path] = info.Size()
	}
	return sizes
}

// segments lists the segment files, oldest first. Folders are not named after
// their queues, so the order only means something on a broker with one stream.
func (b *broker) segments() []segment {
	b.t.Helper()
	var segments []segment
	for path, size := range b.queueFiles("*.seg") {
		first, err := strconv.Atoi(strings.TrimSuffix(filepath.Base(path), ".seg"))
		must(b.t, err)
		segments = append(segments, segment{path, first, size})
	}
	slices.SortFunc(segments, func(a, b segment) int { return a.firstOffset - b.firstOffset })
	return segments
}

func (b *broker) newestSegment() segment {
	b.t.Helper()
	segments := b.segments()
	if len(segments) == 0 {
		b.t.Fatal("there is no segment file")
	}
	return segments[len(segments)-1]
}

// segmentBytes returns the size of all segment files together.
func (b *broker) segmentBytes() (total int64) {
	b.t.Helper()
	for _, s := range b.segments() {
		total += s.bytes
	}
	return total
}
