package classic

import "runnel/internal/storage/diskguard"

const (
	lowOnDisk = "the disk is low on room"
	// maxLentBytes is the most that a round of several messages takes beyond what is spare.
	maxLentBytes = 256 << 10
)

// roundRoom is what a round of dead letters may write. They go on while
// publishers are blocked, since their own queue may be what fills the disk, and
// nothing can be freed until they reach a consumer.
type roundRoom struct {
	// spare is for any target. It leaves half the reserve to acknowledgements and deletes.
	spare int64
	// Beyond that, targets that are drained get a little at each tick: up to
	// lent, or one message of up to largest.
	lent, largest int64
}

func roomOn(disk *diskguard.Guard) roundRoom {
	spare, largest := disk.EmergencyRoom()
	return roundRoom{spare: spare, lent: min(largest, maxLentBytes, disk.SegmentSize()), largest: largest}
}

// lends reports whether a round that has written some bytes may write more to drained targets.
func (r roundRoom) lends(written, more int64) bool {
	return written == 0 && more <= r.largest || written+more <= r.lent
}
