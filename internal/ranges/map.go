package ranges

import (
	"iter"
	"slices"
	"sort"
)

// maxBlockRuns bounds how many runs one change moves.
const maxBlockRuns = 128

// Run is consecutive integers that have one value.
type Run[V comparable] struct {
	Value V
	Range
}

// Map gives values to integers. The zero value is empty. Changes at the top and
// the bottom take constant time, and others a search and a short copy.
//
// Its runs are sorted and not empty, and no two with one value touch. They lie in
// blocks, which are numbered from 0. Only an empty map has an empty block.
type Map[V comparable] struct {
	// top is the last block, and lower the others, if it ever had any.
	top   []Run[V]
	lower *blocks[V]
	count int64
}

type blocks[V comparable] struct {
	list [][]Run[V]
	runs int
}

// Len returns how many integers have a value.
func (m *Map[V]) Len() int64 { return m.count }

// RunCount returns how many runs they make.
func (m *Map[V]) RunCount() int {
	if m.lower == nil {
		return len(m.top)
	}
	return len(m.top) + m.lower.runs
}

// Clone returns a map that shares no memory with m.
func (m *Map[V]) Clone() Map[V] {
	clone := Map[V]{top: slices.Clone(m.top), count: m.count}
	if m.topBlock() > 0 {
		clone.lower = &blocks[V]{runs: m.lower.runs}
		for _, block := range m.lower.list {
			clone.lower.list = append(clone.lower.list, slices.Clone(block))
		}
	}
	return clone
}

// First returns the whole of the first run that holds n or anything higher, or an empty run.
func (m *Map[V]) First(n int64) Run[V] {
	if m.lower == nil && len(m.top) > 0 && m.top[0].To > n {
		return m.top[0]
	}
	b, i := m.search(n)
	if block := m.block(b); i < len(block) {
		return block[i]
	}
	return Run[V]{}
}

// Within yields, in order, the parts of runs that lie within bounds. The map must not change meanwhile.
func (m *Map[V]) Within(bounds Range) iter.Seq[Run[V]] {
	return func(yield func(Run[V]) bool) {
		for b, i := m.search(bounds.From); b <= m.topBlock(); b, i = b+1, 0 {
			for _, run := range m.block(b)[i:] {
				run.Range = run.within(bounds)
				if run.Len() <= 0 || !yield(run) {
					return
				}
			}
		}
	}
}

// Put gives a value to a range, in place of any that it had.
func (m *Map[V]) Put(r Range, value V) {
	if r.To > r.From && !m.Extend(r, value) {
		m.put(Run[V]{value, r})
	}
}

// Extend is Put for a range that continues the last run, and otherwise reports false. It is small enough to be inlined.
func (m *Map[V]) Extend(r Range, value V) bool {
	if len(m.top) == 0 {
		return false
	}
	last := &m.top[len(m.top)-1]
	if last.To != r.From || last.Value != value {
		return false
	}
	last.To = r.To
	m.count += r.To - r.From
	return true
}

func (m *Map[V]) put(added Run[V]) {
	if n := len(m.top); n < maxBlockRuns && (n == 0 || m.top[n-1].To <= added.From) {
		m.top = append(m.top, added)
		m.count += added.Len()
		return
	}
	m.Remove(added.Range)
	m.count += added.Len()
	b, i := m.search(added.From)
	block := m.block(b)
	before := m.runBefore(b, i)
	joinsBefore := before != nil && before.To == added.From && before.Value == added.Value
	joinsAfter := i < len(block) && block[i].From == added.To && block[i].Value == added.Value
	switch {
	case joinsBefore && joinsAfter:
		before.To = block[i].To
		m.setBlock(b, Splice(block, i, i+1, nil))
	case joinsBefore:
		before.To = added.To
	case joinsAfter:
		block[i].From = added.From
	default:
		m.insert(b, i, added)
	}
}

