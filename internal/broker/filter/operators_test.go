package filter

import (
	"math"
	"math/rand/v2"
	"testing"

	"runnel/amqp"
)

type missing struct{}

func TestOperators(t *testing.T) {
	big, bigger := amqp.Int64(1<<60), amqp.Int64(1<<60+1)
	for _, c := range []struct {
		operators  amqp.Table
		pass, fail []any
	}{
		{table("gt", 30), []any{31, 30.5, "30.5", "31", " 1e2", decimal(1, 301), math.Inf(1), amqp.Timestamp(31)},
			[]any{30, 30.0, "30", "-31", "hot", "", true, nil, missing{}, math.NaN(), array(31)}},
		{table("gte", "30", "lt", 40.5), []any{30, 40}, []any{29.9, 40.5}},
		{table("gte", 5, "lte", 5), []any{5, 5.0}, []any{4, 6}},
		{table("lte", 30.1), []any{float32(30.1), 30.1}, []any{float32(30.11)}},
		{table("lt", 1), []any{0, "-7"}, []any{missing{}, nil, "", "-", false, math.NaN(), "99999999999999999999"}},
		{table("gt", big), []any{bigger, "1152921504606846977"}, []any{big, "1152921504606846976"}},
		{table("in", array("a", 7, true)), []any{"a", 7, 7.0, "7", true, "true"}, []any{"b", "a,b", 8, nil, missing{}, array("a")}},
		{table("in", array("")), []any{""}, []any{missing{}}},
		{table("in", array(table("a", 1, "b", array(2, 3)), array())), []any{table("b", array(2.0, 3), "a", 1), array()},
			[]any{table("a", 1), table("a", 1, "b", array(3, 2)), table("a", 1, "b", array(2, 3), "c", 0), table("a", 1, "b", array(2)), array(1), table(), ""}},
		{table("not", "alarm"), []any{"info", missing{}, table()}, []any{"alarm"}},
		{table("not", table("in", array(1, 2))), []any{3, missing{}}, []any{1, "2"}},
		{table("not", table("gt", 1, "lt", 5)), []any{1, 5, "x", missing{}}, []any{3}},
		{table("not", table("not", 1)), []any{1}, []any{2, missing{}}},
		{table("gt", 30, "not", 85), []any{84}, []any{85, 2, missing{}}},
	} {
		// Even with "any", the operators of one header are one condition.
		f := mustParse(t, arguments(table("k", c.operators), matchTypeArgument, "any"))
		for want, values := range map[bool][]any{true: c.pass, false: c.fail} {
			for _, v := range values {
				headers := table("other", 1)
				if _, isMissing := v.(missing); !isMissing {
					headers = table("k", v)
				}
				if f.Match(headers) != want {
					t.Errorf("%s on %s is not %v", value(c.operators), value(headers), want)
				}
				if allocations := testing.AllocsPerRun(2, func() { f.Match(headers) }); allocations > 0 {
					t.Errorf("%s on %s allocates", value(c.operators), value(headers))
				}
			}
		}
	}
}

func TestATimestampBoundsTheOriginTimeInItsOwnUnit(t *testing.T) {
	f := mustParse(t, arguments(table(originTimeHeader, table("gte", amqp.Timestamp(1_800_000_000)))))
	if !f.Match(table(originTimeHeader, amqp.Int64(1_800_000_000_000))) || f.Match(table(originTimeHeader, amqp.Int64(1_799_999_999_999))) {
		t.Error("seconds were compared with milliseconds")
	}
}

func TestAHeaderMayHaveAnOperatorsName(t *testing.T) {
	f := mustParse(t, arguments(table("not", "x", "in", 1, "gt", table("lt", 3))))
	if !f.Match(table("not", "x", "in", 1, "gt", 2)) || f.Match(table("in", 1, "gt", 2)) {
		t.Error("a header was taken for an operator")
	}
}

func TestAFilterAndItsNegationDivideTheMessages(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(choices ...any) any { return choices[random.IntN(len(choices))] }
	entry := func() any {
		return pick("a", "a,b", table("k", 1), table("k", table("gt", 1)), table("j", table("not", 2)), inBox(0, 1, 0, 1),
			table("not", array("b")), table(filterArgument, table("not", table("in", array("a", "c")))))
	}
	counts := map[bool]int{}
	for range 1000 {
		filter, match := array(entry(), entry()), pick(nil, "any", "all")
		f := mustParse(t, arguments(filter, matchTypeArgument, match))
		rest := mustParse(t, arguments(table("not", filter), matchTypeArgument, match))
		for range 10 {
			headers := at(pick(0, 5, "nowhere"), 0, pick("k", "j").(string), pick(1, 2), valuesHeader, pick("a", "b", "a,b", nil))
			counts[f.Match(headers)]++
			if f.Match(headers) == rest.Match(headers) || rest.Match(headers) && skippable(rest, headers) {
				t.Fatalf("%s with the match type %v, on %s", filter, match, value(headers))
			}
		}
	}
	if min(counts[true], counts[false]) < 2000 {
		t.Errorf("the verdicts are too one-sided to show anything: %v", counts)
	}
}
