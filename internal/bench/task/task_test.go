package task

import (
	"errors"
	"testing"
)

func TestTheFirstFailureStopsEveryTask(t *testing.T) {
	first, cleanedUp := errors.New("first"), false
	err := Run(t.Context(), func(g *Group) {
		defer func() { cleanedUp = true }()
		g.Parallel(func() {
			g.Check(first)
			t.Error("a task went on after its failure")
		}, func() {
			<-g.Done()
			g.Failf("second")
		}, func() {
			g.NewCounter().Await(1)
			t.Error("a wait ended though the counter stood still")
		})
		t.Error("the work went on after a task's failure")
	})
	if !errors.Is(err, first) || !cleanedUp {
		t.Errorf("got %v, and cleaned up is %v", err, cleanedUp)
	}
}
