// Package ranges keeps a set of integers as runs, so that a million
// consecutive offsets cost as little as one.
package ranges

import (
	"slices"
	"sort"
)

// Range is the integers from From up to, but not including, To.
type Range struct {
	From, To int64
}

// Len returns how many integers r holds.
func (r Range) Len() int64 { return r.To - r.From }

// Set is a set of integers. The zero value is empty. Adding at the top and
// removing at the bottom take constant time.
type Set struct {
	// runs are sorted and not empty, and no two touch.
	runs  []Range
	count int64
}

// Of returns the set of one range.
func Of(r Range) *Set {
	var s Set
	s.Add(r)
	return &s
}

// Len returns how many integers the set holds.
func (s *Set) Len() int64 { return s.count }

// Runs returns the set's runs in order. They are borrowed until it next changes.
func (s *Set) Runs() []Range { return s.runs }

// Clone returns a set that shares no memory with s.
func (s *Set) Clone() Set { return Set{slices.Clone(s.runs), s.count} }

// Min returns the lowest integer, if there is one.
func (s *Set) Min() (int64, bool) {
	if len(s.runs) == 0 {
		return 0, false
	}
	return s.runs[0].From, true
}

// Has reports whether the set holds n.
func (s *Set) Has(n int64) bool {
	runs := s.From(n)
	return len(runs) > 0 && runs[0].From <= n
}

// From returns the runs that hold n or anything higher, borrowed as by Runs.
func (s *Set) From(n int64) []Range {
	return s.runs[s.search(n):]
}

// search returns the index of the first run that holds n or anything higher.
func (s *Set) search(n int64) int {
	if len(s.runs) == 0 || s.runs[0].To > n {
		return 0
	}
	return sort.Search(len(s.runs), func(i int) bool { return s.runs[i].To > n })
}

// Add puts a range in the set.
func (s *Set) Add(r Range) {
	if n := len(s.runs); n > 0 && s.runs[n-1].To == r.From && r.To > r.From {
		s.runs[n-1].To = r.To
		s.count += r.Len()
		return
	}
	s.insert(r)
}

func (s *Set) insert(r Range) {
	if r.To <= r.From {
		return
	}
	first := s.search(r.From - 1)
	end := first
	for ; end < len(s.runs) && s.runs[end].From <= r.To; end++ {
		run := s.runs[end]
		r = Range{min(r.From, run.From), max(r.To, run.To)}
		s.count -= run.Len()
	}
	s.count += r.Len()
	s.runs = Splice(s.runs, first, end, []Range{r})
}

// Remove takes a range out of the set, and returns how many integers that removed.
func (s *Set) Remove(r Range) int64 {
	if r.To <= r.From {
		return 0
	}
	before := s.count
	first := s.search(r.From)
	end := first
	for ; end < len(s.runs) && s.runs[end].From < r.To; end++ {
		s.count -= s.runs[end].Len()
	}
	if end == first {
		return 0
	}
	kept := make([]Range, 0, 2)
	for _, rest := range [...]Range{{s.runs[first].From, r.From}, {r.To, s.runs[end-1].To}} {
		if rest.Len() > 0 {
			kept = append(kept, rest)
			s.count += rest.Len()
		}
	}
	s.runs = Splice(s.runs, first, end, kept)
	return before - s.count
}

// fewRuns is how many runs are added or removed one by one. More are done in one pass.
const fewRuns = 8

// Subtract takes all of other out of the set.
func (s *Set) Subtract(other *Set) {
	if len(other.runs) <= fewRuns {
		for _, r := range other.runs {
			s.Remove(r)
		}
		return
	}
	var rest Set
	for _, r := range s.runs {
		for _, hole := range other.From(r.From) {
			if hole.From >= r.To {
				break
			}
			rest.Add(Range{r.From, hole.From})
			r.From = hole.To
		}
		rest.Add(r)
	}
	*s = rest
}

// Merge puts all of other in the set.
func (s *Set) Merge(other *Set) {
	a, b := s.runs, other.runs
	if len(b) <= fewRuns {
		for _, r := range b {
			s.Add(r)
		}
		return
	}
	var both Set
	for len(a)+len(b) > 0 {
		if len(a) == 0 || len(b) > 0 && b[0].From < a[0].From {
			a, b = b, a
		}
		both.Add(a[0])
		a = a[1:]
	}
	*s = both
}

// Common returns the integers that are in both sets.
func (s *Set) Common(other *Set) Set {
	var common Set
	for _, r := range s.runs {
		for _, run := range other.From(r.From) {
			if run.From >= r.To {
				break
			}
			common.Add(Range{max(r.From, run.From), min(r.To, run.To)})
		}
	}
	return common
}

// Splice replaces list[first:end] with kept. Unlike slices.Replace, when the list
// shrinks it moves the shorter side, which in a queue is usually the front.
func Splice[T any](list []T, first, end int, kept []T) []T {
	drop := end - first - len(kept)
	if drop <= 0 || first >= len(list)-end {
		return slices.Replace(list, first, end, kept...)
	}
	copy(list[drop:], list[:first])
	copy(list[drop+first:], kept)
	clear(list[:drop])
	return list[drop:]
}
