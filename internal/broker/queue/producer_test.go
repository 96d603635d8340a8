package queue

import (
	"fmt"
	"testing"
)

func TestAChannelAtRestKeepsOnlyTheProducersThatOweAResend(t *testing.T) {
	c := NewConfirms(nil)
	for i := range 1000 {
		c.producers.find(fmt.Append(nil, i))
	}
	c.producers.find([]byte("7")).lost(3)
	c.endRound()
	c.AllStored()
	if kept := len(c.producers.byID); kept != 1 {
		t.Errorf("%d producers are kept, want 1", kept)
	}
	if c.producers.find([]byte("7")).admit(4) {
		t.Error("a message may overtake one that was nacked")
	}
}
