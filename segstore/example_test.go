package segstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"runnel/segstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "segstore")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	log, err := segstore.Open(dir, segstore.Options{MaxBytes: 100 << 20})
	check(err)
	defer log.Close()

	offsets, err := log.Append(
		segstore.Record{Key: []byte("north"), Body: []byte("21.5")},
		segstore.Record{Key: []byte("south"), Body: []byte("23.0")},
	)
	check(err) // now they survive a power cut

	reader := log.NewReader(offsets[0])
	defer reader.Close()
	for {
		entry, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		fmt.Printf("%d %s %s\n", entry.Offset, entry.Key, entry.Body)
	}
	// Output:
	// 1 north 21.5
	// 2 south 23.0
}

// A reader follows the end of a log that another goroutine appends to.
func ExampleReader_Wait() {
	dir, err := os.MkdirTemp("", "segstore")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	log, err := segstore.Open(dir, segstore.Options{})
	check(err)
	defer log.Close()

	reader := log.NewReader(log.Stats().Next)
	defer reader.Close()
	go func() {
		_, err := log.Append(segstore.Record{Body: []byte("door opened")})
		check(err)
	}()

	entry, err := reader.Next()
	for errors.Is(err, io.EOF) {
		check(reader.Wait(context.Background()))
		entry, err = reader.Next()
	}
	check(err)
	fmt.Printf("%s\n", entry.Body)
	// Output: door opened
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
