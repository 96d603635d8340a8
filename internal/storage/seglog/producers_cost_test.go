package seglog

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
)

func TestProducersAreForgottenAsAListByAgeWouldHaveIt(t *testing.T) {
	const limit = 7
	for seed := range seedCount(20) {
		rng := seeded(seed)
		r := openRig(t, Options{MaxProducers: limit}, LogOptions{SegmentBytes: 2000, Retention: Retention{MaxRecords: 5}})
		var remembered []string
		for step := range int64(300) {
			id := strconv.Itoa(rng.IntN(2 * limit))
			at := slices.Index(remembered, id)
			if stored, _ := r.send(id, 0); (len(stored) == 0) != (at >= 0) {
				t.Fatalf("seed %d step %d: %v of producer %s was stored, and %v should be remembered", seed, step, stored, id, remembered)
			}
			r.send(id, step+1)
			remembered = append(slices.DeleteFunc(remembered, func(other string) bool { return other == id }), id)
			remembered = remembered[max(len(remembered)-limit, 0):]
			switch rng.IntN(40) {
			case 0:
				r.reopen()
			case 1:
				must(t, r.flushed())
				before := r
				r = r.powerCut(rng).open()
				before.stop()
			}
		}
		r.stop()
	}
}

func BenchmarkAppendFromANewProducer(b *testing.B) {
	for _, limit := range []int{maxProducers / 10, maxProducers} {
		b.Run(fmt.Sprint(limit), func(b *testing.B) {
			r := openRig(b, Options{MaxProducers: limit}, LogOptions{Retention: Retention{MaxRecords: 1}})
			producer, records := Producer{Sequences: []int64{1}}, make([]Record, 1)
			var count int64
			send := func() {
				count++
				producer.ID = strconv.AppendInt(producer.ID[:0], count, 10)
				receipt, err := r.AppendFrom(producer, records)
				if err == nil && count%1000 == 0 {
					err = receipt.Commit.Wait()
				}
				if err != nil {
					b.Fatal(err)
				}
			}
			for range limit {
				send()
			}
			for b.Loop() {
				send()
			}
		})
	}
}

func BenchmarkCloseAWaitingReader(b *testing.B) {
	for _, count := range []int{6500, 65_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			r, woken := openRig(b, Options{}, LogOptions{}), make(alarm, count)
			for range count {
				r.NewReader(1, nil).Notify(woken)
			}
			for b.Loop() {
				reader := r.NewReader(1, nil)
				reader.Notify(woken)
				reader.Close()
			}
		})
	}
}
