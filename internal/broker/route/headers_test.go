package route

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"runnel/amqp"
)

// headerValues has values that are equal in different encodings.
var headerValues = []amqp.Value{
	{}, amqp.Bool(true), amqp.Bool(false), amqp.Int32(1), amqp.Int64(1), amqp.Int32(-1), amqp.Int64(-1), amqp.Int64(0),
	amqp.Float64(1), amqp.Float64(0), amqp.Float64(math.Copysign(0, -1)), amqp.Float64(math.Copysign(math.NaN(), -1)), amqp.Float64(math.NaN()),
	amqp.String(""), amqp.String("1"), amqp.Timestamp(1), amqp.Timestamp(2),
	amqp.TableValue(amqp.Table(nil).With("n", amqp.Int32(1))), amqp.TableValue(amqp.Table(nil).With("n", amqp.Int64(1))),
}

func withHeaders(headers amqp.Table) amqp.Properties {
	return amqp.BasicProperties{Headers: headers}.Append(nil)
}

func randomHeaders(rng *rand.Rand, most int) (table amqp.Table) {
	for range rng.IntN(most + 1) {
		table = table.With([...]string{"a", "b", "c", "x-d"}[rng.IntN(4)], headerValues[rng.IntN(len(headerValues))])
	}
	return table
}

func TestTheHeadersIndexFindsWhatTryingEveryRuleFinds(t *testing.T) {
	for seed := range uint64(10) {
		rng := rand.New(rand.NewPCG(seed, 0))
		table := newHeaders[int]().(*headersTable[int])
		var bound []Binding[int]
		var m Match[int]
		for step := range 1000 {
			if i := rng.IntN(400); i < len(bound) {
				table.Remove(bound[i])
				bound = slices.Delete(bound, i, i+1)
			} else {
				mode := [...]string{"all", "any", "all-with-x", "any-with-x"}[rng.IntN(4)]
				b := Binding[int]{Destination: step, Arguments: string(randomHeaders(rng, 3).With(argMatch, amqp.String(mode)))}
				table.Add(b)
				bound = append(bound, b)
			}
			headers := randomHeaders(rng, 6)
			m.Properties, m.Found = withHeaders(headers), m.Found[:0]
			table.Match(&m)
			var want []int
			for _, b := range bound {
				if matches, _ := table.rules[b].matches(headers); matches {
					want = append(want, b.Destination)
				}
			}
			slices.Sort(m.Found)
			if !slices.Equal(m.Found, want) {
				t.Fatalf("seed %d step %d: %v reached %v, want %v", seed, step, amqp.TableValue(headers), m.Found, want)
			}
		}
		for _, b := range bound {
			table.Remove(b)
		}
		if len(table.index)+len(table.rules)+len(table.tried.items) > 0 {
			t.Fatalf("seed %d: the table keeps rules with no binding", seed)
		}
	}
}

func TestABagKeepsAnItemUntilEachCopyIsRemoved(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var b bag[int]
		var model []int
		for step := range 600 {
			if len(model) > 0 && rng.IntN(4) < 1+2*(step/150%2) {
				i := rng.IntN(len(model))
				b.remove(model[i])
				model = slices.Delete(model, i, i+1)
			} else {
				model = append(model, rng.IntN(60))
				b.add(model[len(model)-1])
			}
			got, want := slices.Sorted(slices.Values(b.items)), slices.Sorted(slices.Values(model))
			if !slices.Equal(slices.Compact(got), slices.Compact(want)) {
				t.Fatalf("seed %d step %d: got %v, want %v", seed, step, b.items, model)
			}
		}
	}
}
