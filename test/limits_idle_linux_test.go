package test

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"
)

// writtenBytes returns how much the broker has caused to be written to disks.
func (b *broker) writtenBytes() (bytes int64) {
	b.t.Helper()
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", b.cmd.Process.Pid))
	if err != nil {
		b.t.Skipf("the kernel does not show a process's writes: %v", err)
	}
	_, value, _ := strings.Cut(string(counters), "\nwrite_bytes:")
	_, err = fmt.Sscan(value, &bytes)
	must(b.t, err)
	return bytes
}

func TestIdleBrokerWritesNothing(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"always", "interval"} {
		parallel(t, mode, func(t *testing.T) {
			b := startBroker(t, "RUNNEL_STORAGE_SYNC="+mode, "RUNNEL_STORAGE_SYNC_INTERVAL=100ms", "RUNNEL_STORAGE_BUDGET=1GiB")
			s := b.newStream(t, table{"x-max-age": "1h"})
			s.publish(10)
			caughtUp := s.consume("caught-up", nil)
			caughtUp.ackThrough(caughtUp.expectRange(1, 10))
			s.consume("never-acks", nil).expectRange(1, 10)
			b.connect(t).consumeNoAck(s, "no-ack").expectRange(1, 10)

			// The last syncs may still be due, but a write on a timer would fall
			// in every window. The files are compared too, since tmpfs counts no writes.
			const severalTicks = 3 * time.Second
			eventually(t, "a time without writes", func() bool {
				written, files, log := b.writtenBytes(), fingerprint(t, b.dataDir), b.text()
				time.Sleep(severalTicks)
				return b.writtenBytes() == written && maps.Equal(fingerprint(t, b.dataDir), files) && b.text() == log
			})
			caughtUp.expectNoMore()
		})
	}
}