// Remove takes the values from a range, and returns how many integers had one.
func (m *Map[V]) Remove(r Range) int64 {
	before := m.count
	if before == 0 || r.To <= r.From {
		return 0
	}
	// A queue that is used in order has one run, and takes from its front.
	if only := &m.top[0]; only.Len() == before && r.From <= only.From {
		only.From = max(only.From, min(r.To, only.To))
		m.count = only.Len()
		if m.count == 0 {
			m.top[0], m.top = Run[V]{}, m.top[:0]
		}
		return before - m.count
	}
	for more := true; more; {
		more = m.removeInBlock(r)
	}
	return before - m.count
}

// removeInBlock deals with the first block that r touches, and reports whether r may touch another.
func (m *Map[V]) removeInBlock(r Range) (more bool) {
	b, first := m.search(r.From)
	block := m.block(b)
	if first < len(block) && block[first].From < r.From {
		rest := block[first]
		block[first].To = r.From
		m.count -= min(rest.To, r.To) - r.From
		first++
		if rest.To > r.To {
			rest.From = r.To
			m.insert(b, first, rest)
			return false
		}
	}
	end := first
	for ; end < len(block) && block[end].To <= r.To; end++ {
		m.count -= block[end].Len()
	}
	if end < len(block) && block[end].From < r.To {
		m.count -= r.To - block[end].From
		block[end].From = r.To
	}
	more = end == len(block) && b < m.topBlock()
	if end > first {
		m.setBlock(b, Splice(block, first, end, nil))
	}
	return more
}

func (m *Map[V]) topBlock() int {
	if m.lower == nil {
		return 0
	}
	return len(m.lower.list)
}

func (m *Map[V]) block(b int) []Run[V] {
	if b == m.topBlock() {
		return m.top
	}
	return m.lower.list[b]
}

// search returns the place of the first run that holds n or anything higher, or else the end of the top block.
func (m *Map[V]) search(n int64) (b, i int) {
	block := m.block(0)
	if len(block) == 0 || block[0].To > n {
		return 0, 0
	}
	if m.lower != nil {
		list := m.lower.list
		b = sort.Search(len(list), func(b int) bool { return list[b][len(list[b])-1].To > n })
		block = m.block(b)
	}
	return b, sort.Search(len(block), func(i int) bool { return block[i].To > n })
}

func (m *Map[V]) runBefore(b, i int) *Run[V] {
	if i > 0 {
		return &m.block(b)[i-1]
	}
	if b == 0 {
		return nil
	}
	block := m.block(b - 1)
	return &block[len(block)-1]
}

// insert puts a run at a place, and splits the block if that is full.
func (m *Map[V]) insert(b, i int, run Run[V]) {
	block := m.block(b)
	if len(block) < maxBlockRuns {
		m.store(b, insert(block, i, run))
		return
	}
	// Runs that come in order leave full blocks behind.
	half := len(block) / 2
	if i == len(block) {
		half = i
	}
	low, high := slices.Clone(block[:half]), slices.Delete(block, 0, half)
	if i < half {
		low = insert(low, i, run)
	} else {
		high = insert(high, i-half, run)
	}
	m.store(b, high)
	if m.lower == nil {
		m.lower = new(blocks[V])
	}
	m.lower.list, m.lower.runs = insert(m.lower.list, b, low), m.lower.runs+len(low)
}

func (m *Map[V]) store(b int, block []Run[V]) {
	if b == m.topBlock() {
		m.top = block
		return
	}
	m.lower.runs += len(block) - len(m.lower.list[b])
	m.lower.list[b] = block
}

// setBlock stores a block that has shrunk. It joins a neighbour if one is empty or
// both are small, so that memory follows the number of runs.
func (m *Map[V]) setBlock(b int, block []Run[V]) {
	m.store(b, block)
	for low := max(b-1, 0); low <= b && low < m.topBlock(); low++ {
		first, second := m.block(low), m.block(low+1)
		if len(block) > 0 && len(first)+len(second) > maxBlockRuns/2 {
			continue
		}
		if len(first) > 0 {
			m.store(low+1, append(first, second...))
		}
		m.lower.list, m.lower.runs = Splice(m.lower.list, low, low+1, nil), m.lower.runs-len(first)
		return
	}
}

func insert[T any](list []T, at int, item T) []T { return Splice(list, at, at, []T{item}) }
