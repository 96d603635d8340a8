package disk

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// writtenBytes returns how much the broker has caused to be written to disks.
func writtenBytes(b *harness.Broker) (bytes int64) {
	b.T.Helper()
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", b.Cmd.Process.Pid))
	if err != nil {
		testenv.Unavailable(b.T, "the kernel does not show a process's writes: %v", err)
	}
	_, value, _ := strings.Cut(string(counters), "\nwrite_bytes:")
	_, err = fmt.Sscan(value, &bytes)
	must(b.T, err)
	return bytes
}

func TestIdleBrokerWritesNothing(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"always", "interval"} {
		harness.Parallel(t, mode, func(t *testing.T) {
			b := harness.StartBroker(t, "RUNNEL_STORAGE_SYNC="+mode, "RUNNEL_STORAGE_SYNC_INTERVAL=100ms", "RUNNEL_STORAGE_BUDGET=1GiB")
			s := b.NewStream(t, table{"x-max-age": "1h"})
			s.Publish(10)
			caughtUp := s.Consume("caught-up", nil)
			caughtUp.AcknowledgeThrough(caughtUp.ExpectRange(1, 10))
			s.Consume("never-acks", nil).ExpectRange(1, 10)
			b.Connect(t).ConsumeNoAck(s, "no-ack").ExpectRange(1, 10)

			// The files are compared too, since tmpfs counts no writes.
			harness.ExpectIdle(t, func() string {
				return fmt.Sprint(writtenBytes(b), harness.Fingerprint(t, b.DataDir), b.Text())
			})
			caughtUp.ExpectNoMore()
		})
	}
}
