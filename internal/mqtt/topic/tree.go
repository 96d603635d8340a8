package topic

import "strings"

// Tree holds a value for each of many patterns, and finds those that match a key in a time that
// does not grow with the others. The zero value is empty. Readers may share it while nobody changes it.
type Tree[V any] struct{ root node[V] }

type node[V any] struct {
	levels map[string]*node[V]
	// plus and hash are the children for the wildcards.
	plus, hash *node[V]
	value      *V
}

func (n *node[V]) child(level string) *node[V] {
	switch level {
	case anyLevel:
		return n.plus
	case allLevels:
		return n.hash
	}
	return n.levels[level]
}

// setChild removes the child if it is nil.
func (n *node[V]) setChild(level string, child *node[V]) {
	switch {
	case level == anyLevel:
		n.plus = child
	case level == allLevels:
		n.hash = child
	case child == nil:
		delete(n.levels, level)
	case n.levels == nil:
		n.levels = map[string]*node[V]{level: child}
	default:
		n.levels[level] = child
	}
}

// Get returns a pattern's value, or nil.
func (t *Tree[V]) Get(p Pattern) *V {
	n := &t.root
	for level := range strings.SplitSeq(string(p), string(separator)) {
		n = n.child(level)
		if n == nil {
			return nil
		}
	}
	return n.value
}

// Put sets a pattern's value. Nil removes it.
func (t *Tree[V]) Put(p Pattern, value *V) { t.root.put(string(p), value) }

func (n *node[V]) put(pattern string, value *V) {
	level, rest, more := strings.Cut(pattern, string(separator))
	child := n.child(level)
	if child == nil {
		child = new(node[V])
	}
	if more {
		child.put(rest, value)
	} else {
		child.value = value
	}
	if child.value == nil && len(child.levels) == 0 && child.plus == nil && child.hash == nil {
		child = nil
	}
	n.setChild(level, child)
}

// Match appends the value of each pattern that matches a key.
func (t *Tree[V]) Match(found []*V, key []byte) []*V {
	return t.root.match(found, key, !isReserved(key))
}

func (n *node[V]) match(found []*V, key []byte, wild bool) []*V {
	if wild && n.hash != nil {
		found = append(found, n.hash.value)
	}
	if n.plus == nil && len(n.levels) == 0 {
		return found
	}
	end := levelBytes(key)
	children := [2]*node[V]{n.levels[string(key[:end])]}
	if wild {
		children[1] = n.plus
	}
	for _, child := range children {
		switch {
		case child == nil:
		case end < len(key):
			found = child.match(found, key[end+1:], true)
		default:
			found = child.appendEnds(found)
		}
	}
	return found
}

// appendEnds is for the node of a key's last level.
func (n *node[V]) appendEnds(found []*V) []*V {
	if n.value != nil {
		found = append(found, n.value)
	}
	if n.hash != nil {
		found = append(found, n.hash.value)
	}
	return found
}
