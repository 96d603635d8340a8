package filter

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"runnel/amqp"
)

// maxErrorBytes leaves room in a 255-byte reply text for what the broker adds.
const maxErrorBytes = 199

func TestNoFilter(t *testing.T) {
	for _, args := range []amqp.Table{
		nil,
		arguments(nil),
		arguments(""),
		arguments(" , "),
		arguments(array(), unfilteredArgument, true),
		arguments(table(), matchTypeArgument, "any"),
		arguments(array(table(filterArgument, ""), nil)),
		table(unfilteredArgument, true, matchTypeArgument, nil),
	} {
		f := mustParse(t, args)
		if _, _, ok := f.Needs(); f != nil || ok || !f.Match(tagged("a")) {
			t.Errorf("%s gave the filter %+v", value(args), f)
		}
	}
}

var refusalCases = []struct {
	args amqp.Table
	want string
}{
	{arguments(42), `x-stream-filter is 42; want a string, a table or an array of those`},
	{arguments(array("a", true)), `an item of x-stream-filter is true; want a string, a table or an array of those`},
	{arguments(table(filterArgument, array(table()))), `a value of x-stream-filter is {}; want a string or an array of strings`},
	{arguments(table("level", table("ne", "alarm"))), `x-stream-filter "level" has the unknown operator "ne"; want not, in, gt, gte, lt or lte`},
	{arguments(table("level", table("not", table("$in", array(1))))), `x-stream-filter "level" has the unknown operator "$in"; want not, in, gt, gte, lt or lte`},
	{arguments(table("level", array("a", "b"))), `x-stream-filter "level" is ["a", "b"]; want one value, or {"in": [...]} for a choice`},
	{arguments(table("level", table("not", array("a")))), `x-stream-filter "level" is ["a"]; want one value, or {"in": [...]} for a choice`},
	{arguments(table("level", table())), `x-stream-filter "level" is {}; want a value, or a table with not, in, gt, gte, lt or lte`},
	{arguments(table("level", table("in", array()))), `x-stream-filter "level" in is []; want an array of at least one value`},
	{arguments(table("level", table("in", "a,b"))), `x-stream-filter "level" in is "a,b"; want an array of at least one value`},
	{arguments(table("t", table("gt", "2026-03-01"))), `x-stream-filter "t" gt is "2026-03-01"; want a number`},
	{arguments(table("t", table("lte", math.NaN()))), `x-stream-filter "t" lte is NaN; want a number`},
	{arguments(table("t", table("gt", 1, "gt", 2))), `x-stream-filter "t" has the operator gt twice`},
	{arguments(table("t", table("gt", 5, "lte", 5))), `x-stream-filter "t" has bounds that no number lies between`},
	{arguments(table("not", table())), `x-stream-filter not is {}; want at least one condition`},
	{arguments(table(filterArgument, table("gt", 1))), `the values of x-stream-filter have the unknown operator "gt"; want not or in`},
	{arguments(table(filterArgument, table("in", array()))), `x-stream-filter in is []; want at least one value`},
	{arguments(table("k", 1, matchTypeArgument, "any")), `x-filter-match-type is inside x-stream-filter; it is an argument of its own`},
	{arguments(array(table("k", "v"), table("k", "w"))), `x-stream-filter "k" has two values; ` + everyCondition},
	{arguments(array(inCircle(0, 179, 100), inBox(-1, 1, -179, 0))), `x-stream-filter has two places that do not overlap; ` + everyCondition},
	{arguments(array(inBox(2, 3, 0, 1), inPolygon(0, 0, 0, 1, 1, 0))), `x-stream-filter has two places that do not overlap; ` + everyCondition},
	{arguments(inPolygon(0, 0, 1, 1, 2, 2)), `x-stream-filter geo-polygon points is [[0, 0], [1, 1], [2, 2]]; want points that are not all on one line`},
	{table(unfilteredArgument, 1), `x-stream-match-unfiltered is 1; want a boolean, "true" or "false"`},
	{table(matchTypeArgument, "some"), `x-filter-match-type is "some"; want "any" or "all"`},
	{table(matchTypeArgument, true), `x-filter-match-type is true; want "any" or "all"`},
	{arguments(table("geo-radius", table())), `a place in x-stream-filter is "geo-radius"; want geo-within-radius, geo-bbox or geo-polygon`},
	{arguments(table(circleEntry, "here")), `x-stream-filter geo-within-radius is "here"; want a table with lat, lon and radius_km`},
	{arguments(table(circleEntry, table("lat", 1, "lon", 1))), `x-stream-filter geo-within-radius has no radius_km; want a number above 0`},
	{arguments(inCircle(91, 0, 1)), `x-stream-filter geo-within-radius lat is 91; want a number from -90 to 90`},
	{arguments(inCircle(0, math.NaN(), 1)), `x-stream-filter geo-within-radius lon is NaN; want a number from -180 to 180`},
	{arguments(inCircle(0, 0, 0)), `x-stream-filter geo-within-radius radius_km is 0; want a number above 0`},
	{arguments(inCircle(0, 0, math.Inf(1))), `x-stream-filter geo-within-radius radius_km is +Inf; want a number above 0`},
	{arguments(inCircle(0, 0, "5km")), `x-stream-filter geo-within-radius radius_km is "5km"; want a number above 0`},
	{arguments(inBox(2, 1, 0, 1)), `x-stream-filter geo-bbox min_lat is 2; want at most max_lat`},
	{arguments(inBox(0, 1, 0.3, -0.5)), `x-stream-filter geo-bbox min_lon is 0.3; want at most max_lon, or 180 or more above it to cross the antimeridian`},
	{arguments(table(polygonEntry, array())), `x-stream-filter geo-polygon is []; want a table with points`},
	{arguments(table(polygonEntry, table())), `x-stream-filter geo-polygon has no points; want an array of at least 3 [lat, lon] pairs`},
	{arguments(inPolygon(0, 0, 1, 1)), `x-stream-filter geo-polygon points is [[0, 0], [1, 1]]; want an array of at least 3 [lat, lon] pairs`},
	{arguments(inPolygon(0, 0, 120, 1, 1, 0)), `x-stream-filter geo-polygon point 2 is [120, 1]; want [lat, lon] from [-90, -180] to [90, 180]`},
	{arguments(table(polygonEntry, table("points", array(array(1, 2, 3))))),
		`x-stream-filter geo-polygon point 1 is [1, 2, 3]; want [lat, lon] from [-90, -180] to [90, 180]`},
}

