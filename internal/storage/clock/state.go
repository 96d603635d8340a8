package clock

import (
	"encoding/binary"
	"math"
	"slices"
)

const (
	// maxPastBoots keeps an entry to a few hundred bytes.
	maxPastBoots = 32
	// stepMillis is how far the skew may wander before that counts as a step.
	stepMillis = 500

	flagRunning     = 1
	flagTrusted     = 2
	flagEverTrusted = 4
)

// state is what the file holds. All times are in milliseconds, and a skew is
// the wall clock minus the run clock.
type state struct {
	bootID     string
	run        int64 // the run clock when this was written
	runAtBoot  int64 // the run clock minus the time since boot
	running    bool  // stamps past run may have been given out
	trusted    bool  // the wall clock has been trusted in this boot
	hasLowSkew bool
	lowSkew    int64      // the lowest of the latest trusted boot
	highSkew   int64      // the highest of this boot, if trusted
	past       []pastBoot // oldest first; never changed in place
}

// pastBoot says that every message stamped up to lastStamp was written no later
// than the date stamp + skew.
type pastBoot struct{ lastStamp, skew int64 }

// nextBoot returns the state with which another boot begins.
func (s state) nextBoot(bootID string, sinceBoot, latestStamp int64) state {
	last := max(s.run, latestStamp)
	// The extra millisecond, which no reboot can beat, keeps the boots' stamps apart.
	next := state{bootID: bootID, runAtBoot: last + 1 - sinceBoot, hasLowSkew: s.hasLowSkew, lowSkew: s.lowSkew, past: s.past}
	if s.trusted {
		ended := pastBoot{lastStamp: s.run, skew: s.highSkew}
		if s.running {
			ended.lastStamp = last
		}
		next.past = thin(append(slices.Clone(s.past), ended))
	}
	return next
}

// thin forgets a boot if there are too many. Its messages then get the next
// boot's skew and so look younger. It picks the boot where that error is the
// smallest share of the time switched off since.
func thin(past []pastBoot) []pastBoot {
	if len(past) <= maxPastBoots {
		return past
	}
	newest := past[len(past)-1].skew
	victim, leastError := 1, math.Inf(1)
	for i := 1; i < len(past)-1; i++ {
		share := float64(past[i+1].skew-past[i-1].skew) / float64(max(1, newest-past[i-1].skew))
		if share < leastError {
			victim, leastError = i, share
		}
	}
	return slices.Delete(past, victim, victim+1)
}

// observe notes a trusted skew, and reports whether it is news.
func (s *state) observe(skew int64) bool {
	switch {
	case !s.trusted:
		s.trusted, s.hasLowSkew, s.lowSkew, s.highSkew = true, true, skew, skew
	case skew < s.lowSkew-stepMillis:
		s.lowSkew = skew
	case skew > s.highSkew+stepMillis:
		s.highSkew = skew
	default:
		return false
	}
	return true
}

func (s *state) forgetWallClock() {
	s.trusted, s.hasLowSkew, s.lowSkew, s.highSkew, s.past = false, false, 0, 0, nil
}

// creditTimeOff raises a cutoff that counts running time only.
func (s *state) creditTimeOff(cutoff int64) int64 {
	if !s.hasLowSkew {
		return cutoff
	}
	best := cutoff
	for _, boot := range s.past {
		best = max(best, min(boot.lastStamp, cutoff+s.timeOffSince(boot.skew)))
	}
	return best
}

// timeOffSince allows that either skew may have wandered.
func (s *state) timeOffSince(skew int64) int64 { return s.lowSkew - skew - 2*stepMillis }

func (s *state) encode() []byte {
	entry := []byte{flagIf(s.running, flagRunning) | flagIf(s.trusted, flagTrusted) | flagIf(s.hasLowSkew, flagEverTrusted)}
	for _, number := range [...]int64{s.run, s.runAtBoot, s.lowSkew, s.highSkew, int64(len(s.past))} {
		entry = binary.AppendVarint(entry, number)
	}
	for _, boot := range s.past {
		entry = binary.AppendVarint(binary.AppendVarint(entry, boot.lastStamp), boot.skew)
	}
	return append(entry, s.bootID...)
}

func flagIf(condition bool, flag byte) byte {
	if condition {
		return flag
	}
	return 0
}

func decodeState(entry []byte) (state, bool) {
	if len(entry) == 0 {
		return state{}, false
	}
	flags, rest, ok := entry[0], entry[1:], true
	next := func() int64 {
		number, n := binary.Varint(rest)
		if n <= 0 {
			ok = false
			return 0
		}
		rest = rest[n:]
		return number
	}
	s := state{running: flags&flagRunning != 0, trusted: flags&flagTrusted != 0, hasLowSkew: flags&flagEverTrusted != 0}
	s.run, s.runAtBoot, s.lowSkew, s.highSkew = next(), next(), next(), next()
	count := next()
	if count < 0 || count > maxPastBoots {
		return state{}, false
	}
	for range count {
		s.past = append(s.past, pastBoot{lastStamp: next(), skew: next()})
	}
	s.bootID = string(rest)
	return s, ok
}
