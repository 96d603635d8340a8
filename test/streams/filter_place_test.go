package streams

import (
	"math"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func at(lat, lon any) table { return table{"x-geo-lat": lat, "x-geo-lon": lon} }

func radius(lat, lon, km any) table {
	return table{"geo-within-radius": table{"lat": lat, "lon": lon, "radius_km": km}}
}

func box(minLat, maxLat, minLon, maxLon any) table {
	return table{"geo-bbox": table{"min_lat": minLat, "max_lat": maxLat, "min_lon": minLon, "max_lon": maxLon}}
}

// polygon takes the latitude and the longitude of each point in turn.
func polygon(coordinates ...any) table {
	var points []any
	for i := 0; i < len(coordinates); i += 2 {
		points = append(points, coordinates[i:i+2])
	}
	return table{"geo-polygon": table{"points": points}}
}

func hundredths(value int32) amqp091.Decimal { return amqp091.Decimal{Scale: 2, Value: value} }

func TestFilterByPlace(t *testing.T) {
	t.Parallel()
	aroundStockholm := radius(59.33, 18.07, 70)
	runFilterCases(t, []table{
		harness.With(at(59.33, 18.07), filterValueKey, "bus"), // 1: Stockholm
		harness.With(at(59.86, 17.64), "kind", "tram"),        // 2: Uppsala, 64 km from Stockholm
		at(59.91, 10.75),           // 3: Oslo, 416 km from Stockholm
		at(-33.45, -70.67),         // 4: Santiago
		nil,                        // 5
		{"x-geo-lat": 59.33},       // 6
		at("north", "east"),        // 7
		at(0.0, 0.0),               // 8
		at(-16.8, 179.95),          // 9: Fiji, west of the date line
		at(-16.8, -179.95),         // 10: Fiji, east of it
		at(math.NaN(), math.NaN()), // 11
	}, []filterCase{
		{"radius that just misses", filtered(radius(59.33, 18.07, 60)), []int{1}},
		{"radius that just reaches", filtered(aroundStockholm), []int{1, 2}},
		{"wide radius", filtered(radius(59.33, 18.07, 420.5)), []int{1, 2, 3}},
		{"radius across the date line", filtered(radius(-16.8, 179.99, 20)), []int{9, 10}},
		{"no position is not 0, 0", filtered(radius(0, 0, 1)), []int{8}},
		{"box", filtered(box(59.5, 60, 10, 18)), []int{2, 3}},
		{"box in the south-west", filtered(box(-40, -30, -80, -60)), []int{4}},
		{"box across the date line", filtered(box(-20, -10, 179, -179)), []int{9, 10}},
		{"box of the whole world", filtered(box(-90, 90, -180, 180)), []int{1, 2, 3, 4, 8, 9, 10}},
		{"triangle", filtered(polygon(59, 10, 61, 10, 59, 20)), []int{1, 3}},
		{"triangle given as a closed ring", filtered(polygon(59, 10, 59, 20, 61, 10, 59, 10)), []int{1, 3}},
		{"concave polygon", filtered(polygon(59, 10, 60.5, 10, 60.5, 12, 59.5, 12, 59.5, 19, 59, 19)), []int{1, 3}},
		{"filter in text", filtered(radius("59.33", "18.07", "70")), []int{1, 2}},
		{"filter in decimals", filtered(box(hundredths(-3350), hundredths(-3340), hundredths(-7070), hundredths(-7060))), []int{4}},
		{"polygon in mixed types", filtered(polygon("59", int8(10), hundredths(6100), float32(10), int64(59), "20.0")), []int{1, 3}},
		{"place and header", filtered(harness.With(aroundStockholm, "kind", "tram")), []int{2}},
		{"place and value", filtered(harness.With(aroundStockholm, filterKey, "bus")), []int{1}},
		{"two places", filtered([]any{aroundStockholm, box(59.5, 60, 10, 18)}), []int{2}},
		{"either place", harness.With(filtered([]any{aroundStockholm, radius(0, 0, 1)}), matchTypeKey, "any"), []int{1, 2, 8}},
	})
}

func TestMessageCoordinatesMayBeOfAnyNumberType(t *testing.T) {
	t.Parallel()
	runFilterCases(t, []table{
		at(59.0, 18.0),                         // 1
		at(float32(59), float32(18)),           // 2
		at(int8(59), uint8(18)),                // 3
		at(int16(59), uint16(18)),              // 4
		at(int64(59), uint32(18)),              // 5
		at(hundredths(5900), hundredths(1800)), // 6
		at("59.00", "18"),                      // 7
		at("-59", "18"),                        // 8
		at(hundredths(59), hundredths(18)),     // 9
		at(true, nil),                          // 10
	}, []filterCase{
		{"radius", filtered(radius(59, 18, 1)), []int{1, 2, 3, 4, 5, 6, 7}},
		{"box", filtered(box(58.5, 59.5, 17.5, 18.5)), []int{1, 2, 3, 4, 5, 6, 7}},
		{"polygon", filtered(polygon(58, 17, 58, 19, 60, 18)), []int{1, 2, 3, 4, 5, 6, 7}},
	})
}

func TestInvalidPlaceIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for _, test := range []struct {
		name     string
		place    table
		mentions []string
	}{
		{"not a table", table{"geo-within-radius": "here"}, []string{"geo-within-radius", "here", "table|radius_km"}},
		{"no radius", table{"geo-within-radius": table{"lat": 1, "lon": 2}}, []string{"geo-within-radius", "radius_km"}},
		{"negative radius", radius(1, 2, -3), []string{"radius_km", "-3"}},
		{"latitude out of range", radius(91, 2, 3), []string{"lat", "91", "90"}},
		{"longitude out of range", box(1, 2, 3, 181), []string{"max_lon", "181", "180"}},
		{"coordinate in words", radius("north", 2, 3), []string{"lat", "north", "number"}},
		{"box upside down", box(60, 50, 1, 2), []string{"min_lat", "max_lat"}},
		{"two points", polygon(1, 2, 3, 4), []string{"geo-polygon", "points", "3|three"}},
		{"half a point", table{"geo-polygon": table{"points": []any{[]any{1, 2}, []any{3, 4}, []any{5}}}}, []string{"geo-polygon", "lat", "lon"}},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			b.NewStream(t, nil).ExpectConsumeRefused("", filtered(test.place), test.mentions...)
		})
	}
}
