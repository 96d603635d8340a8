package route

import "slices"

// maxSearchedItems is the size up to which a bag is searched, and needs no map.
const maxSearchedItems = 32

// bag is a list in no order, from which any item is removed in constant time.
// An item that was added twice must be removed twice, and may be listed once or twice.
type bag[T comparable] struct {
	items []T
	// places is nil while the bag is small.
	places map[T]place
}

type place struct{ index, copies int32 }

func (b *bag[T]) add(item T) {
	if b.places == nil && len(b.items) < maxSearchedItems {
		b.items = append(b.items, item)
		return
	}
	if b.places == nil {
		small := b.items
		b.items, b.places = nil, make(map[T]place)
		for _, earlier := range small {
			b.add(earlier)
		}
	}
	at, known := b.places[item]
	if !known {
		at.index, b.items = int32(len(b.items)), append(b.items, item)
	}
	at.copies++
	b.places[item] = at
}

// remove takes an item that is there.
func (b *bag[T]) remove(item T) {
	if b.places == nil {
		i := slices.Index(b.items, item)
		b.items = slices.Delete(b.items, i, i+1)
		return
	}
	at, last := b.places[item], len(b.items)-1
	if at.copies > 1 {
		b.places[item] = place{at.index, at.copies - 1}
		return
	}
	moved := b.items[last]
	b.items[at.index], b.places[moved] = moved, place{at.index, b.places[moved].copies}
	b.items = slices.Delete(b.items, last, last+1)
	delete(b.places, item)
	if last == 0 {
		*b = bag[T]{}
	}
}

// bags holds a bag for each key that has any item.
type bags[K, T comparable] map[K]bag[T]

func (m bags[K, T]) add(key K, item T) {
	b := m[key]
	b.add(item)
	m[key] = b
}

func (m bags[K, T]) remove(key K, item T) {
	b := m[key]
	b.remove(item)
	if len(b.items) == 0 {
		delete(m, key)
	} else {
		m[key] = b
	}
}
