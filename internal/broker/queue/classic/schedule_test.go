package classic

import (
	"math/rand/v2"
	"testing"

	"runnel/internal/ranges"
)

func TestAScheduleGivesTheSoonestHoweverLittleItKeeps(t *testing.T) {
	const most = 16
	rng, c := rand.New(rand.NewPCG(1, 0)), newSchedule()
	waiting, nextID := map[int64]int64{}, int64(1)
	add := func(s slot) {
		c.add(s)
		if len(c.soonest) > most {
			c.keep(most / 2)
		}
	}
	refill := func() {
		for _, stretch := range c.beginReading() {
			if !stretch.before(c.horizon) {
				c.postpone(stretch)
				continue
			}
			for id, due := range waiting {
				if id/stretchIDs == stretch.id/stretchIDs {
					add(slot{due, id})
				}
			}
		}
	}
	for step := 0; step < 2000 || len(waiting) > 0; step++ {
		switch choice := rng.IntN(100); {
		case choice == 0:
			var ids ranges.Set
			for id := range waiting {
				ids.Add(ranges.Range{From: id, To: id + 1})
			}
			c.forget(&ids)
		case choice < 55 && step < 2000:
			nextID += 1 + rng.Int64N(100)
			waiting[nextID] = rng.Int64N(50)
			add(slot{waiting[nextID], nextID})
		case len(waiting) > 0:
			if len(c.soonest) == 0 {
				refill()
			}
			want := lastSlot
			for id, due := range waiting {
				if s := (slot{due, id}); s.before(want) {
					want = s
				}
			}
			if got := c.pop(); got != want {
				t.Fatalf("step %d: got %v, want %v", step, got, want)
			}
			delete(waiting, want.id)
		}
	}
}
