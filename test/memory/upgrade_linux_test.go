package memory

import (
	"fmt"
	"testing"

	"runnel/test/harness"
)

func TestUnusedPrioritiesTakeNoMemory(t *testing.T) {
	const queues = 260
	b := newBox(t)
	b.Start()
	c := b.Confirming(t)
	priorities := table{"x-max-priority": 255}
	for i := range queues - 1 {
		must(t, c.DeclareQueue(fmt.Sprint("q", i), harness.QueueFlags{}, priorities))
	}
	used := c.NewQueue(priorities).Put("a")
	b.Stop()
	b.start()
	used.Reconnected().AwaitAndDrain("a")

	c = b.Connect(t)
	for i := range queues - 1 {
		must(t, c.DeclareQueue(fmt.Sprint("q", i), harness.QueueFlags{}, priorities))
	}
	b.expectSurvival()
}
