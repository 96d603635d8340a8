package amqp

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

var integersOf = map[Dialect]string{
	DialectRabbitMQ: "bBsuIil", DialectSpecification: "UuIiL", DialectSigned: "bsIl", DialectLong: "l",
}

// hasOnly reports whether every integer in v has one of these type octets.
func hasOnly(v Value, tags string) bool {
	only := v.Kind() != KindInt || strings.IndexByte(tags, v.tag) >= 0
	table, _ := v.Table()
	for _, nested := range table.All() {
		only = only && hasOnly(nested, tags)
	}
	array, _ := v.Array()
	for nested := range array.All() {
		only = only && hasOnly(nested, tags)
	}
	return only
}

// checkDialects takes any bytes.
func checkDialects(t *testing.T, p Properties) {
	t.Helper()
	for dialect, tags := range integersOf {
		fits, out := p.InDialect(dialect), p.AppendInDialect([]byte("kept"), dialect)[4:]
		before, err := p.Decode()
		if err != nil {
			continue
		}
		if fits != hasOnly(TableValue(before.Headers), tags) || fits != bytes.Equal(out, p) {
			t.Errorf("dialect %d: %q fits: %v, and became %q", dialect, p, fits, out)
		}
		after, err := out.Decode()
		if err != nil || !hasOnly(TableValue(after.Headers), tags) || !TableValue(after.Headers).Equal(TableValue(before.Headers)) {
			t.Errorf("dialect %d: %q became %q, %v", dialect, p, out, err)
		}
		after.Headers = before.Headers
		if !reflect.DeepEqual(after, before) || dialect == DialectRabbitMQ && len(out) != len(p) {
			t.Errorf("dialect %d: more than types changed from %q to %q", dialect, p, out)
		}
	}
}

func TestDialectKeepsEveryIntegersValueAtAnyDepth(t *testing.T) {
	for _, tag := range []byte("bBsUuIilL") {
		for _, fill := range []byte{0, 0x7f, 0x80, 0xff, 'L'} {
			v := decodeValue(append([]byte{tag}, bytes.Repeat([]byte{fill}, int(fieldTypes[tag].width))...))
			for depth := 1; depth <= MaxTableDepth; depth++ {
				sample := allProperties
				sample.Headers = Table{}.With("before", String("UL")).With("n", v).With("after", Bool(true))
				p := sample.Append(nil)
				if err := p.Validate(); err != nil {
					t.Fatal(err)
				}
				checkDialects(t, p)
				if depth%2 == 0 {
					v = TableValue(Table{}.With("t", v).With("after", Void()))
				} else {
					v = ArrayValue(Array{}.With(v).With(Void()))
				}
			}
		}
	}
}

func TestDialectLeavesOtherPropertiesAlone(t *testing.T) {
	checkDialects(t, nil)
	for _, sample := range eachProperty() {
		p := sample.Append(nil)
		for size := range len(p) + 1 {
			checkDialects(t, p[:size])
		}
	}
}

func TestDialectsAllocateNothing(t *testing.T) {
	p, room := BasicProperties{Headers: Table("\x01aU\x00\x01\x01bA\x00\x00\x00\x02B\xff")}.Append(nil), make([]byte, 0, 64)
	for dialect := range integersOf {
		allocations := testing.AllocsPerRun(10, func() {
			if !p.InDialect(dialect) {
				p.AppendInDialect(room, dialect)
			}
		})
		if allocations > 0 {
			t.Errorf("dialect %d: %v allocations", dialect, allocations)
		}
	}
}
