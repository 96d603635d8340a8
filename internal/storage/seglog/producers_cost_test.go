package seglog

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"

	"runnel/test/support/memfs"
)

// wantRemembered checks, by resending, that a log knows just these producers.
func (r *rig) wantRemembered(ids []string, sequences map[string]int64) {
	r.t.Helper()
	defer r.open().stop()
	wantEqual(r.t, "the producers", len(r.producers.marks), len(ids))
	for _, id := range ids {
		r.wantStored(id, []int64{sequences[id]}, nil)
	}
	for _, id := range ids {
		r.wantStored(id, []int64{sequences[id] + 1}, []int64{sequences[id] + 1})
	}
}

func TestALogAndItsMirrorRememberTheProducersThatAListByAgeWould(t *testing.T) {
	for seed := range seedCount(10) {
		rng := seeded(seed)
		limit := pick(rng, 7, 2*fewProducers)
		r := openRig(t, Options{MaxProducers: limit}, LogOptions{SegmentBytes: 2000, Retention: Retention{MaxRecords: 5}})
		k := r.linkTo(memfs.New())
		var remembered []string
		sequences := make(map[string]int64)
		for step := range int64(600) {
			id := strconv.Itoa(rng.IntN(100))
			if stored, _ := r.send(id, 0); (len(stored) == 0) != slices.Contains(remembered, id) {
				t.Fatalf("seed %d step %d: %v of producer %s was stored, and %v should be remembered", seed, step, stored, id, remembered)
			}
			sequences[id] = step + 1
			r.send(id, step+1)
			remembered = append(slices.DeleteFunc(remembered, func(other string) bool { return other == id }), id)
			remembered = remembered[max(len(remembered)-limit, 0):]
			switch rng.IntN(150) {
			case 0:
				r.reopen()
				fallthrough
			case 1:
				k.close()
				k.connect()
			case 2, 3, 4, 5:
				must(t, r.flushed())
				r.powerCut(rng).wantRemembered(remembered, sequences)
			case 6, 7, 8, 9, 10, 11, 12, 13:
				k.catchUp()
				r.on(k.disk.PowerCut(rng)).wantRemembered(remembered, sequences)
			}
		}
	}
}

func TestPastProducersDoNotMakeExpiryWriteMore(t *testing.T) {
	written := func(past int) (leader, follower int64) {
		r := openRig(t, Options{MaxProducers: maxProducers}, LogOptions{})
		k := r.linkTo(memfs.New())
		for id := range past {
			r.send(strconv.Itoa(id), 1)
		}
		// The first rounds store them, and grow the manifest to its usual size.
		const warming, rounds = 5, 20
		for round := range int64(warming + rounds) {
			if round == warming {
				leader, follower = -r.disk.Counts().WrittenBytes, -k.disk.Counts().WrittenBytes
			}
			r.send("present", round)
			k.catchUp()
			must(t, r.Expire(math.MaxInt64))
			k.catchUp()
		}
		return leader + r.disk.Counts().WrittenBytes, follower + k.disk.Counts().WrittenBytes
	}
	fewOnLeader, fewOnFollower := written(10)
	onLeader, onFollower := written(10_000)
	if onLeader > 2*fewOnLeader || onFollower > 2*fewOnFollower {
		t.Errorf("a leader and its follower wrote %d and %d bytes, and with few producers %d and %d", onLeader, onFollower, fewOnLeader, fewOnFollower)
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
