package page

import (
	"cmp"
	"net/url"
	"strings"

	"runnel/internal/order"
)

// listing says which part of a list is wanted.
type listing struct {
	matches    func(name string) bool
	sort       string
	page, size int
}

// idOf returns the query that names something, given keys and values in turn.
// Unlike a name in JSON, it keeps bytes that are not UTF-8.
func idOf(pairs ...string) string {
	parts := make([]string, 0, len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		parts = append(parts, pairs[i]+"="+url.QueryEscape(pairs[i+1]))
	}
	return strings.Join(parts, "&")
}

// page is a part of a list, as api.Page is.
type page[T any] struct {
	extent
	Items []T `json:"items"`
}

type extent struct {
	Page          int `json:"page"`
	PageSize      int `json:"page_size"`
	PageCount     int `json:"page_count"`
	ItemCount     int `json:"item_count"`
	FilteredCount int `json:"filtered_count"`
	TotalCount    int `json:"total_count"`
}

// unmatched is the rank of an item that the search leaves out.
const unmatched = -1

// pageOf describes one page of a list's items, given by their places in it.
func pageOf[Shown any](count int, l listing, rank func(i int) int64, show func(i int) Shown) *page[Shown] {
	chosen, part := l.choose(count, rank)
	items := make([]Shown, len(chosen))
	for i, each := range chosen {
		items[i] = show(each.index)
	}
	return &page[Shown]{part, items}
}

type ranked struct {
	index int
	rank  int64
}

// choose puts the highest rank first, and otherwise keeps the order. A page past
// the end is the last, since lists shrink while they are watched.
func (l listing) choose(count int, rank func(i int) int64) ([]ranked, extent) {
	found := make([]ranked, 0, count)
	for i := range count {
		if rank := rank(i); rank != unmatched {
			found = append(found, ranked{i, rank})
		}
	}
	order.Sort(found, func(a, b ranked) int { return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(a.index, b.index)) })
	part := extent{PageSize: l.size, PageCount: (len(found) + l.size - 1) / l.size, FilteredCount: len(found), TotalCount: count}
	part.Page = max(min(l.page, part.PageCount), 1)
	found = found[(part.Page-1)*l.size : min(part.Page*l.size, len(found))]
	part.ItemCount = len(found)
	return found, part
}
