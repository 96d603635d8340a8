package load

import (
	"testing"

	"runnel/internal/bench/box"
)

func TestCountsFitTheDisk(t *testing.T) {
	dir := t.TempDir()
	room, err := box.Room(dir)
	if err != nil {
		t.Fatal(err)
	}
	// Other programs change the free space, so these leave wide margins.
	w := Workload{Name: "huge", Count: 1000, least: 1, bytesEach: room / 100}
	seen := []*broker{{dataDir: dir}, {dataDir: dir}}
	timed := &comparer{Plan: Plan{Duration: MinDuration}, brokers: seen}
	if most, err := timed.mostThatFits(w); err != nil || most < 25 || most > 75 {
		t.Errorf("two brokers may each store %d hundredths of the room, %v", most, err)
	}
	w.least = 900
	if most, err := timed.mostThatFits(w); err != nil || most != 0 {
		t.Errorf("a workload that cannot fit gets the count %d, %v", most, err)
	}

	fixed := &comparer{Plan: Plan{Scale: 1, Workloads: []Workload{w}}, brokers: seen}
	wantFailure(t, fixed.checkRoom(), "huge at scale 1 stores about")

	timed.brokers, w.least, w.bytesEach = []*broker{{}}, 1, mebibyte
	if most, err := timed.mostThatFits(w); err != nil || most != 256 {
		t.Errorf("a disk that cannot be seen gets %d MiB, %v", most, err)
	}
}

func TestForecastCountsRoundsAndBrokers(t *testing.T) {
	c := &comparer{brokers: []*broker{{}, {}}, Plan: Plan{Scale: 2, Workloads: []Workload{
		{Count: 10, bytesEach: 100},
		{Count: 10, bytesEach: 200, fillsOnce: true},
		{Count: 10, bytesEach: 9000, Needs: NeedsPrivate},
	}}}
	if got, err := c.forecast(); err != nil || got != (Forecast{WrittenBytes: 2*3*2000 + 2*4000, HeldBytes: 2 * 4000}) {
		t.Errorf("got %+v, %v", got, err)
	}
}
