package amqp091

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"runnel/internal/ranges"
)

// unacked is one delivery. A list of them, by tag, is the set's model.
type unacked struct {
	tag      int64
	consumer *consumer
	offset   int64
}

func appendRun(list []unacked, r run) []unacked {
	for i := range r.tags.Len() {
		list = append(list, unacked{r.tags.From + i, r.consumer, r.offsets().From + i})
	}
	return list
}

func TestUnackedSetMatchesAList(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		consumers := []*consumer{{}, {}, {}}
		var l unackedSet
		var model []unacked
		last := unacked{consumer: consumers[0]}

		for step := range 200 {
			if rng.IntN(2) == 0 {
				last = varyDelivery(rng, last, consumers)
				for range 1 + rng.IntN(6) {
					last.tag, last.offset = last.tag+1, last.offset+1
					l.add(last.tag, last.consumer, last.offset)
					model = append(model, last)
				}
			} else {
				tags := randomTags(rng, last.tag)
				missing := tags.From
				var got, want []unacked
				model = slices.DeleteFunc(model, func(d unacked) bool {
					within := tags.From <= d.tag && d.tag < tags.To
					if within {
						want = append(want, d)
					}
					if within && d.tag == missing {
						missing++
					}
					return within
				})
				if found := min(l.firstMissing(tags.From, tags.To), tags.To); found != missing {
					t.Fatalf("seed %d, step %d: the first missing tag in %v is %d, want %d", seed, step, tags, found, missing)
				}
				l.take(tags, func(r run) { got = appendRun(got, r) })
				if !slices.Equal(got, want) {
					t.Fatalf("seed %d, step %d: taking %v gave %v, want %v", seed, step, tags, got, want)
				}
			}

			var held []unacked
			for r := range l.byTag.Within(allTags) {
				held = appendRun(held, run{r.Range, r.Value})
			}
			if !slices.Equal(held, model) || l.len() != int64(len(model)) || l.byTag.RunCount() != fewestRuns(model) {
				t.Fatalf("seed %d, step %d: the set counts %d in %v, want %v in %d runs", seed, step, l.len(), held, model, fewestRuns(model))
			}
		}
	}
}

// varyDelivery may break the run that the next delivery would continue.
func varyDelivery(rng *rand.Rand, d unacked, consumers []*consumer) unacked {
	switch rng.IntN(5) {
	case 0:
		d.consumer = consumers[rng.IntN(len(consumers))]
	case 1: // a no_ack consumer has used some tags
		d.tag += rng.Int64N(3)
	case 2: // a filter has skipped, or a message comes again
		d.offset = rng.Int64N(d.offset + 10)
	}
	return d
}

func randomTags(rng *rand.Rand, lastTag int64) ranges.Range {
	tag := max(lastTag+2-rng.Int64N(30), 0)
	switch rng.IntN(20) {
	case 0:
		return allTags
	case 1, 2:
		return ranges.Range{To: tag + 1}
	default:
		return ranges.Range{From: tag, To: tag + rng.Int64N(5)}
	}
}

func fewestRuns(list []unacked) (runs int) {
	for i, d := range list {
		if i == 0 || list[i-1] != (unacked{d.tag - 1, d.consumer, d.offset - 1}) {
			runs++
		}
	}
	return runs
}

func BenchmarkAckInRandomOrder(b *testing.B) {
	for _, size := range []int{maxUnackedRuns / 10, maxUnackedRuns} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			order, c := rand.New(rand.NewPCG(1, 0)).Perm(size), new(consumer)
			for b.Loop() {
				var l unackedSet
				for tag := range int64(size) {
					l.add(tag, c, tag)
				}
				for _, tag := range order {
					l.take(ranges.Range{From: int64(tag), To: int64(tag) + 1}, func(run) {})
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*size), "ns/ack")
		})
	}
}

func BenchmarkAckInOrder(b *testing.B) {
	var l unackedSet
	c := new(consumer)
	for tag := int64(0); b.Loop(); {
		for range 100 {
			tag++
			l.add(tag, c, tag)
		}
		l.take(ranges.Range{To: tag + 1}, func(run) {})
	}
}