func TestRefusals(t *testing.T) {
	for _, c := range refusalCases {
		if f, err := Parse(c.args, testMaxTerms); f != nil || err == nil || err.Error() != c.want {
			t.Errorf("got  %v\nwant %s", err, c.want)
		}
	}
}

func TestRefusalsOfLongValuesStayShort(t *testing.T) {
	long := strings.Repeat("\x01", 200)
	for _, args := range []amqp.Table{
		table(unfilteredArgument, long),
		table(matchTypeArgument, long),
		arguments(strings.Repeat("a,", 1_000_001)),
		arguments(table(filterArgument, table(long, long))),
		arguments(table(long, table(long, long))),
		arguments(table(long, array(long))),
		arguments(table(long, table("in", long))),
		arguments(table(long, table("gte", long))),
		arguments(array(table(long, 1), table(long, 2))),
		arguments(table("geo-"+long, table())),
		arguments(table(circleEntry, long)),
		arguments(table(boxEntry, long)),
		arguments(inCircle(0, long, 1)),
		arguments(inBox(0, 1, "1."+strings.Repeat("0", 90), 0)),
		arguments(inPolygon(long, long)),
		arguments(table(polygonEntry, table("points", long))),
	} {
		if _, err := Parse(args, 1_000_000); err == nil || len(err.Error()) > maxErrorBytes {
			t.Errorf("want a short error, got %v", err)
		}
	}
}

func TestPlacesThatShareAPointAreNeverRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	within := func(most float64) float64 { return (2*random.Float64() - 1) * most }
	for range 20_000 {
		shared := point{within(maxLat), within(maxLon)}
		places := []place{box{south: shared.lat, north: shared.lat, west: shared.lon, east: shared.lon}}
		for range 2 {
			center := point{within(maxLat), within(maxLon)}
			places = append(places, circle{center, distanceKm(center, shared)})
		}
		if err := checkPlacesMeet(places); err != nil {
			t.Fatalf("%+v: %v", places, err)
		}
	}
}

func TestTermLimit(t *testing.T) {
	for terms, filter := range map[int]any{
		1: inCircle(0, 0, 1),
		2: "a,,b",
		3: inPolygon(0, 0, 0, 1, 1, 0),
		4: table("a", 1, "b", 2, "c", 3, "d", 4),
		5: array("a", table(filterArgument, "b,c", "k", "v"), inBox(0, 1, 0, 1)),
		6: table("k", table("in", array(1, array(2)), "gt", 0), "not", table("j", 1)),
	} {
		if _, err := Parse(arguments(filter), terms); err != nil {
			t.Errorf("at the limit of %d: %v", terms, err)
		}
		if _, err := Parse(arguments(filter), terms-1); err == nil || !strings.Contains(err.Error(), "limits.max_filter_terms") {
			t.Errorf("%s with a limit of %d: %v", value(filter), terms-1, err)
		}
	}
}

func TestNestingLimit(t *testing.T) {
	deep, nots := value("a"), value("a")
	for range amqp.MaxTableDepth {
		deep, nots = array(deep), value(table("not", nots))
	}
	for _, filter := range []any{deep, table(filterArgument, deep), table("k", table("in", deep)), table("k", nots), table("not", nots), table(filterArgument, nots)} {
		if _, err := Parse(arguments(filter), testMaxTerms); err == nil || !strings.Contains(err.Error(), "levels of nesting") {
			t.Errorf("%s: %v", value(filter), err)
		}
	}
}

func TestFlag(t *testing.T) {
	for literal, want := range map[any]bool{true: true, "true": true, false: false, "false": false, nil: false} {
		if got, err := Flag("x-flag", value(literal)); got != want || err != nil {
			t.Errorf("Flag(%v) = %v, %v", literal, got, err)
		}
	}
	for _, literal := range []any{1, 0, "", "yes", "True", array(true)} {
		if _, err := Flag("x-flag", value(literal)); err == nil || !strings.HasPrefix(err.Error(), "x-flag is ") {
			t.Errorf("Flag(%v): %v", literal, err)
		}
	}
}
