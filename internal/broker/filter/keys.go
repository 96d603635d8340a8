package filter

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"runnel/amqp"
)

// KeysArgument is the argument of basic.consume that selects by routing key.
const KeysArgument = "x-stream-routing-key"

// Keys is a set of topic patterns, which mean what they do in a binding. It never changes.
type Keys struct {
	// exact has those without wildcards, and patterns the others.
	exact         map[string]struct{}
	patterns, all [][]byte
}

// ParseKeys reads a pattern or an array of up to maxTerms, and returns nil for null.
func ParseKeys(v amqp.Value, maxTerms int) (*Keys, error) {
	if v.Kind() == amqp.KindVoid {
		return nil, nil
	}
	items := slices.Values([]amqp.Value{v})
	if array, ok := v.Array(); ok {
		items = array.All()
	}
	keys, count := &Keys{exact: make(map[string]struct{})}, 0
	for item := range items {
		pattern, ok := item.Bytes()
		pattern = slices.Clone(pattern)
		count++
		switch {
		case !ok || len(pattern) > math.MaxUint8:
			return nil, refusal(KeysArgument, v, "a topic pattern of up to 255 bytes, or an array of them")
		case count > maxTerms:
			return nil, refusal(KeysArgument, v, fmt.Sprintf("at most %d patterns (limits.max_filter_terms)", maxTerms))
		case bytes.ContainsAny(pattern, "*#"):
			keys.patterns = append(keys.patterns, pattern)
		default:
			keys.exact[string(pattern)] = struct{}{}
		}
		keys.all = append(keys.all, pattern)
	}
	if count == 0 {
		return nil, refusal(KeysArgument, v, `at least one pattern; "#" matches every key`)
	}
	return keys, nil
}

// Match reports whether any pattern matches a routing key. It does not allocate.
func (k *Keys) Match(key []byte) bool {
	if _, found := k.exact[string(key)]; found {
		return true
	}
	for _, pattern := range k.patterns {
		if matchWords(wordsOf(pattern), wordsOf(key)) {
			return true
		}
	}
	return false
}

// MayMatch reports whether a key could match that has only words for which has is true.
func (k *Keys) MayMatch(has func(word []byte) bool) bool {
	return slices.ContainsFunc(k.all, func(pattern []byte) bool {
		for rest := wordsOf(pattern); rest.more; {
			if word := rest.next(); string(word) != "*" && string(word) != "#" && !has(word) {
				return false
			}
		}
		return true
	})
}

// words is what is left of a pattern or a key. An empty one has no words.
type words struct {
	rest []byte
	more bool
}

func wordsOf(text []byte) words { return words{text, len(text) > 0} }

func (w *words) next() (word []byte) {
	dot := bytes.IndexByte(w.rest, '.')
	if dot < 0 {
		word, *w = w.rest, words{}
		return word
	}
	word, w.rest = w.rest[:dot], w.rest[dot+1:]
	return word
}

// matchWords goes back only to the latest #, so its steps are at most the product of the lengths.
func matchWords(pattern, key words) bool {
	var afterHash, keyAtHash words
	for pattern.more || key.more {
		if pattern.more {
			wanted := pattern.next()
			if string(wanted) == "#" {
				if !pattern.more {
					return true
				}
				afterHash, keyAtHash = pattern, key
				continue
			}
			if key.more {
				if word := key.next(); string(wanted) == "*" || bytes.Equal(wanted, word) {
					continue
				}
			}
		}
		if !keyAtHash.more {
			return false
		}
		keyAtHash.next()
		pattern, key = afterHash, keyAtHash
	}
	return true
}
