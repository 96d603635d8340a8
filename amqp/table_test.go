package amqp

import (
	"slices"
	"testing"
)

func TestLookupFindsTheFirstEntryWithThatName(t *testing.T) {
	table := Table{}.With("ab", Int32(1)).With("a", Int32(2)).With("", Int32(3)).With("a", Int32(4))
	for name, want := range map[string]int64{"ab": 1, "a": 2, "": 3} {
		if v, ok := table.Lookup(name); !ok || !v.Equal(Int64(want)) {
			t.Errorf("Lookup(%q) = %v, %v; want %d", name, v, ok, want)
		}
	}
	if v, ok := table.Lookup("b"); ok {
		t.Errorf("found %v under a name that is not there", v)
	}
}

func TestLoopsEndAtTheFirstMalformedEntry(t *testing.T) {
	table := append(Table{}.With("a", Void()).With("b", String("x")), "\x01cS\xff\xff\xff\xff"...)
	var names []string
	for name := range table.All() {
		names = append(names, string(name))
	}
	if !slices.Equal(names, []string{"a", "b"}) {
		t.Errorf("names = %q", names)
	}
	if values := slices.Collect(Array("t\x01V?t\x00").All()); len(values) != 2 {
		t.Errorf("values = %v", values)
	}
}

func TestAppendingToANestedTableLeavesItsParentAlone(t *testing.T) {
	parent := Table{}.With("inner", TableValue(Table{}.With("a", Void()))).With("after", Int32(7))
	before := string(parent)
	v, _ := parent.Lookup("inner")
	inner, _ := v.Table()
	if _, ok := inner.With("b", Void()).Lookup("b"); !ok || string(parent) != before {
		t.Errorf("parent is now %q", parent)
	}
}

func TestValidateNamesTheFault(t *testing.T) {
	for _, c := range []struct {
		name  string
		table Table
		text  string
	}{
		{"name too long", Table("\x05ab"), "name of a field is cut short"},
		{"no type", Table("\x01a"), `field "a" is cut short`},
		{"unknown type", Table("\x01aZ"), `field "a" has unknown type 'Z'`},
		{"zero type", Table("\x01a\x00"), "unknown type"},
		{"short number", Table("\x01aI\x00\x00"), "cut short"},
		{"huge string", Table("\x01aS\xff\xff\xff\xffxyz"), "cut short"},
		{"in a table", Table{}.With("a", TableValue(Table("\x01bZ"))), `field "b"`},
		{"in an array", Table{}.With("a", ArrayValue(Array("VZ"))), "array element has unknown type"},
		{"too deep", nestedTable(MaxTableDepth + 1), "more than 32 deep"},
	} {
		t.Run(c.name, func(t *testing.T) {
			wantError(t, c.table.Validate(), SyntaxError, c.text)
		})
	}
	wantError(t, Array("l\x00").Validate(), SyntaxError, "malformed array")
	wantError(t, Array{}.With(TableValue(nestedTable(MaxTableDepth))).Validate(), SyntaxError, "deep")
}

func TestValidateAcceptsEmptyAndDeepestTables(t *testing.T) {
	for _, err := range []error{Table(nil).Validate(), Array(nil).Validate(), nestedTable(MaxTableDepth).Validate()} {
		if err != nil {
			t.Error(err)
		}
	}
}
