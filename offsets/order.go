package offsets

import (
	"cmp"
	"maps"
	"slices"
)

// useList links the records, starting with the one that was Put longest ago.
type useList struct {
	oldest, newest *record
}

func sortedByUse(records map[string]*record) (list useList) {
	for _, r := range slices.SortedFunc(maps.Values(records), func(a, b *record) int { return cmp.Compare(a.use, b.use) }) {
		list.moveToEnd(r)
	}
	return list
}

func (l *useList) all(yield func(*record) bool) {
	for r := l.oldest; r != nil && yield(r); {
		r = r.newer
	}
}

// moveToEnd also takes a record that is not listed.
func (l *useList) moveToEnd(r *record) {
	if r == l.newest {
		return
	}
	if r.newer != nil {
		l.remove(r)
	}
	if l.newest == nil {
		l.oldest = r
	} else {
		l.newest.newer = r
	}
	r.older, l.newest = l.newest, r
}

func (l *useList) remove(r *record) {
	if r.older == nil {
		l.oldest = r.newer
	} else {
		r.older.newer = r.newer
	}
	if r.newer == nil {
		l.newest = r.older
	} else {
		r.newer.older = r.older
	}
	r.older, r.newer = nil, nil
}
