package filter

import (
	"fmt"
	"strings"

	"runnel/amqp"
)

const (
	circleEntry  = "geo-within-radius"
	boxEntry     = "geo-bbox"
	polygonEntry = "geo-polygon"
)

// isPlace also claims a table under a misspelt place name, which as a header
// condition would match nothing and never say why.
func isPlace(name string, v amqp.Value) bool {
	if name == circleEntry || name == boxEntry || name == polygonEntry {
		return true
	}
	return v.Kind() == amqp.KindTable && (strings.HasPrefix(name, "geo-") || strings.HasPrefix(name, "geo_"))
}

func (p *parser) readPlace(name string, v amqp.Value) (place, error) {
	switch name {
	case circleEntry:
		r := newPlaceReader(name, v, "lat, lon and radius_km")
		return r.circle(), r.finish(p)
	case boxEntry:
		r := newPlaceReader(name, v, "min_lat, max_lat, min_lon and max_lon")
		return r.box(), r.finish(p)
	case polygonEntry:
		return p.readPolygon(v)
	}
	return nil, refusal("a place in "+filterArgument, amqp.String(name), circleEntry+", "+boxEntry+" or "+polygonEntry)
}

// A placeReader reads the fields of one place, and keeps the first error.
type placeReader struct {
	name  string
	table amqp.Table
	err   error
}

func newPlaceReader(name string, v amqp.Value, fields string) *placeReader {
	table, ok := v.Table()
	r := &placeReader{name: name, table: table}
	if !ok {
		r.err = refusal(filterArgument+" "+name, v, "a table with "+fields)
	}
	return r
}

func (r *placeReader) refuse(field, accepted string) {
	if r.err != nil {
		return
	}
	name := filterArgument + " " + r.name
	if v, ok := r.table.Lookup(field); ok {
		r.err = refusal(name+" "+field, v, accepted)
	} else {
		r.err = fmt.Errorf("%s has no %s; want %s", name, field, accepted)
	}
}

func (r *placeReader) finish(p *parser) error {
	if r.err != nil {
		return r.err
	}
	return p.countTerm()
}

func (r *placeReader) degrees(field string, most float64) float64 {
	v, _ := r.table.Lookup(field)
	f, ok := degrees(v, most)
	if !ok {
		r.refuse(field, fmt.Sprintf("a number from %g to %g", -most, most))
	}
	return f
}

func (r *placeReader) circle() circle {
	center := point{r.degrees("lat", maxLat), r.degrees("lon", maxLon)}
	v, _ := r.table.Lookup("radius_km")
	radiusKm, ok := finiteNumber(v)
	if !ok || radiusKm <= 0 {
		r.refuse("radius_km", "a number above 0")
	}
	return circle{center, radiusKm}
}

func (r *placeReader) box() box {
	b := box{
		south: r.degrees("min_lat", maxLat), north: r.degrees("max_lat", maxLat),
		west: r.degrees("min_lon", maxLon), east: r.degrees("max_lon", maxLon),
	}
	if b.south > b.north {
		r.refuse("min_lat", "at most max_lat")
	}
	// A crossing box that takes in over half the globe is more likely two swapped numbers.
	if b.west > b.east && b.west-b.east < maxLon {
		r.refuse("min_lon", "at most max_lon, or 180 or more above it to cross the antimeridian")
	}
	return b
}

func (p *parser) readPolygon(v amqp.Value) (place, error) {
	r := newPlaceReader(polygonEntry, v, "points")
	points, _ := r.table.Lookup("points")
	array, _ := points.Array()
	var corners []point
	for item := range array.All() {
		if err := p.countTerm(); err != nil {
			return nil, err
		}
		corner, ok := cornerOf(item)
		if !ok {
			name := fmt.Sprintf("%s %s point %d", filterArgument, polygonEntry, len(corners)+1)
			return nil, refusal(name, item, "[lat, lon] from [-90, -180] to [90, 180]")
		}
		corners = append(corners, corner)
	}
	if len(corners) < 3 {
		r.refuse("points", "an array of at least 3 [lat, lon] pairs")
	} else if onOneLine(corners) {
		r.refuse("points", "points that are not all on one line")
	}
	return newPolygon(corners), r.err
}

func cornerOf(v amqp.Value) (point, bool) {
	array, _ := v.Array()
	var pair []amqp.Value
	for item := range array.All() {
		pair = append(pair, item)
		if len(pair) > 2 {
			break
		}
	}
	if len(pair) != 2 {
		return point{}, false
	}
	return pointOf(pair[0], pair[1])
}
