package faults

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
)

const (
	year = 365 * 24 * time.Hour
	// lateness is how long after its limit of an hour a message may still be there.
	lateness = time.Hour / 10
)

var hourly = queueSpec{name: "s", segmentBytes: 2 << 10, maxAge: time.Hour}

// agingRig has a stream with several segments, all written just now.
func agingRig(t *testing.T) (*rig, []int) {
	r := runningRig(t, newMachine(config.SyncAlways), hourly)
	return r, r.publish("s", 20, 400)
}

// wantExpiryIn sees the given messages stay for all but a moment of that time,
// and go soon after it, leaving the others.
func (r *rig) wantExpiryIn(left time.Duration, expiring, others []int) {
	r.t.Helper()
	r.pass(left - 5*time.Second)
	r.wantHeld("s", slices.Concat(expiring, others))
	r.pass(lateness)
	r.wantHeld("s", others)
}

// bootIn1970 is the start of a box whose clock has no battery.
func (r *rig) bootIn1970(off time.Duration) (correct func()) {
	r.clock.Reboot(off)
	behind := r.clock.Wall().Sub(time.Unix(0, 0))
	r.clock.SetSynced(false)
	r.clock.StepWall(-behind)
	r.boot()
	return func() {
		r.clock.StepWall(behind)
		r.clock.SetSynced(true)
		r.node.tick()
	}
}

func TestAgesSurviveARestart(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r, ids := agingRig(t)
			for range 3 {
				r.pass(10 * time.Minute)
				how.end(r)
				r.boot()
				r.node.tick()
				r.wantHeld("s", ids)
			}
			r.wantExpiryIn(30*time.Minute, ids, nil)
		})
	}
}

func TestTimeWithTheBrokerStoppedCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ids := agingRig(t)
		r.clock.SetSynced(false)
		r.stop()
		r.clock.Advance(40 * time.Minute)
		r.boot()
		r.wantExpiryIn(20*time.Minute, ids, nil)
	})
}

func TestTimeSwitchedOffCountsBetweenRightClocks(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r, ids := agingRig(t)
			how.end(r)
			r.clock.Reboot(40 * time.Minute)
			r.boot()
			r.wantExpiryIn(20*time.Minute, ids, nil)
		})
	}
}

func TestTimeSwitchedOffCountsOnceTheClockIsCorrected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ids := agingRig(t)
		r.stop()
		correct := r.bootIn1970(2 * time.Hour)
		fresh := r.publish("s", 5, 400)
		r.pass(time.Minute)
		r.wantHeld("s", slices.Concat(ids, fresh))
		correct()
		r.wantHeld("s", fresh)
	})
}

func TestAWrongClockAtBootExpiresNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ids := agingRig(t)
		r.stop()
		r.clock.Reboot(0)
		r.clock.SetSynced(false)
		r.clock.StepWall(10 * year)
		r.boot()
		r.wantExpiryIn(time.Hour, ids, nil)
	})
}

func TestBootIn1970AndItsCorrectionExpireNothing(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r, older := agingRig(t)
			r.pass(20 * time.Minute)
			how.end(r)
			correct := r.bootIn1970(0)
			r.pass(10 * time.Minute)
			newer := r.publish("s", 20, 400)
			correct()
			got := r.wantHeld("s", slices.Concat(older, newer))
			if !slices.IsSortedFunc(got, func(a, b delivery) int { return int(a.offset - b.offset) }) {
				t.Errorf("offsets do not rise: %v", got)
			}
			r.wantExpiryIn(30*time.Minute, older, newer)
			r.wantExpiryIn(30*time.Minute-lateness, newer, nil)
		})
	}
}

func TestClockStepsNeitherHastenNorDelayExpiry(t *testing.T) {
	for name, steps := range map[string][]time.Duration{
		"forward":          {year},
		"back":             {-year},
		"forward and back": {year, -year},
		"back and forward": {-year, year},
	} {
		for _, how := range endings {
			runInBubble(t, name+"/"+how.name, func(t *testing.T) {
				r, ids := agingRig(t)
				for _, step := range steps {
					r.clock.StepWall(step)
					r.node.tick()
					ids = append(ids, r.publish("s", 5, 400)...)
					r.wantHeld("s", ids)
				}
				how.end(r)
				r.boot()
				r.wantExpiryIn(time.Hour, ids, nil)
			})
		}
	}
}

func TestQuietStreamsExpireAndFreeTheirSpace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxAge = 5 * time.Second
		r := runningRig(t, newMachine(config.SyncAlways),
			queueSpec{name: "few", maxAge: maxAge}, queueSpec{name: "many", segmentBytes: 2 << 10, maxAge: maxAge})
		few, many := r.publish("few", 3, 100), r.publish("many", 40, 400)
		r.pass(maxAge - time.Millisecond)
		r.wantHeld("few", few)
		seen := r.wantHeld("many", many)
		r.pass(5 * time.Second)
		r.wantHeld("few", nil)
		r.wantHeld("many", nil)
		for _, name := range r.segments() {
			if size := len(r.files()[name]); size > 0 {
				t.Errorf("%s still takes %d bytes", name, size)
			}
		}
		r.restart()
		if got := r.wantHeld("many", r.publish("many", 1, 100)); got[0].offset != seen[len(seen)-1].offset+1 {
			t.Errorf("offset %d follows %d", got[0].offset, seen[len(seen)-1].offset)
		}
	})
}

func TestATrickleExpiresInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxAge, allowed = 100 * time.Second, 110 * time.Second
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s", maxAge: maxAge})
		for range 150 {
			r.publish("s", 1, 20)
			r.pass(time.Second)
			held, _ := r.node.count("s")
			// One message a second makes the count the age of the oldest.
			if oldest := time.Duration(held) * time.Second; oldest > allowed || held < r.lastID && oldest < maxAge-time.Second {
				t.Fatalf("after %d seconds the oldest message is %v old", r.lastID, oldest)
			}
		}
	})
}
