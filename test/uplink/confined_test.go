package uplink

import (
	"fmt"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// The commands and settings are those of docs/uplink.md.
func TestASiteIsConfinedToItsOwnKeys(t *testing.T) {
	t.Parallel()
	centre := harness.StartBroker(t)
	all := centre.DeclareStream(t, "all", nil)
	must(t, all.Client().QueueBind(all.Name, "#", "amq.topic", false, nil))
	sh := centre.Shell(t)
	sh.Feeding("secret").Ok("users", "add", "site7", "--write", `^amq\.topic$`)
	sh.Ok("users", "set-topics", "site7", "--write", `^{username}\.`, "--read", "^$")
	entry := func(name, more string) string {
		return fmt.Sprintf("[[forward]]\nname = %q\nqueue = %q\nurl = 'amqp://site7:secret@%s'\n%s\n", name, harness.UplinkQueue, centre.AMQPAddr, more)
	}
	edge := harness.StartUplinkEdge(t, "site = 'site8'\n"+
		entry("own", "exchange = 'amq.topic'\nrouting_key_prefix = 'site7.'")+
		entry("neighbour", "exchange = 'amq.topic'\nrouting_key_prefix = 'site8.'")+
		entry("straight", "exchange = ''\nrouting_key = 'all'"))
	edge.DeclareStream(t, harness.UplinkQueue, nil).Publish(1)

	deliveries, err := all.Client().Consume(all.Name, "", true, false, false, false, table{"x-stream-filter": table{"x-origin-time": table{"gt": 0}}})
	must(t, err)
	d := testenv.Receive(t, "the message", deliveries)
	harness.ExpectEqual(t, "its key, origin and login", fmt.Sprint(d.RoutingKey, " ", d.Headers["x-origin"], " ", d.Headers["x-delivered-by"]), "site7.readings site8 site7")
	edge.AwaitLine(t, "is held", "neighbour", "site8.readings")
	edge.AwaitLine(t, "is held", "straight", "amq.default")
	all.ExpectCount(1)
}
