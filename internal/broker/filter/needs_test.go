package filter

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"runnel/amqp"
)

func TestNeeds(t *testing.T) {
	for _, c := range []struct {
		name           string
		args           amqp.Table
		values         string
		unfiltered, ok bool
	}{
		{"values", arguments("b,a,b"), "a,b", false, true},
		{"unfiltered", arguments("a", unfilteredArgument, true), "a", true, true},
		{"only unfiltered", arguments("", unfilteredArgument, true), "", true, true},
		{"all values", arguments("b,a", matchTypeArgument, "all"), "a", false, true},
		{"the shortest list", arguments(array("a,b", table(filterArgument, "c", "k", 1))), "c", false, true},
		{"any list", arguments(array("a", table(filterArgument, "c")), matchTypeArgument, "any"), "a,c", false, true},
		{"values or a header", arguments(array("a", table("k", 1)), matchTypeArgument, "any"), "", false, false},
		{"a place", arguments(inBox(0, 1, 0, 1)), "", false, false},
	} {
		values, unfiltered, ok := mustParse(t, c.args).Needs()
		if string(bytes.Join(values, []byte(","))) != c.values || unfiltered != c.unfiltered || ok != c.ok {
			t.Errorf("%s: got %q, %v, %v", c.name, values, unfiltered, ok)
		}
	}
}

// skippable is the log's reasoning, for a block of one message.
func skippable(f *Filter, headers amqp.Table) bool {
	needed, unfiltered, ok := f.Needs()
	has := valuesOf(headers)
	if !ok || unfiltered && len(has) == 0 {
		return false
	}
	return !slices.ContainsFunc(needed, func(v []byte) bool { return slices.Contains(has, string(v)) })
}

func TestNeedsNeverHidesAMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...any) any { return choices[random.IntN(len(choices))] }
	list := func() any { return pick("a", "b", " c", "a,b", "c , 1", "true", "", ",", nil, array("a", "1")) }
	entry := func() any {
		return pick(list(), table(filterArgument, list()), table("k", pick(1, 2)), table(valuesHeader, list()), inBox(0, 1, 0, 1),
			table("not", array(list())), table(filterArgument, table("not", list(), "in", list())), table("k", table("not", 1)))
	}
	matches, skips := 0, 0
	for range 4000 {
		args := arguments(pick(entry(), array(entry(), entry()), array(entry(), entry(), entry())),
			matchTypeArgument, pick(nil, "any", "all"), unfilteredArgument, pick(nil, true, false))
		f, err := Parse(args, testMaxTerms)
		if err != nil {
			continue // it could match nothing
		}
		for range 20 {
			headers := at(pick(0, 5), 0, "k", pick(1, 2), pick(valuesHeader, valuesHeader, "other").(string),
				pick(list(), list(), 1, true, array(list(), 1), table()))
			match, skip := f.Match(headers), skippable(f, headers)
			if match && skip {
				t.Fatalf("%s would skip its match %s", value(args), value(headers))
			}
			if match {
				matches++
			} else if skip {
				skips++
			}
		}
	}
	if matches < 5000 || skips < 5000 {
		t.Errorf("%d matches and %d skips are too few to show anything", matches, skips)
	}
}

func FuzzParseAndMatch(f *testing.F) {
	for _, c := range matchCases {
		f.Add([]byte(c.args), []byte(c.pass[0]))
	}
	for _, c := range refusalCases {
		f.Add([]byte(c.args), []byte(nil))
	}
	f.Fuzz(func(t *testing.T, args, headers []byte) {
		filter, err := Parse(args, testMaxTerms)
		if err != nil {
			if len(err.Error()) > maxErrorBytes {
				t.Errorf("the error is too long: %v", err)
			}
			return
		}
		if skippable(filter, headers) && filter.Match(headers) {
			t.Error("Needs hides a match")
		}
	})
}
