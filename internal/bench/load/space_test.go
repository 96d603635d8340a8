package load

import (
	"testing"

	"runnel/internal/bench/box"
	"runnel/internal/bench/task"
	"runnel/internal/units"
)

func TestCountsFitTheDisk(t *testing.T) {
	dir := t.TempDir()
	room, err := box.Room(dir)
	if err != nil {
		t.Fatal(err)
	}
	// Other programs change the free space, so these leave wide margins.
	w := Workload{Name: "huge", Count: 1000, least: 1, bytesEach: room / 100}
	seen := []*broker{{Target: Target{DataDir: dir}}, {Target: Target{DataDir: dir}}}
	timed := &comparer{Plan: Plan{Duration: MinDuration}, brokers: seen}
	if most := timed.mostThatFits(w); most < 25 || most > 75 {
		t.Errorf("two brokers may each store %d hundredths of the room", most)
	}
	w.least = 900
	if most := timed.mostThatFits(w); most != 0 {
		t.Errorf("a workload that cannot fit gets the count %d", most)
	}

	fixed := &comparer{Plan: Plan{Scale: 1, Workloads: []Workload{w}}, brokers: seen}
	err = task.Run(t.Context(), func(g *task.Group) {
		fixed.Group = g
		fixed.checkRoom()
	})
	wantFailure(t, err, "huge at scale 1 stores about")

	timed.brokers, w.least, w.bytesEach = []*broker{{}}, 1, units.MiB
	if most := timed.mostThatFits(w); most != 256 {
		t.Errorf("a disk that cannot be seen gets %d MiB", most)
	}
}

func TestForecastCountsRoundsAndBrokers(t *testing.T) {
	c := &comparer{brokers: []*broker{{}, {}}, Plan: Plan{Scale: 2, Workloads: []Workload{
		{Count: 10, bytesEach: 100},
		{Count: 10, bytesEach: 200, fillsOnce: true},
		{Count: 10, bytesEach: 9000, Needs: NeedsPrivate},
	}}}
	if got := c.forecast(); got != (Forecast{WrittenBytes: 2*3*2000 + 2*4000, HeldBytes: 2 * 4000}) {
		t.Errorf("got %+v", got)
	}
}
