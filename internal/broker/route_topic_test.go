package broker

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// wordsMatch is the definition of topic matching, by backtracking.
func wordsMatch(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == anyWords:
		return wordsMatch(pattern[1:], key) || len(key) > 0 && wordsMatch(pattern, key[1:])
	default:
		return len(key) > 0 && (pattern[0] == anyWord || pattern[0] == key[0]) && wordsMatch(pattern[1:], key[1:])
	}
}

func randomTopic(rng *rand.Rand) string {
	words := make([]string, rng.IntN(5))
	for i := range words {
		words[i] = [...]string{"a", "b", "", anyWord, anyWords}[rng.IntN(5)]
	}
	return strings.Join(words, ".")
}

func TestTopicTreeAgreesWithTheDefinition(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var tree topicNode
		var bound []*binding
		for range 200 {
			if i := rng.IntN(40); i < len(bound) {
				tree.remove(bound[i])
				bound = slices.Delete(bound, i, i+1)
			} else {
				b := &binding{routingKey: randomTopic(rng), destination: destination{queue: new(Queue)}}
				tree.add(b)
				bound = append(bound, b)
			}
			key := randomTopic(rng)
			var r router
			tree.match(&r, []byte(key))
			matches := 0
			for _, b := range bound {
				want := wordsMatch(patternWords(b.routingKey), patternWords(key))
				if slices.Contains(r.queues, b.destination.queue) != want {
					t.Fatalf("seed %d: %q on %q should give %t", seed, b.routingKey, key, want)
				}
				if want {
					matches++
				}
			}
			if len(r.queues) != matches {
				t.Fatalf("seed %d: %q reached %d queues, want %d", seed, key, len(r.queues), matches)
			}
		}
		for _, b := range bound {
			tree.remove(b)
		}
		if len(tree.ends)+len(tree.words) > 0 || tree.star != nil || tree.hash != nil {
			t.Fatalf("seed %d: the tree keeps nodes with no binding", seed)
		}
	}
}

func TestManyHashesDoNotMakeMatchingExplode(t *testing.T) {
	var tree topicNode
	tree.add(&binding{routingKey: strings.Repeat("#.", 120) + "end", destination: destination{queue: new(Queue)}})
	var r router
	if tree.match(&r, []byte(strings.Repeat("a.", 120)+"end")); len(r.queues) != 1 {
		t.Errorf("reached %d queues, want 1", len(r.queues))
	}
}
