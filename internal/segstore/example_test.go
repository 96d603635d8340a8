package segstore_test

import (
	"errors"
	"fmt"
	"io"
	"os"

	"runnel/internal/segstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "segstore")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	store := segstore.NewStore(segstore.Options{})
	defer store.Close()
	log, err := store.Open(dir, segstore.LogOptions{})
	check(err)
	defer log.Close()

	records := []segstore.Record{
		{Key: []byte("north"), Body: []byte("21.5")},
		{Key: []byte("south"), Body: []byte("23.0")},
	}
	for len(records) > 0 {
		receipt, err := log.Append(records)
		check(err)
		check(receipt.Commit.Wait()) // now they survive a power cut
		records = records[receipt.Count:]
	}

	reader := log.NewReader(1, nil)
	defer reader.Close()
	for {
		entry, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		if entry != nil {
			fmt.Printf("%d %s %s\n", entry.Offset, entry.Key, entry.Body)
		}
	}
	// Output:
	// 1 north 21.5
	// 2 south 23.0
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
