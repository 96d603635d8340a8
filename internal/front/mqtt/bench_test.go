package mqtt

import (
	"fmt"
	"testing"

	"runnel/internal/mqtt/packet"
)

// Each round sends one message to one of so many persistent sessions, which have a filter each.
func BenchmarkPublishToOneSession(b *testing.B) {
	for _, count := range []int{200, 2000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			r := newRig(b)
			source := r.connect(packet.Connect{})
			var last *client
			for i := range count {
				last = r.connect(persistent(fmt.Sprint(i)))
				last.subscribe(fmt.Sprint("site/", i, "/#"), 1)
			}
			command := packet.Publish{Topic: fmt.Append(nil, "site/", count-1, "/valve"), Payload: []byte("open"), QoS: 1}
			for b.Loop() {
				source.publish(command)
				last.send((&packet.Ack{Type: packet.TypePuback, ID: last.peek().ID}).Append(nil, packet.V5))
			}
		})
	}
}
