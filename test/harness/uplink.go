package harness

import (
	"fmt"
	"testing"
)

const UplinkQueue = "readings"

// UplinkConfig returns a [[forward]] entry that sends UplinkQueue to an address.
func UplinkConfig(name, addr string) string {
	return fmt.Sprintf("[[forward]]\nname = %q\nqueue = %q\nurl = \"amqp://guest:guest@%s\"\n", name, UplinkQueue, addr)
}

func StartUplinkEdge(t *testing.T, config string, settings ...string) *Broker {
	t.Helper()
	edge := NewBroker(t, settings...)
	edge.Configure(config)
	edge.Start()
	return edge
}
