package route

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"runnel/amqp"
)

// benchSizes are the common case, a tenth of limits.max_bindings, and all of it.
var benchSizes = []int{2, 26_000, 260_000}

func filled(typeName string, size int, binding func(i int) Binding[int]) Table[int] {
	table, _ := NewTable[int](typeName)
	for i := range size {
		table.Add(binding(i))
	}
	return table
}

func benchmarkMatch(b *testing.B, typeName string, sizes []int, m *Match[int], binding func(i int) Binding[int]) {
	for _, size := range sizes {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			table := filled(typeName, size, binding)
			for b.Loop() {
				m.Found = m.Found[:0]
				table.Match(m)
			}
			b.ReportMetric(float64(len(m.Found)), "matches")
		})
	}
}

func sensorHeaders(i int) amqp.Table {
	return amqp.Table(nil).With("kind", amqp.String("reading")).With("sensor", amqp.Int64(int64(i)))
}

func BenchmarkMatchHeaders(b *testing.B) {
	benchmarkMatch(b, "headers", benchSizes, &Match[int]{Properties: withHeaders(sensorHeaders(1))}, func(i int) Binding[int] {
		return Binding[int]{Destination: i, Arguments: string(sensorHeaders(i))}
	})
}

func BenchmarkMatchTopic(b *testing.B) {
	benchmarkMatch(b, "topic", benchSizes, &Match[int]{Key: []byte("site.1.power")}, func(i int) Binding[int] {
		return Binding[int]{Destination: i, Key: fmt.Sprintf("site.%d.#", i)}
	})
}

func BenchmarkMatchTopicDenseInWildcards(b *testing.B) {
	benchmarkMatch(b, "topic", []int{1000, 10_000}, &Match[int]{Key: []byte("a.b.c.d.a.b.c.d")}, func(i int) Binding[int] {
		rng, words := rand.New(rand.NewPCG(uint64(i), 0)), make([]string, 8)
		for i := range words {
			words[i] = string("abcd**##"[rng.IntN(8)])
		}
		return Binding[int]{Destination: i, Key: strings.Join(words, ".")}
	})
}

func BenchmarkUnbindAndBind(b *testing.B) {
	for _, typeName := range Types() {
		for _, size := range benchSizes {
			b.Run(fmt.Sprint(typeName, "/", size), func(b *testing.B) {
				arguments := string(sensorHeaders(1))
				binding := func(i int) Binding[int] { return Binding[int]{i, "key", arguments} }
				table := filled(typeName, size, binding)
				for i := 0; b.Loop(); i = (i + 7919) % size {
					table.Remove(binding(i))
					table.Add(binding(i))
				}
			})
		}
	}
}
