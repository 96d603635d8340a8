package filter

import (
	"math"
	"slices"
	"testing"

	"runnel/amqp"
)

type messages = []amqp.Table

var matchCases = []struct {
	name        string
	args        amqp.Table
	pass, block messages
}{
	{"one value", arguments("a"),
		messages{tagged("a"), tagged("b, a "), tagged(",a,"), tagged(array("b", "c,a")), tagged(wire('x', 0, 0, 0, 1, 'a'))},
		messages{nil, tagged("A"), tagged("ab"), tagged("a b"), tagged(""), tagged(nil), table("other", "a"), tagged(table("a", "a"))}},
	{"a list means any", arguments(" a ,, b"),
		messages{tagged("a"), tagged("b"), tagged("c,b")},
		messages{tagged("c"), tagged(""), tagged(" , ")}},
	{"arrays flatten", arguments(array("a", nil, array("b,c"))),
		messages{tagged("a"), tagged("c")},
		messages{tagged("d")}},
	{"all values", arguments("a,b", matchTypeArgument, "ALL"),
		messages{tagged("b,a"), tagged("a,b,c")},
		messages{tagged("a"), tagged("a,a"), nil}},
	{"values that are not strings", arguments("42,true,1.5,2.0"),
		messages{tagged(42), tagged(wire('B', 42)), tagged(true), tagged(1.5), tagged(2.0), tagged(array(1, 42))},
		messages{tagged(420), tagged(false)}},
	{"unfiltered", arguments("a", unfilteredArgument, true),
		messages{tagged("a"), nil, table("other", 1), tagged(nil)},
		messages{tagged("b"), tagged("")}},
	{"unfiltered off", arguments("a", unfilteredArgument, "false"),
		messages{tagged("a")},
		messages{nil}},
	{"unfiltered passes by a table", arguments(table("k", "v"), unfilteredArgument, "true"),
		messages{table("k", "other"), tagged("a", "k", "v")},
		messages{tagged("a", "k", "other")}},
	{"only unfiltered", arguments("", unfilteredArgument, true),
		messages{nil},
		messages{tagged("a")}},

	{"a table means all", arguments(table("k", "v", "n", 1)),
		messages{table("n", 1, "k", "v", "more", true)},
		messages{table("k", "v"), table("k", "v ", "n", 1), table("K", "v", "n", 1), nil}},
	{"a table with any", arguments(table("k", "v", filterArgument, "a"), matchTypeArgument, "any"),
		messages{table("k", "v"), tagged("a")},
		messages{tagged("b", "k", "w"), nil}},
	{"values in a table", arguments(table(filterArgument, array("a", "b"), "k", "v")),
		messages{tagged("a", "k", "v"), tagged("b", "k", "v")},
		messages{tagged("a"), tagged("c", "k", "v")}},
	{"all values in a table", arguments(table(filterArgument, "a,b", "k", "v"), matchTypeArgument, "all"),
		messages{tagged("a,b", "k", "v")},
		messages{tagged("a", "k", "v"), tagged("a,b")}},
	{"strings beside tables", arguments(array("a", table("k", "v"), "b")),
		messages{tagged("a", "k", "v"), tagged("b", "k", "v")},
		messages{tagged("a,b"), table("k", "v")}},
	{"each list of values is an entry", arguments(array(table(filterArgument, "a,b"), table(filterArgument, "c"))),
		messages{tagged("b,c")},
		messages{tagged("a,b"), tagged("c")}},
	{"one header, several values", arguments(array(table("k", "v"), table("k", "w")), matchTypeArgument, "any"),
		messages{table("k", "v"), table("k", "w")},
		messages{table("k", "x")}},

	{"integers", arguments(table("n", 200)),
		messages{table("n", wire('B', 200)), table("n", wire('s', 0, 200)), table("n", amqp.Int32(200)), table("n", 200.0),
			table("n", decimal(1, 2000)), table("n", "200")},
		messages{table("n", wire('b', 200)), table("n", 200.5), table("n", "0200"), table("n", array(200)), table("n", math.NaN())}},
	{"large integers stay exact", arguments(table("n", amqp.Int64(1<<53+1))),
		messages{table("n", amqp.Int64(1<<53+1)), table("n", "9007199254740993")},
		messages{table("n", amqp.Int64(1<<53)), table("n", float64(1<<53))}},
	{"floats beyond int64", arguments(table("n", amqp.Int64(math.MinInt64))),
		messages{table("n", -float64(1<<63))},
		messages{table("n", float64(1<<63)), table("n", math.Inf(-1)), table("n", -math.MaxFloat64)}},
	{"fractions", arguments(table("n", 0.1)),
		messages{table("n", float32(0.1)), table("n", decimal(2, 10)), table("n", "0.1")},
		messages{table("n", float64(float32(0.1))), table("n", 0)}},
	{"strings that look like numbers", arguments(table("version", "1.10")),
		messages{table("version", "1.10")},
		messages{table("version", "1.1"), table("version", 1.1)}},
	{"false", arguments(table("b", false)),
		messages{table("b", false), table("b", "false")},
		messages{table("b", true), table("b", 0), nil}},
	{"null", arguments(table("k", nil)),
		messages{table("k", nil), table("k", "")},
		messages{nil, table("k", 0), table("k", array())}},
	{"timestamps", arguments(table("t", amqp.Timestamp(5))),
		messages{table("t", amqp.Timestamp(5))},
		messages{table("t", amqp.Timestamp(6))}},
	{"one value twice", arguments(array(table("n", 200), table("n", 200.0))),
		messages{table("n", 200)},
		messages{table("n", 201)}},

	// One degree of a great circle is 111.195 km.
	{"circle", arguments(inCircle(0, "0", 111.2)),
		messages{at(0, 0), at(1, 0), at(0, -1)},
		messages{at(1.001, 0), at(0.8, 0.8), at(0, 180)}},
	{"circle narrows to the north", arguments(inCircle(60, 10, 111.2)),
		messages{at(60, 11.99)},
		messages{at(60, 12.01)}},
	{"circle across the antimeridian", arguments(inCircle(0, 179.9, 30)),
		messages{at(0, -179.9), at(0, -180)},
		messages{at(0, -179.5)}},
	{"circle over a pole", arguments(inCircle(89.9, 0, 30)),
		messages{at(89.9, 180), at(90, -77)},
		messages{at(89.5, 180)}},
	{"coordinates", arguments(inCircle(10, 20, 20016)),
		messages{at(-10, -160), at(float32(1.5), decimal(2, -150)), at(" -1.5 ", "+.5e1"), at("1.", "1E-7"), at(90, -180),
			at("0.1000000000000000055511151231257827021181583404541015625", wire('b', 1))},
		messages{nil, table(latHeader, 1), table(lonHeader, 1), at(90.1, 0), at(0, 181), at(math.NaN(), 0), at(0, math.Inf(1)),
			at("NaN", 0), at("", 0), at(".", 0), at("1,5", 0), at("0x1p2", 0), at("1_0", 0), at("1e", 0), at("1e999", 0), at(true, 0), at(nil, 0)}},
	{"box", arguments(inBox(-1, decimal(1, 25), "10", 20)),
		messages{at(0, 15), at(-1, 10), at(2.5, 20)},
		messages{at(-1.1, 15), at(2.6, 15), at(0, 9.9), at(0, 20.1), at(15, 0)}},
	{"box across the antimeridian", arguments(inBox(-20, -10, 170, -170)),
		messages{at(-15, 175), at(-15, 180), at(-15, -170)},
		messages{at(-15, 0), at(-15, 169), at(0, 175)}},
	{"box up to the antimeridian", arguments(inBox(0, 1, 170, 180)),
		messages{at(0, -180)},
		messages{at(0, -179)}},
	{"concave polygon", arguments(inPolygon(0, 0, 10, 0, 2, 5, 10, 10, 0, 10)),
		messages{at(1, 5), at(7, 1), at(7, 9), at(0, 5), at(5, 0)},
		messages{at(3, 5), at(10, 5), at(-1, 5), at(5, 10), at(5, 11)}},
	{"closed clockwise polygon", arguments(inPolygon("0", "0", "0", "4", "4", "0", "0", "0")),
		messages{at(1, 1)},
		messages{at(3, 3)}},
	{"place and value", arguments(array("a", inBox(0, 1, 0, 1))),
		messages{at(0, 0, valuesHeader, "a")},
		messages{at(0, 0), tagged("a"), at(5, 5, valuesHeader, "a")}},
	{"places or value", arguments(array("a", inBox(0, 1, 0, 1), inBox(5, 6, 5, 6)), matchTypeArgument, "any"),
		messages{at(0, 0), at(5, 5), tagged("a")},
		messages{at(3, 3), tagged("b")}},
}

