package replica

import (
	"fmt"
	"testing"
	"time"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func TestFullFollowerRejoinsOnceTheLeaderHoldsLess(t *testing.T) {
	t.Parallel()
	b, other := lead(t, memfs.New()), memfs.New()
	defer b.close()
	other.SetCapacity(20 << 20)
	const others = 30
	for i := range others {
		b.declare(fmt.Sprint("other-", i), nil)
	}
	large := b.declare("large", streamArguments())
	follower, stop := b.followWith(other)
	defer stop()
	b.awaitInSync()
	for range 100 {
		b.publish("large", 250_000, 0)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		if _, _, err := follower.Status(); vfs.IsFull(err) {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the follower does not say that it is full: %v", err)
		}
	}
	// These need room before the follower hears of what frees some.
	for i := range others {
		b.publish(fmt.Sprint("other-", i), 10, 0)
	}
	b.declare("new", nil)
	_, err := large.Purge()
	must(t, err)
	b.awaitInSync()
	b.wantCopy(other.PowerCut(vfstest.Rand(1)))
}
