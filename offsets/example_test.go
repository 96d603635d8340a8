package offsets_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"runnel/offsets"
)

func Example() {
	dir, err := os.MkdirTemp("", "offsets")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "bookmarks")

	file, err := offsets.Open(path, offsets.Options{})
	check(err)
	check(file.Put(offsets.Bookmark{Tag: "billing", Offset: 950}))
	check(file.Put(offsets.Bookmark{Tag: "audit", Offset: 12}))
	check(file.Put(offsets.Bookmark{Tag: "billing", Offset: 1001}))
	check(file.Close())

	file, err = offsets.Open(path, offsets.Options{})
	check(err)
	for _, bookmark := range file.List() {
		fmt.Println(bookmark.Tag, "resumes at", bookmark.Offset)
	}
	check(file.Close())
	// Output:
	// audit resumes at 12
	// billing resumes at 1001
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
