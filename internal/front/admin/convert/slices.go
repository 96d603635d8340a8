package convert

// Map never returns nil, which JSON would write as null.
func Map[From, To any](items []From, convert func(*From) To) []To {
	converted := make([]To, len(items))
	for i := range items {
		converted[i] = convert(&items[i])
	}
	return converted
}

// Filter filters items in place.
func Filter[T any](items []T, wanted func(*T) bool) []T {
	kept := items[:0]
	for i := range items {
		if wanted(&items[i]) {
			kept = append(kept, items[i])
		}
	}
	return kept
}
