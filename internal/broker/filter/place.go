package filter

import (
	"math"

	"runnel/amqp"
)

const (
	latHeader = "x-geo-lat"
	lonHeader = "x-geo-lon"

	maxLat = 90
	maxLon = 180

	earthRadiusKm    = 6371 // the mean radius
	radiansPerDegree = math.Pi / 180
)

// A point is in degrees, within ±maxLat and ±maxLon.
type point struct{ lat, lon float64 }

// locate returns where a message says it is from.
func locate(headers amqp.Table) (point, bool) {
	lat, _ := headers.Lookup(latHeader)
	lon, _ := headers.Lookup(lonHeader)
	return pointOf(lat, lon)
}

func pointOf(lat, lon amqp.Value) (point, bool) {
	y, latOK := degrees(lat, maxLat)
	x, lonOK := degrees(lon, maxLon)
	return point{y, x}, latOK && lonOK
}

func degrees(v amqp.Value, most float64) (float64, bool) {
	f, ok := finiteNumber(v)
	return f, ok && math.Abs(f) <= most
}

type place interface {
	contains(p point) bool
	// bounds holds all of the place, and may hold more.
	bounds() box
}

// A circle is measured along the globe, so it may cross the antimeridian or hold a pole.
type circle struct {
	center   point
	radiusKm float64
}

func (c circle) contains(p point) bool {
	return distanceKm(c.center, p) <= c.radiusKm
}

// distanceKm uses the haversine formula, which stays accurate at short range.
func distanceKm(a, b point) float64 {
	north := math.Sin((b.lat - a.lat) * radiansPerDegree / 2)
	east := math.Sin((b.lon - a.lon) * radiansPerDegree / 2)
	haversine := north*north + math.Cos(a.lat*radiansPerDegree)*math.Cos(b.lat*radiansPerDegree)*east*east
	// Rounding can take opposite points just past 1.
	return 2 * earthRadiusKm * math.Asin(math.Sqrt(min(haversine, 1)))
}

// A box includes its edges. It crosses the antimeridian if west is above east.
type box struct{ south, north, west, east float64 }

func (b box) contains(p point) bool {
	if p.lat < b.south || p.lat > b.north {
		return false
	}
	// 180 and -180 are one meridian.
	return b.spans(p.lon) || math.Abs(p.lon) == maxLon && b.spans(-p.lon)
}

func (b box) spans(lon float64) bool {
	if b.west > b.east {
		return lon >= b.west || lon <= b.east
	}
	return b.west <= lon && lon <= b.east
}

// A polygon has edges that are straight on a map of latitude against longitude,
// so none crosses the antimeridian. A point on its southern or western edge is
// inside and one on its northern or eastern edge is not, so that neighbours
// share no point.
type polygon struct {
	corners []point
	extent  box // spares most points the walk around the corners
}

func newPolygon(corners []point) polygon {
	bounds := box{south: maxLat, north: -maxLat, west: maxLon, east: -maxLon}
	for _, c := range corners {
		bounds.south, bounds.north = min(bounds.south, c.lat), max(bounds.north, c.lat)
		bounds.west, bounds.east = min(bounds.west, c.lon), max(bounds.east, c.lon)
	}
	return polygon{corners, bounds}
}

// contains counts the edges that lie due north of p: from inside, their number is odd.
func (g polygon) contains(p point) bool {
	if !g.extent.contains(p) {
		return false
	}
	edgesNorth := 0
	previous := g.corners[len(g.corners)-1]
	for _, corner := range g.corners {
		// Taking each edge from west to east makes neighbours round alike.
		west, east := previous, corner
		if west.lon > east.lon {
			west, east = east, west
		}
		if west.lon <= p.lon && p.lon < east.lon {
			edgeLat := west.lat + (p.lon-west.lon)*(east.lat-west.lat)/(east.lon-west.lon)
			if edgeLat > p.lat {
				edgesNorth++
			}
		}
		previous = corner
	}
	return edgesNorth%2 == 1
}
