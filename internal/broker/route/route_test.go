package route

import (
	"slices"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/errs"
)

func TestEachTypeMatchesItsOwnWay(t *testing.T) {
	red := amqp.Table(nil).With("colour", amqp.String("red"))
	redAndLarge := red.With("size", amqp.String("large"))
	bindings := []Binding[string]{
		{"exact", "a.b", string(redAndLarge)},
		{"pattern", "a.*", string(red)},
		{"other", "c", string(redAndLarge.With("x-match", amqp.String("any")))},
	}
	for typeName, want := range map[string]string{
		"direct": "exact", "fanout": "exact other pattern", "topic": "exact pattern", "headers": "other pattern",
	} {
		table, err := NewTable[string](typeName)
		if err != nil {
			t.Fatal(err)
		}
		for _, b := range bindings {
			table.Add(b)
		}
		m := &Match[string]{Key: []byte("a.b"), Properties: withHeaders(red)}
		match := func() {
			m.Found = m.Found[:0]
			table.Match(m)
		}
		allocations := testing.AllocsPerRun(10, match)
		slices.Sort(m.Found)
		if got := strings.Join(m.Found, " "); got != want || allocations > 0 {
			t.Errorf("%s finds %q with %v allocations, want %q", typeName, got, allocations, want)
		}
		for _, b := range bindings {
			table.Remove(b)
		}
		match()
		if len(m.Found) > 0 {
			t.Errorf("%s finds %q with no binding", typeName, m.Found)
		}
	}
}

func TestWhatMakesNoSenseIsRefusedByName(t *testing.T) {
	_, err := NewTable[string]("round")
	if !errs.Is(err, errs.Invalid) || !strings.Contains(err.Error(), "'round'; it must be one of direct, fanout,") {
		t.Errorf("an unknown type gives %v", err)
	}
	err = newHeaders[string]().Check(Binding[string]{Arguments: string(amqp.Table(nil).With("x-match", amqp.String("most")))})
	if !errs.Is(err, errs.Invalid) || !strings.Contains(err.Error(), "x-match") {
		t.Errorf("an unknown x-match gives %v", err)
	}
}