func TestMatch(t *testing.T) {
	for _, c := range matchCases {
		t.Run(c.name, func(t *testing.T) {
			args := slices.Clone(c.args)
			f := mustParse(t, args)
			clear(args) // the connection reuses its buffer
			for want, all := range map[bool]messages{true: c.pass, false: c.block} {
				for _, headers := range all {
					if f.Match(headers) != want {
						t.Errorf("Match(%s) = %v", value(headers), !want)
					}
					if allocs := testing.AllocsPerRun(10, func() { f.Match(headers) }); allocs != 0 {
						t.Errorf("Match(%s) allocates %v times", value(headers), allocs)
					}
				}
			}
		})
	}
}

func TestNeighbouringPolygonsShareNoPoint(t *testing.T) {
	south := mustParse(t, arguments(inPolygon(0, 0, 0, 7, 3, 7)))
	north := mustParse(t, arguments(inPolygon(0, 0, 3, 0, 3, 7)))
	for lon := 0.01; lon < 7; lon += 0.01 {
		if onEdge := at(lon*3/7, lon); south.Match(onEdge) == north.Match(onEdge) {
			t.Fatalf("%s is in both or neither", value(onEdge))
		}
	}
}

func TestValues(t *testing.T) {
	for _, c := range []struct {
		headers amqp.Table
		want    []string
	}{
		{nil, nil},
		{tagged(" ,\t"), nil},
		{tagged(table("a", "b")), nil},
		{tagged(" a b ,,c,"), []string{"a b", "c"}},
		{tagged(-7), []string{"-7"}},
		{tagged(array("a,b", 1, nil, array("deep"), false, -math.MaxFloat64)), []string{"a", "b", "1", "false", "-1.7976931348623157e+308"}},
	} {
		if got := valuesOf(c.headers); !slices.Equal(got, c.want) {
			t.Errorf("Values(%s) = %q, want %q", value(c.headers), got, c.want)
		}
	}
}

// valuesOf converts only at the end, so it also shows that values outlive the call to yield.
func valuesOf(headers amqp.Table) (texts []string) {
	var kept [][]byte
	Values(headers, func(v []byte) { kept = append(kept, v) })
	for _, v := range kept {
		texts = append(texts, string(v))
	}
	return texts
}

func TestValuesDoesNotAllocate(t *testing.T) {
	for _, headers := range (messages{nil, tagged("a, b"), tagged(array("a", "b")), tagged(123456)}) {
		count := 0
		if allocs := testing.AllocsPerRun(1000, func() { Values(headers, func([]byte) { count++ }) }); allocs != 0 {
			t.Errorf("Values(%s) allocates %v times", value(headers), allocs)
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	headers := at("59.33", "18.07", "site", "north", valuesHeader, "temperature,indoor")
	for name, filter := range map[string]any{
		"values": "humidity,indoor",
		"header": table("site", "north"),
		"circle": inCircle(59, 18, 50),
	} {
		b.Run(name, func(b *testing.B) {
			f := mustParse(b, arguments(filter))
			for b.Loop() {
				if !f.Match(headers) {
					b.Fatal("no match")
				}
			}
		})
	}
}
