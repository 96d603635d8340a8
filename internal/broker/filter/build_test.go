package filter

import (
	"encoding/binary"
	"fmt"
	"math"
	"testing"

	"runnel/amqp"
)

const testMaxTerms = 100

// value turns a Go literal into a field value, so that cases read like client code.
func value(literal any) amqp.Value {
	switch x := literal.(type) {
	case nil:
		return amqp.Void()
	case amqp.Value:
		return x
	case amqp.Table:
		return amqp.TableValue(x)
	case bool:
		return amqp.Bool(x)
	case int:
		return amqp.Int64(int64(x))
	case float32:
		return wire(binary.BigEndian.AppendUint32([]byte{'f'}, math.Float32bits(x))...)
	case float64:
		return amqp.Float64(x)
	case string:
		return amqp.String(x)
	}
	panic(fmt.Sprintf("no field type for %T", literal))
}

// wire decodes a type octet and its bytes.
func wire(raw ...byte) amqp.Value {
	for v := range amqp.Array(raw).All() {
		return v
	}
	panic("malformed value")
}

func decimal(places byte, digits int32) amqp.Value {
	return wire(binary.BigEndian.AppendUint32([]byte{'D', places}, uint32(digits))...)
}

func table(namesAndValues ...any) amqp.Table {
	var t amqp.Table
	for i := 0; i < len(namesAndValues); i += 2 {
		t = t.With(namesAndValues[i].(string), value(namesAndValues[i+1]))
	}
	return t
}

func array(items ...any) amqp.Value {
	var a amqp.Array
	for _, item := range items {
		a = a.With(value(item))
	}
	return amqp.ArrayValue(a)
}

func arguments(filter any, more ...any) amqp.Table {
	return table(append([]any{filterArgument, filter}, more...)...)
}

func tagged(values any, more ...any) amqp.Table {
	return table(append([]any{valuesHeader, values}, more...)...)
}

func at(lat, lon any, more ...any) amqp.Table {
	return table(append([]any{latHeader, lat, lonHeader, lon}, more...)...)
}

func inCircle(lat, lon, radiusKm any) amqp.Table {
	return table(circleEntry, table("lat", lat, "lon", lon, "radius_km", radiusKm))
}

func inBox(south, north, west, east any) amqp.Table {
	return table(boxEntry, table("min_lat", south, "max_lat", north, "min_lon", west, "max_lon", east))
}

func inPolygon(latsAndLons ...any) amqp.Table {
	var points []any
	for i := 0; i < len(latsAndLons); i += 2 {
		points = append(points, array(latsAndLons[i], latsAndLons[i+1]))
	}
	return table(polygonEntry, table("points", array(points...)))
}

func mustParse(t testing.TB, args amqp.Table) *Filter {
	t.Helper()
	f, err := Parse(args, testMaxTerms)
	if err != nil {
		t.Fatal(err)
	}
	return f
}
