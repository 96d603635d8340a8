package route

import (
	"slices"
	"strings"
)

const (
	anyWord  = "*"
	anyWords = "#"
)

// topicNode is a node in a tree of patterns, split at their dots. Matching visits
// only the paths that fit, so it takes no longer for bindings that do not match.
type topicNode[D comparable] struct {
	// first is the child for firstWord, and words has any others. Most nodes have
	// only one, and then need neither a map nor a hash.
	firstWord string
	first     *topicNode[D]
	words     map[string]*topicNode[D]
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
	return n.wordChild([]byte(word))
}

func (n *topicNode[D]) wordChild(word []byte) *topicNode[D] {
	if n.first != nil && n.firstWord == string(word) {
		return n.first
	}
	return n.words[string(word)]
}

// setChild removes the child if it is nil.
func (n *topicNode[D]) setChild(word string, child *topicNode[D]) {
	switch {
	case word == anyWord:
		n.star = child
	case word == anyWords:
		n.hash = child
	case child == nil && n.first != nil && n.firstWord == word:
		n.firstWord, n.first = "", nil
	case child == nil:
		delete(n.words, word)
	case n.first == nil:
		n.firstWord, n.first = word, child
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
	return len(n.ends.items) == 0 && !n.takesOneWord() && n.hash == nil
}

// takesOneWord reports whether the node has a child other than #.
func (n *topicNode[D]) takesOneWord() bool {
	return n.first != nil || n.star != nil || len(n.words) > 0
}

// wordEnd returns where the word at a position ends. Words are too short for bytes.IndexByte to pay.
func wordEnd(key []byte, at int) int {
	for uint(at) < uint(len(key)) && key[at] != '.' {
		at++
	}
	return at
}

func endsWord(key []byte, at int) bool { return at == len(key) || at < len(key) && key[at] == '.' }

func (n *topicNode[D]) Match(m *Match[D]) {
	if len(m.Key) == 0 {
		n.matchFrom(m, 1)
	} else {
		n.matchFrom(m, 0)
	}
}

// matchFrom matches the key's words from a position on, which is past its end if none is
// left. Down to the first # there is only one way to each node, so none is visited twice.
func (n *topicNode[D]) matchFrom(m *Match[D], at int) {
	for key := m.Key; n != nil; {
		switch hash := n.hash; {
		case hash == nil:
		case hash.takesOneWord() || hash.hash != nil:
			hash.matchFromHash(m, at)
		default:
			m.found(hash.ends.items)
		}
		if at > len(key) {
			m.found(n.ends.items)
			return
		}
		var child *topicNode[D]
		end := at + len(n.firstWord)
		switch {
		case n.first != nil && endsWord(key, end) && n.firstWord == string(key[at:end]):
			child = n.first
		case len(n.words) > 0:
			end = wordEnd(key, at)
			child = n.words[string(key[at:end])]
		case n.star != nil:
			end = wordEnd(key, at)
		}
		at = end + 1
		if child == nil {
			child = n.star
		} else if n.star != nil {
			n.star.matchFrom(m, at)
		}
		n = child
	}
}

// matchFromHash is matchFrom for a # node. It follows all the paths that fit at
// once, a word at a time, and so never backtracks.
func (n *topicNode[D]) matchFromHash(m *Match[D], at int) {
	w := &m.topic
	w.hashes = w.hashes[:0]
	w.enterHashes(n)
	states, next := w.states[:0], w.next
	for at <= len(m.Key) {
		end := wordEnd(m.Key, at)
		// A # node that this word reaches takes only later words.
		for _, hash := range w.hashes {
			if hash.takesOneWord() {
				states = append(states, hash)
			}
		}
		next = next[:0]
		for _, node := range states {
			if child := node.wordChild(m.Key[at:end]); child != nil {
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
		states, next, at = next, states, end+1
	}
	for _, node := range states {
		m.found(node.ends.items)
	}
	for _, node := range w.hashes {
		m.found(node.ends.items)
	}
	if len(w.hashes) > maxSearchedItems {
		clear(w.reached)
	}
	w.states, w.next = states, next
}

// found adds destinations. One, as is usual, needs no call to copy it.
func (m *Match[D]) found(destinations []D) {
	if len(destinations) == 1 {
		m.Found = append(m.Found, destinations[0])
	} else {
		m.Found = append(m.Found, destinations...)
	}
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
