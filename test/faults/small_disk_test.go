package faults

import (
	"testing"
	"testing/synctest"

	"runnel/internal/config"
)

func TestSegmentsOnASmallDiskAreAQuarterOfTheReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.disk.SetCapacity(smallDiskBytes)
		r := runningRig(t, m, durableQueue)
		r.restart()
		r.publish(durableQueue.name, 100, 2<<10)
		files, reserve := r.files(), r.node.broker.Disk().ReserveBytes
		for _, name := range r.segments() {
			if size := int64(len(files[name])); size > reserve/4 {
				t.Errorf("%s has %d bytes, and the reserve is %d", name, size, reserve)
			}
		}
	})
}
