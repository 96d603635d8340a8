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
	// repeats says that this is a # node, which takes any number of words.
	repeats bool
	ends    []D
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
			node.setChild(word, &topicNode[D]{repeats: word == anyWords})
		}
		node = node.child(word)
	}
	node.ends = append(node.ends, b.Destination)
}

func (n *topicNode[D]) Remove(b Binding[D]) {
	n.prune(patternWords(b.Key), b.Destination)
}

// prune removes a destination below the node, and the nodes that are left empty.
func (n *topicNode[D]) prune(words []string, d D) {
	if len(words) == 0 {
		n.ends = removeOne(n.ends, d)
		return
	}
	child := n.child(words[0])
	child.prune(words[1:], d)
	if child.isEmpty() {
		n.setChild(words[0], nil)
	}
}

func (n *topicNode[D]) isEmpty() bool {
	return len(n.ends) == 0 && len(n.words) == 0 && n.star == nil && n.hash == nil
}

func (n *topicNode[D]) Match(m *Match[D]) {
	states, next := enter(m.states[:0], n), m.nextStates
	for rest, more := m.Key, len(m.Key) > 0; more && len(states) > 0; {
		var word []byte
		word, rest, more = bytes.Cut(rest, []byte("."))
		next = next[:0]
		for _, node := range states {
			if node.repeats {
				next = enter(next, node)
			}
			next = enter(enter(next, node.words[string(word)]), node.star)
		}
		states, next = next, states
	}
	for _, node := range states {
		m.Found = append(m.Found, node.ends...)
	}
	m.states, m.nextStates = states, next
}

// enter adds a node, if any, and the # nodes after it, which may take no word.
// Only a # node can be reached in two ways.
func enter[D comparable](states []*topicNode[D], node *topicNode[D]) []*topicNode[D] {
	for ; node != nil && (!node.repeats || !slices.Contains(states, node)); node = node.hash {
		states = append(states, node)
	}
	return states
}
