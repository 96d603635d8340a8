package broker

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
type topicNode struct {
	words map[string]*topicNode
	// star and hash are the children for * and #.
	star, hash *topicNode
	// repeats says that this is a # node, which takes any number of words.
	repeats bool
	ends    destinations
}

// An empty pattern or routing key has no words.
func patternWords(pattern string) []string {
	if pattern == "" {
		return nil
	}
	return strings.Split(pattern, ".")
}

func (n *topicNode) child(word string) *topicNode {
	switch word {
	case anyWord:
		return n.star
	case anyWords:
		return n.hash
	}
	return n.words[word]
}

// setChild removes the child if it is nil.
func (n *topicNode) setChild(word string, child *topicNode) {
	switch {
	case word == anyWord:
		n.star = child
	case word == anyWords:
		n.hash = child
	case child == nil:
		delete(n.words, word)
	case n.words == nil:
		n.words = map[string]*topicNode{word: child}
	default:
		n.words[word] = child
	}
}

func (n *topicNode) add(b *binding) {
	node := n
	for _, word := range patternWords(b.routingKey) {
		if node.child(word) == nil {
			node.setChild(word, &topicNode{repeats: word == anyWords})
		}
		node = node.child(word)
	}
	node.ends = append(node.ends, b.destination)
}

func (n *topicNode) remove(b *binding) {
	n.prune(patternWords(b.routingKey), b.destination)
}

// prune removes a destination below the node, and reports whether that leaves the node empty.
func (n *topicNode) prune(words []string, d destination) bool {
	if len(words) == 0 {
		n.ends = n.ends.without(d)
	} else if n.child(words[0]).prune(words[1:], d) {
		n.setChild(words[0], nil)
	}
	return len(n.ends) == 0 && len(n.words) == 0 && n.star == nil && n.hash == nil
}

func (n *topicNode) match(r *router, routingKey []byte) {
	states, next := enter(r.states[:0], n), r.nextStates
	for rest, more := routingKey, len(routingKey) > 0; more && len(states) > 0; {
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
		node.ends.reachAll(r)
	}
	r.states, r.nextStates = states, next
}

// enter adds a node, if any, and the # nodes after it, which may take no word.
// Only a # node can be reached in two ways.
func enter(states []*topicNode, node *topicNode) []*topicNode {
	for ; node != nil && (!node.repeats || !slices.Contains(states, node)); node = node.hash {
		states = append(states, node)
	}
	return states
}
