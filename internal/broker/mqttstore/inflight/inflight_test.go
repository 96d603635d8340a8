package inflight

import (
	"math/rand/v2"
	"testing"
)

func TestPacketIDsPassOverThoseInUse(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	var f Set[struct{}]
	for range 300000 {
		id := f.NextID()
		if id == 0 || f.Find(id) >= 0 {
			t.Fatalf("got the ID %d", id)
		}
		if id == 1 || id == 65535 || rng.IntN(5000) == 0 {
			f.List = append(f.List, Delivery[struct{}]{ID: id})
		}
	}
}
