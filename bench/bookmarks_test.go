package bench

import (
	"fmt"
	"path/filepath"
	"testing"

	"runnel/offsets"
)

// filledBookmarks returns a synced file on the real disk, its path and its tags.
func filledBookmarks(b *testing.B, count int) (file *offsets.File, path string, tags []string) {
	path = filepath.Join(b.TempDir(), "bookmarks")
	file, err := offsets.Open(path, offsets.Options{})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { file.Close() })
	for i := range count {
		tags = append(tags, fmt.Sprint("consumer-", i))
		if err := file.Put(offsets.Bookmark{Tag: tags[i]}); err != nil {
			b.Fatal(err)
		}
	}
	if err := file.Sync(); err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	return file, path, tags
}

func BenchmarkBookmarkPut(b *testing.B) {
	for _, count := range []int{1, 10_000} {
		b.Run(fmt.Sprint("tags=", count), func(b *testing.B) {
			file, _, tags := filledBookmarks(b, count)
			for i := 0; b.Loop(); i++ {
				if err := file.Put(offsets.Bookmark{Tag: tags[i%count], Offset: int64(i)}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkBookmarkPutAndSync(b *testing.B) {
	file, _, tags := filledBookmarks(b, 1)
	for i := int64(0); b.Loop(); i++ {
		if err := file.Put(offsets.Bookmark{Tag: tags[0], Offset: i}); err != nil {
			b.Fatal(err)
		}
		if err := file.Sync(); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkBookmarkChurn replaces the oldest tag each time, so it pays for compaction.
func BenchmarkBookmarkChurn(b *testing.B) {
	file, _, tags := filledBookmarks(b, 1000)
	for i := 0; b.Loop(); i++ {
		oldest := &tags[i%len(tags)]
		if err := file.Delete(*oldest); err != nil {
			b.Fatal(err)
		}
		*oldest = fmt.Sprint("newcomer-", i)
		if err := file.Put(offsets.Bookmark{Tag: *oldest}); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkBookmarkOpen(b *testing.B) {
	for _, count := range []int{1, 10_000} {
		b.Run(fmt.Sprint("tags=", count), func(b *testing.B) {
			_, path, _ := filledBookmarks(b, count)
			for b.Loop() {
				if _, err := offsets.Open(path, offsets.Options{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
