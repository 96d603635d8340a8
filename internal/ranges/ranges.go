// Package ranges keeps sets and maps of integers as runs, so that a million
// consecutive offsets cost as little as one.
package ranges

import (
	"iter"
	"math"
	"slices"
)

// Range is the integers from From up to, but not including, To.
type Range struct {
	From, To int64
}

// Len returns how many integers r holds.
func (r Range) Len() int64 { return r.To - r.From }

func (r Range) within(bounds Range) Range {
	return Range{max(r.From, bounds.From), min(r.To, bounds.To)}
}

// Everything is the range of all integers that a set can hold.
var Everything = Range{math.MinInt64, math.MaxInt64}

// Set is a set of integers. The zero value is empty. Its costs are those of a [Map].
type Set struct {
	members Map[struct{}]
}

// Of returns the set of one range.
func Of(r Range) *Set {
	var s Set
	s.Add(r)
	return &s
}

// Len returns how many integers the set holds.
func (s *Set) Len() int64 { return s.members.count }

// RunCount returns how many runs they make.
func (s *Set) RunCount() int { return s.members.RunCount() }

// All yields the set's runs in order. The set must not change meanwhile.
func (s *Set) All() iter.Seq[Range] { return s.Within(Everything) }

// Within is All for the part of the set that lies within bounds.
func (s *Set) Within(bounds Range) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		for run := range s.members.Within(bounds) {
			if !yield(run.Range) {
				return
			}
		}
	}
}

// Runs returns a copy of the set's runs, in order.
func (s *Set) Runs() []Range {
	if s.Len() == 0 {
		return nil
	}
	runs := make([]Range, 0, s.RunCount())
	for run := range s.members.Within(Everything) {
		runs = append(runs, run.Range)
	}
	return runs
}

// Clone returns a set that shares no memory with s.
func (s *Set) Clone() Set { return Set{s.members.Clone()} }

// First returns the lowest run, which is empty if the set is.
func (s *Set) First() Range { return s.members.First(math.MinInt64).Range }

// FirstFrom is First for the part of the set from n on.
func (s *Set) FirstFrom(n int64) Range {
	if s.Len() == 0 {
		return Range{}
	}
	run := s.members.First(n).Range
	if run.Len() > 0 {
		run.From = max(run.From, n)
	}
	return run
}

// Min returns the lowest integer, if there is one.
func (s *Set) Min() (int64, bool) { return s.First().From, s.Len() > 0 }

// Has reports whether the set holds n.
func (s *Set) Has(n int64) bool { return s.HasAll(Range{n, n + 1}) }

// HasAll reports whether the set holds all of a range that is not empty.
func (s *Set) HasAll(r Range) bool {
	run := s.members.First(r.From)
	return run.From <= r.From && r.To <= run.To
}

// HasAny reports whether the set holds any of a range.
func (s *Set) HasAny(r Range) bool {
	run := s.members.First(r.From).Range
	return run.within(r).Len() > 0
}

// Add puts a range in the set.
func (s *Set) Add(r Range) { s.members.Put(r, struct{}{}) }

// Remove takes a range out of the set, and returns how many integers that removed.
func (s *Set) Remove(r Range) int64 { return s.members.Remove(r) }

// Subtract takes all of other out of the set.
func (s *Set) Subtract(other *Set) {
	if other.RunCount() >= s.RunCount() {
		common := s.Common(other)
		other = &common
	}
	for r := range other.All() {
		s.Remove(r)
	}
}

// Merge puts all of another set in this one.
func (s *Set) Merge(other *Set) {
	for r := range other.All() {
		s.Add(r)
	}
}

// Common returns the integers that are in both sets.
func (s *Set) Common(other *Set) (common Set) {
	if other.RunCount() < s.RunCount() {
		s, other = other, s
	}
	for r := range s.All() {
		for run := range other.Within(r) {
			common.Add(run)
		}
	}
	return common
}

// Splice replaces list[first:end] with kept. Unlike slices.Replace, when the list
// shrinks it moves the shorter side, which in a queue is usually the front.
// It also adds far less to the binary for each type. kept must not be a part of the list.
func Splice[T any](list []T, first, end int, kept []T) []T {
	drop := end - first - len(kept)
	if drop <= 0 || first >= len(list)-end {
		length, longest := len(list), len(list)+max(-drop, 0)
		list = slices.Grow(list, longest-length)[:longest]
		copy(list[end-drop:], list[end:length])
		copy(list[first:], kept)
		clear(list[length-drop:])
		return list[:length-drop]
	}
	copy(list[drop:], list[:first])
	copy(list[drop+first:], kept)
	clear(list[:drop])
	return list[drop:]
}
