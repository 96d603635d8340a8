package route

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
		words[i] = [...]string{"a", "b", "ab", "", anyWord, anyWords}[rng.IntN(6)]
	}
	return strings.Join(words, ".")
}

func TestTopicTreeAgreesWithTheDefinition(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var tree topicNode[int]
		var bound []Binding[int]
		for step := range 200 {
			if i := rng.IntN(40); i < len(bound) {
				tree.Remove(bound[i])
				bound = slices.Delete(bound, i, i+1)
			} else {
				b := Binding[int]{Key: randomTopic(rng), Destination: step}
				tree.Add(b)
				bound = append(bound, b)
			}
			key := randomTopic(rng)
			m := Match[int]{Key: []byte(key)}
			tree.Match(&m)
			matches := 0
			for _, b := range bound {
				want := wordsMatch(patternWords(b.Key), patternWords(key))
				if slices.Contains(m.Found, b.Destination) != want {
					t.Fatalf("seed %d: %q on %q should give %t", seed, b.Key, key, want)
				}
				if want {
					matches++
				}
			}
			if len(m.Found) != matches {
				t.Fatalf("seed %d: %q reached %d queues, want %d", seed, key, len(m.Found), matches)
			}
		}
		for _, b := range bound {
			tree.Remove(b)
		}
		if !tree.isEmpty() {
			t.Fatalf("seed %d: the tree keeps nodes with no binding", seed)
		}
	}
}

func TestManyHashesDoNotMakeMatchingExplode(t *testing.T) {
	var tree topicNode[int]
	tree.Add(Binding[int]{Key: strings.Repeat("#.", 120) + "end"})
	m := Match[int]{Key: []byte(strings.Repeat("a.", 120) + "end")}
	tree.Match(&m)
	if len(m.Found) != 1 {
		t.Errorf("reached %d queues, want 1", len(m.Found))
	}
}

func TestPatternsDenseInWildcardsAgreeWithTheDefinition(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	var tree topicNode[int]
	patterns := make([][]string, 2000)
	for i := range patterns {
		key := randomTopic(rng) + "." + randomTopic(rng)
		patterns[i] = patternWords(key)
		tree.Add(Binding[int]{Key: key, Destination: i})
	}
	var m Match[int]
	for range 100 {
		key := randomTopic(rng) + "." + randomTopic(rng)
		m.Key, m.Found = []byte(key), m.Found[:0]
		tree.Match(&m)
		var want []int
		for i, pattern := range patterns {
			if wordsMatch(pattern, patternWords(key)) {
				want = append(want, i)
			}
		}
		slices.Sort(m.Found)
		if !slices.Equal(m.Found, want) {
			t.Fatalf("%q reached %v, want %v", key, m.Found, want)
		}
	}
	if m.topic.reached == nil {
		t.Error("no key reached many # nodes")
	}
}
