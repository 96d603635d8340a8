package test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"runnel/amqp"
)

// allocatedBytes returns the broker's writable memory. Unlike the resident
// size, it includes what has been allocated but not touched yet.
func (b *broker) allocatedBytes() int64 {
	b.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.cmd.Process.Pid))
	must(b.t, err)
	_, value, _ := strings.Cut(string(status), "VmData:")
	var kibibytes int64
	_, err = fmt.Sscan(value, &kibibytes)
	must(b.t, err)
	return kibibytes * kib
}

func TestClaimedSizesAreNotAllocated(t *testing.T) {
	t.Parallel()
	const claim = 500 * mib
	b := startBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=512MiB", "RUNNEL_LIMITS_MAX_INCOMING_BYTES=1GiB")
	s := b.newStream(t, nil)
	before := b.allocatedBytes()

	oversized := b.connectRaw(t)
	oversized.write(amqp.AppendFrameStart(nil, amqp.FrameMethod, 1, claim))
	oversized.expectConnectionClose(amqp.FrameError)

	// A body of this size is allowed, but so far it is only a promise.
	c := b.connectRaw(t)
	c.call(2, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	c.write(append(publishStart(2, s.name, nil, claim), frame(amqp.FrameBody, 2, "a start")...))
	c.roundTrip()

	if growth := b.allocatedBytes() - before; growth > claim*3/4 {
		t.Errorf("claims of %d bytes made the broker allocate %d", claim, growth)
	}
}
