package faults

import (
	"testing"
	"testing/synctest"

	"runnel/internal/config"
)

func TestWhatAReaderMissedOutlastsPowerCutsAndLeavesOutTheirGaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s", segmentBytes: 2 << 10, maxLength: 10})
		sent := len(r.publish("s", 8, 400))
		r.acknowledge("s", "behind", 3)
		r.node.tick()
		for round := range 3 {
			r.crash(powerCut)
			r.boot()
			held, _ := r.node.count("s")
			q, want := r.queue("s"), int64(max(sent-held-3, 0))
			if info := q.Info(); q.Bookmarks()[0].Missed != want || info.MissedBefore+info.DroppedUnread != want || round > 0 && want == 0 {
				t.Errorf("round %d: the bookmark has missed %d, and the stream counts %d and %d, want %d",
					round, q.Bookmarks()[0].Missed, info.MissedBefore, info.DroppedUnread, want)
			}
			sent += len(r.publish("s", 40, 400))
		}
	})
}
