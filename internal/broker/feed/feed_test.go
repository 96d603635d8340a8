package feed

import (
	"bytes"
	"fmt"
	"iter"
	"math"
	"reflect"
	"testing"
	"time"

	"runnel/amqp"
)

func endsOf(runs ...Mark) iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for _, run := range runs {
			if !yield(run.Run, run.Next) {
				return
			}
		}
	}
}

var threeRuns = endsOf(Mark{"a", 10}, Mark{"b", 20}, Mark{"c", math.MaxInt64})

func TestAPlaceResumesAfterAllThatTheStreamSharesWithIt(t *testing.T) {
	for _, c := range []struct {
		name         string
		place        Place
		offset       int64
		known, whole bool
	}{
		{"in an earlier run", Place{{"a", 5}}, 5, true, true},
		{"in the current run", Place{{"a", 10}, {"c", 25}}, 25, true, true},
		{"past the end of a run that was restored", Place{{"a", 10}, {"b", 30}}, 20, true, false},
		{"in a run that the backup lacks", Place{{"a", 10}, {"b", 15}, {"x", 90}}, 15, true, false},
		{"in another stream", Place{{"x", 5}}, 0, false, false},
	} {
		if offset, known, whole := c.place.resume(threeRuns); offset != c.offset || known != c.known || whole != c.whole {
			t.Errorf("%s: got %d, %v, %v", c.name, offset, known, whole)
		}
	}
}

func TestANewPlaceResumesWhereItWasMade(t *testing.T) {
	for want := int64(1); want < 30; want++ {
		if offset, known, whole := placeAt(want, threeRuns).resume(threeRuns); offset != want || !known || !whole {
			t.Errorf("at %d: got %d, %v, %v", want, offset, known, whole)
		}
	}
}

func TestAPlaceKeepsTheRunsThatWereReadLast(t *testing.T) {
	var p Place
	for i := range 2 * maxMarks {
		p.Raise(fmt.Sprint(i), 7)
		p.Raise("kept", int64(100-i))
	}
	if len(p) != maxMarks || p[0] != (Mark{fmt.Sprint(maxMarks + 1), 7}) || p[maxMarks-1] != (Mark{"kept", 100}) {
		t.Errorf("the place is %v", p)
	}
}

func FuzzWhatTheEndsSay(f *testing.F) {
	place := Place{{"ABCDEFGHIJ", 7}}
	request, _ := (&Request{Name: "site/down", Place: place, Linger: time.Second}).Value().Table()
	f.Add([]byte(request))
	f.Add((&Greeting{Name: "ABCDEFGHIJ", Stream: true, Place: place, Notice: "news"}).encode())
	f.Add(append((&Progress{Lag: 300, Next: 7, Run: []byte("ABCDEFGHIJ")}).appendTo(nil), "packed"...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if g, err := ParseGreeting(data); err == nil {
			if again, err := ParseGreeting(g.encode()); err != nil || !reflect.DeepEqual(g, again) {
				t.Errorf("%+v became %+v (%v)", g, again, err)
			}
			if r := requestOf(amqp.TableValue(data)); len(r.Place) > maxMarks || r.Linger < 0 || r.Linger > maxLinger {
				t.Errorf("the request is %+v", r)
			}
		}
		if p, packed, err := ParseBundle(data); err == nil {
			again, rest, err := ParseBundle(append(p.appendTo(nil), packed...))
			if err != nil || again.Lag != p.Lag || again.Next != p.Next || !bytes.Equal(again.Run, p.Run) || !bytes.Equal(rest, packed) || p.Lag < 0 || p.Next < 0 {
				t.Errorf("%+v became %+v (%v)", p, again, err)
			}
		}
	})
}
