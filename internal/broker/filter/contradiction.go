package filter

import (
	"fmt"
	"math"
	"slices"

	"runnel/amqp"
)

const everyCondition = `a message must meet every condition, unless a consumer sets ` + matchTypeArgument + ` to "any"`

// checkHeadersAgree refuses two values for one header.
func checkHeadersAgree(conditions []headerCondition) error {
	wanted := make(map[string]string)
	for _, c := range conditions {
		if c.operators != nil {
			continue
		}
		if earlier, seen := wanted[c.name]; seen && earlier != c.text && !sameNumber(earlier, c.text) {
			return fmt.Errorf("%s has two values; %s", conditionOn(c.name), everyCondition)
		}
		wanted[c.name] = c.text
	}
	return nil
}

func sameNumber(a, b string) bool {
	x, aIsNumber := finiteNumber(amqp.String(a))
	y, bIsNumber := finiteNumber(amqp.String(b))
	return aIsNumber && bIsNumber && x == y
}

// checkPlacesMeet refuses two places that lie so far apart that their bounds do.
func checkPlacesMeet(places []place) error {
	var earlier []box
	for _, p := range places {
		bounds := p.bounds()
		if slices.ContainsFunc(earlier, bounds.isApartFrom) {
			return fmt.Errorf("%s has two places that do not overlap; %s", filterArgument, everyCondition)
		}
		earlier = append(earlier, bounds)
	}
	return nil
}

func (b box) isApartFrom(other box) bool {
	lat := max(b.south, other.south)
	return !slices.ContainsFunc([]point{{lat, b.west}, {lat, other.west}}, func(p point) bool { return b.contains(p) && other.contains(p) })
}

func (b box) bounds() box     { return b }
func (g polygon) bounds() box { return g.extent }

func (c circle) bounds() box {
	const margin = 1e-6 // in degrees, for rounding
	angle := c.radiusKm / earthRadiusKm
	height := angle/radiansPerDegree + margin
	b := box{south: c.center.lat - height, north: c.center.lat + height, west: -maxLon, east: maxLon}
	if b.south > -maxLat && b.north < maxLat { // it holds no pole
		width := math.Asin(math.Sin(angle)/math.Cos(c.center.lat*radiansPerDegree))/radiansPerDegree + margin
		b.west, b.east = math.Remainder(c.center.lon-width, 2*maxLon), math.Remainder(c.center.lon+width, 2*maxLon)
	}
	return b
}

// onOneLine reports whether the corners enclose nothing.
func onOneLine(corners []point) bool {
	from, to := corners[0], corners[0]
	for _, c := range corners {
		if to == from {
			to = c
		}
		if (to.lat-from.lat)*(c.lon-from.lon) != (to.lon-from.lon)*(c.lat-from.lat) {
			return false
		}
	}
	return true
}
