package route

import (
	"bytes"
	"slices"
	"strings"
)

const (
	anyWord  = "*"
	anyWords = "#"
)

// topicNode is a node in a tree of patterns, split at their dots. Matching
// follows all the paths that fit at once, a word at a time, so it takes no
// longer for bindings that do not match, and never backtracks.
type topicNode[D comparable] struct {
	words map[string]*topicNode[D]
	// star and hash are the children for * and #.
	star, hash *topicNode[D]
	ends       bag[D]
}

func newTopic[D comparable]() Table[D] { return new(topicNode[D]) }

func (n *topicNode[D]) Check(Binding[D]) error { return nil }

// An empty pattern or routing key has no words.
func patternWords(pattern string) []string {
	if pattern == "" {
		return nil
	}
	return strings.Split(pattern, ".")
}

func (n *topicNode[D]) child(word string) *topicNode[D] {
	switch word {
	case anyWord:
		return n.star
	case anyWords:
		return n.hash
	}
	return n.words[word]
}

// setChild removes the child if it is nil.
func (n *topicNode[D]) setChild(word string, child *topicNode[D]) {
	switch {
	case word == anyWord:
		n.star = child
	case word == anyWords:
		n.hash = child
	case child == nil:
		delete(n.words, word)
	case n.words == nil:
		n.words = map[string]*topicNode[D]{word: child}
	default:
		n.words[word] = child
	}
}

func (n *topicNode[D]) Add(b Binding[D]) {
	node := n
	for _, word := range patternWords(b.Key) {
		if node.child(word) == nil {
			node.setChild(word, new(topicNode[D]))
		}
		node = node.child(word)
	}
	node.ends.add(b.Destination)
}

func (n *topicNode[D]) Remove(b Binding[D]) {
	n.prune(patternWords(b.Key), b.Destination)
}

// prune removes a destination below the node, and the nodes that are left empty.
func (n *topicNode[D]) prune(words []string, d D) {
	if len(words) == 0 {
		n.ends.remove(d)
		return
	}
	child := n.child(words[0])
	child.prune(words[1:], d)
	if child.isEmpty() {
		n.setChild(words[0], nil)
	}
}

func (n *topicNode[D]) isEmpty() bool {
	return len(n.ends.items) == 0 && len(n.words) == 0 && n.star == nil && n.hash == nil
}

func (n *topicNode[D]) Match(m *Match[D]) {
	w := &m.topic
	w.hashes = w.hashes[:0]
	if n.hash != nil {
		w.enterHashes(n.hash)
	}
	w.states = append(w.states[:0], n)
	states, next := w.states, w.next
	for rest, more := m.Key, len(m.Key) > 0; more && len(states)+len(w.hashes) > 0; {
		var word []byte
		word, rest, more = bytes.Cut(rest, []byte("."))
		// A # node that this word reaches takes only later words.
		for _, hash := range w.hashes {
			if hash.star != nil || len(hash.words) > 0 {
				states = append(states, hash)
			}
		}
		next = next[:0]
		for _, node := range states {
			if child := node.words[string(word)]; child != nil {
				next = append(next, child)
			}
			if node.star != nil {
				next = append(next, node.star)
			}
		}
		for _, node := range next {
			if node.hash != nil {
				w.enterHashes(node.hash)
			}
		}
		states, next = next, states
	}
	for _, node := range states {
		m.Found = append(m.Found, node.ends.items...)
	}
	for _, node := range w.hashes {
		m.Found = append(m.Found, node.ends.items...)
	}
	if len(w.hashes) > maxSearchedItems {
		clear(w.reached)
	}
	w.states, w.next = states, next
}

// topicWalk is the nodes that the words so far lead to.
type topicWalk[D comparable] struct {
	// states has all but the # nodes, and next is room for those of the next word.
	states, next []*topicNode[D]
	// hashes has the # nodes, which stay once they are reached, since they take any
	// number of words. Only they can be reached in two ways.
	hashes []*topicNode[D]
	// reached holds the hashes that are too far down the list to search for.
	reached map[*topicNode[D]]struct{}
}

// enterHashes adds a # node and those after it, since each may take no word.
func (w *topicWalk[D]) enterHashes(hash *topicNode[D]) {
	for ; hash != nil && !w.has(hash); hash = hash.hash {
		if len(w.hashes) >= maxSearchedItems {
			if w.reached == nil {
				w.reached = make(map[*topicNode[D]]struct{})
			}
			w.reached[hash] = struct{}{}
		}
		w.hashes = append(w.hashes, hash)
	}
}

func (w *topicWalk[D]) has(hash *topicNode[D]) bool {
	if len(w.hashes) <= maxSearchedItems {
		return slices.Contains(w.hashes, hash)
	}
	_, found := w.reached[hash]
	return found || slices.Contains(w.hashes[:maxSearchedItems], hash)
}
