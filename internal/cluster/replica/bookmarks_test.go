package replica

import (
	"fmt"
	"testing"

	"runnel/test/support/memfs"
)

func TestAFollowerDeletesOneOfManyBookmarks(t *testing.T) {
	b, disk := lead(t, memfs.New()), memfs.New()
	stream := b.declare("stream", streamArguments())
	for i := range 100 {
		_, err := stream.SetBookmark(fmt.Sprint("reader-", i), firstPosition)
		must(t, err)
	}
	defer b.follow(disk)()
	b.awaitCaughtUp()
	must(t, stream.DeleteBookmark("reader-7"))
	b.awaitCaughtUp()
	b.wantCopy(disk.Clone())
}
