package protocol

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
)

// allocatedBytes returns the broker's writable memory. Unlike the resident
// size, it includes what has been allocated but not touched yet.
func allocatedBytes(b *harness.Broker) int64 {
	b.T.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.Cmd.Process.Pid))
	must(b.T, err)
	_, value, _ := strings.Cut(string(status), "VmData:")
	var kibibytes int64
	_, err = fmt.Sscan(value, &kibibytes)
	must(b.T, err)
	return kibibytes * harness.KiB
}

func TestClaimedSizesAreNotAllocated(t *testing.T) {
	t.Parallel()
	const claim = 500 * harness.MiB
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=512MiB", "RUNNEL_LIMITS_MAX_INCOMING_BYTES=1GiB")
	s := b.NewStream(t, nil)
	before := allocatedBytes(b)

	oversized := b.ConnectRaw(t)
	oversized.Write(amqp.AppendFrameStart(nil, amqp.FrameMethod, 1, claim))
	oversized.ExpectConnectionClose(amqp.FrameError)

	// A body of this size is allowed, but so far it is only a promise.
	c := b.ConnectRaw(t)
	c.Call(2, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	c.Write(append(harness.PublishStart(2, s.Name, nil, claim), harness.Frame(amqp.FrameBody, 2, "a start")...))
	c.RoundTrip()

	if growth := allocatedBytes(b) - before; growth > claim*3/4 {
		t.Errorf("claims of %d bytes made the broker allocate %d", claim, growth)
	}
}
