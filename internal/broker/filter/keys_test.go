package filter

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"runnel/amqp"
)

func split(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(text, ".")
}

// matchesPlainly tries every way.
func matchesPlainly(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return matchesPlainly(pattern[1:], key) || len(key) > 0 && matchesPlainly(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && matchesPlainly(pattern[1:], key[1:])
}

func TestKeyPatternsMatchAsTopicBindingsDo(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	random := func(choices ...string) string {
		words := make([]string, rng.IntN(6))
		for i := range words {
			words[i] = choices[rng.IntN(len(choices))]
		}
		return strings.Join(words, ".")
	}
	for range 50_000 {
		pattern, key := random("a", "b", "", "*", "#", "#", "a*"), random("a", "a", "b", "", "#", "a*")
		keys, err := ParseKeys(amqp.String(pattern), 1)
		if err != nil {
			t.Fatal(err)
		}
		if got := keys.Match([]byte(key)); got != matchesPlainly(split(pattern), split(key)) {
			t.Fatalf("%q on %q gives %v", pattern, key, got)
		}
		rest, _ := ParseKeys(amqp.String("!"+pattern), 1)
		if rest.Match([]byte(key)) == keys.Match([]byte(key)) || !rest.MayMatch(func([]byte) bool { return false }) {
			t.Fatalf("%q and its negation do not divide %q between them", pattern, key)
		}
		inKey := func(word []byte) bool { return slices.Contains(split(key), string(word)) }
		if keys.Match([]byte(key)) && !keys.MayMatch(inKey) {
			t.Fatalf("%q rules out the words of %q", pattern, key)
		}
	}
}

func TestKeyPatternsAreBoundedAndAllocateNothing(t *testing.T) {
	two := amqp.ArrayValue(amqp.Array(nil).With(amqp.String(strings.Repeat("#.a.", 60) + "b")).With(amqp.String("c")))
	if _, err := ParseKeys(two, 1); err == nil || !strings.Contains(err.Error(), "limits.max_filter_terms") {
		t.Errorf("too many patterns give %v", err)
	}
	keys, _ := ParseKeys(two, 2)
	key := []byte(strings.Repeat("a.", 127))
	if allocations := testing.AllocsPerRun(10, func() { keys.Match(key) }); allocations > 0 {
		t.Errorf("a match allocates %v times", allocations)
	}
}

func TestExclusionsNarrowTheOtherPatterns(t *testing.T) {
	keys, err := ParseKeys(array("!hall.*.raw", "hall.#", `\!x`, "fw.v1/2", "c.+"), 5)
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]bool{"hall.a": true, "hall.a.raw": false, "yard": false, "!x": true, "x": false, "fw.v1/2": true, "c.+": true} {
		if keys.Match([]byte(key)) != want {
			t.Errorf("%q does not give %v", key, want)
		}
	}
}

func TestAnMQTTFilterIsRefusedWithThePatternThatWasMeant(t *testing.T) {
	for pattern, meant := range map[string]string{"a/#": `"a.#"`, "!+/v1.2/t": `"!*.v1/2.t"`, "a/*/c": `"a.*.c"`} {
		if _, err := ParseKeys(amqp.String(pattern), 1); err == nil || !strings.HasSuffix(err.Error(), meant) {
			t.Errorf("%s gives %v", pattern, err)
		}
	}
}
