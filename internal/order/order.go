// Package order sorts lists where speed hardly matters. slices.SortFunc adds about
// 20 KB to the binary for each type that it sorts, and these share one copy of their code.
package order

import (
	"cmp"
	"sort"
)

// Sort is slices.SortFunc.
func Sort[T any](items []T, compare func(a, b T) int) {
	sort.Slice(items, func(i, j int) bool { return compare(items[i], items[j]) < 0 })
}

// Stable is slices.SortStableFunc.
func Stable[T any](items []T, compare func(a, b T) int) {
	sort.SliceStable(items, func(i, j int) bool { return compare(items[i], items[j]) < 0 })
}

// Keys is slices.Sorted(maps.Keys(m)).
func Keys[K cmp.Ordered, V any](m map[K]V) (keys []K) {
	for key := range m {
		keys = append(keys, key)
	}
	sort.Slice(keys, func(i, j int) bool { return keys[i] < keys[j] })
	return keys
}
