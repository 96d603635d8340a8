package amqp

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// accessors lists the results of the accessors that accept v.
func accessors(v Value) string {
	var accepted []string
	add := func(name, result string, ok bool) {
		if ok {
			accepted = append(accepted, name+"="+result)
		}
	}
	flag, ok := v.Bool()
	add("bool", strconv.FormatBool(flag), ok)
	n, ok := v.Int()
	add("int", strconv.FormatInt(n, 10), ok)
	f, ok := v.Float()
	add("float", strconv.FormatFloat(f, 'f', -1, 64), ok)
	data, ok := v.Bytes()
	add("bytes", string(data), ok)
	seconds, ok := v.Timestamp()
	add("time", strconv.FormatInt(seconds, 10), ok)
	table, ok := v.Table()
	add("table", fmt.Sprintf("%x", table), ok)
	array, ok := v.Array()
	add("array", fmt.Sprintf("%x", array), ok)
	return strings.Join(accepted, " ")
}

func TestEveryFieldTypeDecodesAndEncodesUnchanged(t *testing.T) {
	for _, c := range []struct {
		tag             byte
		digits          string
		kind            Kind
		accessors, text string
	}{
		{'V', "", KindVoid, "", "null"},
		{'t', "02", KindBool, "bool=true", "true"},
		{'b', "fe", KindInt, "int=-2 float=-2", "-2"},
		{'B', "fe", KindInt, "int=254 float=254", "254"},
		{'s', "fffe", KindInt, "int=-2 float=-2", "-2"},
		{'U', "fffe", KindInt, "int=-2 float=-2", "-2"},
		{'u', "fffe", KindInt, "int=65534 float=65534", "65534"},
		{'I', "fffffffe", KindInt, "int=-2 float=-2", "-2"},
		{'i', "fffffffe", KindInt, "int=4294967294 float=4294967294", "4294967294"},
		{'l', "fffffffffffffffe", KindInt, "int=-2 float=-2", "-2"},
		{'L', "0000000100000000", KindInt, "int=4294967296 float=4294967296", "4294967296"},
		{'f', "3fc00000", KindFloat, "float=1.5", "1.5"},
		{'d', "c004000000000000", KindFloat, "float=-2.5", "-2.5"},
		{'D', "02 ffffcfc7", KindDecimal, "float=-123.45", "-123.45"},
		{'T', "000000006553f100", KindTimestamp, "time=1700000000", "timestamp 1700000000"},
		{'S', "00000002 6869", KindString, "bytes=hi", `"hi"`},
		{'x', "00000002 680a", KindBytes, "bytes=h\n", `"h\n"`},
		{'F', "00000006 016156 016256", KindTable, "table=016156016256", `{"a": null, "b": null}`},
		{'A', "00000003 56 7400", KindArray, "array=567400", "[null, false]"},
	} {
		t.Run(string(c.tag), func(t *testing.T) {
			table := append(Table{1, 'k', c.tag}, unhex(c.digits)...)
			v, ok := table.Lookup("k")
			if err := table.Validate(); err != nil || !ok {
				t.Fatalf("found %v, %v", ok, err)
			}
			if v.Kind() != c.kind || accessors(v) != c.accessors || v.String() != c.text {
				t.Errorf("kind %d, accessors %q, text %s", v.Kind(), accessors(v), v)
			}
			if again := (Table{}).With("k", v); !bytes.Equal(again, table) {
				t.Errorf("encoded as %x, want %x", again, table)
			}
		})
	}
}

func TestEqual(t *testing.T) {
	table := func(entries string) Value { return TableValue(Table(entries)) }
	array := func(values string) Value { return ArrayValue(Array(values)) }
	for _, c := range []struct {
		name  string
		a, b  Value
		equal bool
	}{
		{"zero and decoded void", Value{}, wireValue('V', ""), true},
		{"integer widths", wireValue('b', "ff"), Int64(-1), true},
		{"integer signs", wireValue('B', "ff"), wireValue('b', "ff"), false},
		{"integers beyond a float", Int64(math.MaxInt64), Int64(math.MaxInt64 - 1), false},
		{"float widths", wireValue('f', "3fc00000"), Float64(1.5), true},
		{"NaN", wireValue('f', "7fc00000"), Float64(math.NaN()), true},
		{"decimal places", wireValue('D', "01 0000000f"), wireValue('D', "02 00000096"), true},
		{"any true octet", wireValue('t', "02"), Bool(true), true},
		{"true and false", Bool(true), Bool(false), false},
		{"integer and float", Int32(1), Float64(1), false},
		{"integer and timestamp", Int64(1), Timestamp(1), false},
		{"timestamps", Timestamp(1), Timestamp(2), false},
		{"strings", String("a"), String("b"), false},
		{"table order", table("\x01aV\x01bb\x01"), table("\x01bB\x01\x01aV"), true},
		{"table values", table("\x01ab\x01"), table("\x01ab\x02"), false},
		{"table names", table("\x01aV"), table("\x01bV"), false},
		{"table sizes", table("\x01aV"), table("\x01aV\x01bV"), false},
		{"shadowed entry", table("\x01aV\x01ab\x01"), table("\x01aV"), true},
		{"malformed table", table("\x01aV\x01b?"), table("\x01aV"), false},
		{"array widths", array("b\x01V"), array("s\x00\x01V"), true},
		{"array order", array("b\x01V"), array("Vb\x01"), false},
		{"array sizes", array("V"), array("VV"), false},
	} {
		if c.a.Equal(c.b) != c.equal || c.b.Equal(c.a) != c.equal {
			t.Errorf("%s: %v and %v: want equal = %v", c.name, c.a, c.b, c.equal)
		}
	}
}

func TestEqualHandlesLargeTablesInOppositeOrder(t *testing.T) {
	const entries = 50_000
	var rising, falling Table
	for i := range entries {
		rising = rising.With(strconv.Itoa(i), Int32(int32(i)))
		falling = falling.With(strconv.Itoa(entries-1-i), Int64(int64(entries-1-i)))
	}
	if !TableValue(rising).Equal(TableValue(falling)) {
		t.Error("not equal")
	}
}

func TestStringIsBounded(t *testing.T) {
	for name, v := range map[string]Value{
		"long string": String(strings.Repeat("é", 1000)),
		"long array":  ArrayValue(bytes.Repeat([]byte("V"), 1000)),
		"deep table":  TableValue(nestedTable(1000)),
	} {
		if text := v.String(); len(text) > 83 || !strings.HasSuffix(text, "...") || !utf8.ValidString(text) {
			t.Errorf("%s: %q", name, text)
		}
	}
}
