package memory

import (
	"fmt"
	"testing"

	"runnel/test/harness"
)

func TestABrokerStartsWithMorePrioritiesThanItsMemoryHolds(t *testing.T) {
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
	var open, refusing []string
	for i := range queues - 1 {
		name := fmt.Sprint("q", i)
		if c.NewChannel().DeclareQueue(name, harness.QueueFlags{}, priorities) == nil {
			open = append(open, name)
		} else {
			refusing = append(refusing, name)
		}
	}
	for _, name := range append(open, refusing[3:]...) {
		_, err := c.QueueDelete(name, false, false, false)
		must(t, err)
	}
	for _, name := range refusing[:3] {
		eventually(t, name+" to open", func() bool { return c.NewChannel().DeclareQueue(name, harness.QueueFlags{}, priorities) == nil })
	}
	b.expectSurvival()
}
