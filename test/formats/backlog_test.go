package formats

import (
	"fmt"

	"runnel/internal/broker/uplink"
	"runnel/internal/config"
)

func (b *box) openLiveFirst() *uplink.Source {
	source, err := b.OpenSource(config.Forward{Name: "up", VHost: site, Queue: "behind", LiveFirst: true}, new(wakeFlag))
	b.must(err)
	return source
}

// sendAfterOutage adds messages, and has a link that comes back send so many. It returns their offsets.
func (b *box) sendAfterOutage(source *uplink.Source, added, count int) (offsets []int64) {
	for i := range added {
		b.publish("behind", named(1, fmt.Sprint(i))...)
	}
	source.Rewind()
	for tries := 0; len(offsets) < count && tries < 2*count; tries++ {
		some, err := source.Read(1, 1<<20)
		b.must(err)
		for _, m := range some {
			offsets = append(offsets, m.Offset)
			source.Confirm(m.ID)
		}
		source.Save()
	}
	return offsets
}

var backlogHolding = holding{
	name: "an uplink's backlog", since: 2,
	secondRun: func(b *box) {
		b.declareStream("behind")
		source := b.openLiveFirst()
		defer source.Close()
		b.sendAfterOutage(source, 70, 70)
		b.sendAfterOutage(source, 70, 16+51)
	},
	check: func(b *box) {
		source := b.openLiveFirst()
		defer source.Close()
		want(b, "what is left of it", fmt.Sprint(b.sendAfterOutage(source, 0, 10)), "[122 123 124]")
	},
}
