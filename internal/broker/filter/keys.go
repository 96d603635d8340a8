package filter

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	"runnel/amqp"
)

// KeysArgument is the argument of basic.consume that selects by routing key.
const KeysArgument = "x-stream-routing-key"

// Keys selects by topic patterns, which mean what they do in a binding. A key must match none
// that begins with "!", and one of the others if there are any. It never changes.
type Keys struct{ wanted, excluded patternSet }

type patternSet struct {
	// exact has those without wildcards, and patterns the others.
	exact         map[string]struct{}
	patterns, all [][]byte
}

func (s *patternSet) add(pattern []byte) {
	s.all = append(s.all, pattern)
	if bytes.ContainsAny(pattern, "*#") {
		s.patterns = append(s.patterns, pattern)
		return
	}
	if s.exact == nil {
		s.exact = make(map[string]struct{})
	}
	s.exact[string(pattern)] = struct{}{}
}

func (s *patternSet) match(key []byte) bool {
	if _, found := s.exact[string(key)]; found {
		return true
	}
	for _, pattern := range s.patterns {
		if matchWords(wordsOf(pattern), wordsOf(key)) {
			return true
		}
	}
	return false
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
	keys, count := new(Keys), 0
	for item := range items {
		pattern, ok := item.Bytes()
		pattern = slices.Clone(pattern)
		count++
		switch {
		case !ok || len(pattern) > math.MaxUint8:
			return nil, refusal(KeysArgument, v, "a topic pattern of up to 255 bytes, or an array of them")
		case count > maxTerms:
			return nil, refusal(KeysArgument, v, fmt.Sprintf("at most %d patterns (limits.max_filter_terms)", maxTerms))
		case looksLikeMQTT(pattern):
			return nil, fmt.Errorf("%s %.40s is an MQTT filter; write . for / and * for +, as in %.40s", KeysArgument, item, amqp.String(fromMQTT.Replace(string(pattern))))
		case bytes.HasPrefix(pattern, []byte("!")):
			keys.excluded.add(pattern[1:])
		case bytes.HasPrefix(pattern, []byte(`\!`)):
			keys.wanted.add(pattern[1:])
		default:
			keys.wanted.add(pattern)
		}
	}
	if count == 0 {
		return nil, refusal(KeysArgument, v, `at least one pattern; "#" matches every key`)
	}
	return keys, nil
}

var fromMQTT = strings.NewReplacer("/", ".", ".", "/", "+", "*")

// looksLikeMQTT spots a wildcard between slashes, where it would be plain text and match nothing.
func looksLikeMQTT(pattern []byte) bool {
	for word := range bytes.SplitSeq(bytes.TrimPrefix(pattern, []byte("!")), []byte(".")) {
		for level := range bytes.SplitSeq(word, []byte("/")) {
			if len(level) == 1 && len(word) > 1 && bytes.ContainsAny(level, "#+*") {
				return true
			}
		}
	}
	return false
}

// Match reports whether a routing key is selected. It does not allocate.
func (k *Keys) Match(key []byte) bool {
	return (k.wanted.all == nil || k.wanted.match(key)) && (k.excluded.all == nil || !k.excluded.match(key))
}

// MayMatch reports whether a key could match that has only words for which has is true.
func (k *Keys) MayMatch(has func(word []byte) bool) bool {
	return k.wanted.all == nil || slices.ContainsFunc(k.wanted.all, func(pattern []byte) bool {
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
