package topic

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestFiltersMatchAsTheStandardSays(t *testing.T) {
	for _, c := range []struct {
		filter, topic string
		want          bool
	}{
		{"sport/#", "sport", true}, {"sport/#", "sports", false}, {"sport/+", "sport", false}, {"sport/+", "sport/", true},
		{"+/+", "/finance", true}, {"+", "/finance", false}, {"+/#", "a", true}, {"a/+/#", "a", false},
		{"#", "$a/x", false}, {"+/x", "$a/x", false}, {"$a/#", "$a/x", true}, {"d/+", "d/$online", true},
		{"+", "v1.2", true}, {"v1/2", "v1.2", false}, {"*", "a", false},
	} {
		if got := PatternOf(c.filter).Matches([]byte(Swap(c.topic))); got != c.want {
			t.Errorf("%q on %q: got %v", c.filter, c.topic, got)
		}
		inTopic := func(level []byte) bool { return slices.Contains(strings.Split(c.topic, "/"), Swap(string(level))) }
		if may := PatternOf(c.filter).MayMatch(inTopic); c.want && !may || c.topic == "sports" && may {
			t.Errorf("%q on the levels of %q: got %v", c.filter, c.topic, may)
		}
	}
}

func TestBadNamesAreFound(t *testing.T) {
	for _, filter := range []string{"", "a#", "#/a", "a/+b", "++"} {
		if ValidFilter(filter) {
			t.Errorf("the filter %q passes", filter)
		}
	}
	for _, name := range []string{"", "a/+", "#", "a\x00", "\xff"} {
		if Valid([]byte(name)) {
			t.Errorf("the topic %q passes", name)
		}
	}
	if got := BindingKey("a.b/+/#"); got != "a/b.*.#" {
		t.Errorf("got the binding key %q", got)
	}
}

func TestTheTreeAgreesWithItsPatterns(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	name := func(levels ...string) string {
		parts := make([]string, 1+rng.IntN(4))
		for i := range parts {
			parts[i] = levels[rng.IntN(len(levels))]
		}
		return strings.Join(parts, "/")
	}
	var tree Tree[Pattern]
	held := make(map[Pattern]bool)
	for range 5000 {
		if filter := name("a", "$b", "", "+", "#"); ValidFilter(filter) {
			p := PatternOf(filter)
			if (tree.Get(p) != nil) != held[p] {
				t.Fatalf("the tree is wrong about holding %q", p)
			}
			held[p] = !held[p]
			tree.Put(p, map[bool]*Pattern{true: &p}[held[p]])
		}
		key := []byte(Swap(name("a", "$b", "", "c.d")))
		var got, want []Pattern
		for _, p := range tree.Match(nil, key) {
			got = append(got, *p)
		}
		for p, present := range held {
			if present && p.Matches(key) {
				want = append(want, p)
			}
		}
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("%q matches %q, want %q", key, got, want)
		}
	}
	for p := range held {
		tree.Put(p, nil)
	}
	if root := tree.root; len(root.levels) > 0 || root.plus != nil || root.hash != nil {
		t.Error("an emptied tree keeps nodes")
	}
}

func TestEveryByteIsJudgedAndSwappedInEveryPlace(t *testing.T) {
	swapper := strings.NewReplacer("/", ".", ".", "/")
	for c := range 256 {
		for at := range 19 {
			name := []byte("a/b.c-d0e/f.g/hijkl")
			name[at] = byte(c)
			if want := c > 0 && c < 0x80 && c != '+' && c != '#'; Valid(name) != want {
				t.Fatalf("%q is judged wrongly", name)
			}
			if got := Swap(string(name)); got != swapper.Replace(string(name)) {
				t.Fatalf("%q becomes %q", name, got)
			}
		}
	}
}
