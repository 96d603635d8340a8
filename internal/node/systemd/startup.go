package systemd

import (
	"fmt"
	"sync"
	"syscall"
	"time"
)

const (
	progressInterval = 5 * time.Second
	// startExtension is how long a start may stand still. A worn card can stall for minutes.
	startExtension = 5 * time.Minute
	// busyShare is the part of an interval on the processor that counts as work: 1 in 100.
	busyShare = 100
)

// Starting keeps moving the start's deadline for as long as the process does
// work, so that a long recovery is not killed and begun again for ever, while
// a start that hangs still times out. done may be called more than once.
func (n *Notifier) Starting(status string) (done func()) {
	if n.socket == "" {
		return func() {}
	}
	ticker := time.NewTicker(progressInterval)
	stop := n.extendWhileWorking(status, ticker.C, workSoFar)
	return func() {
		ticker.Stop()
		stop()
	}
}

func (n *Notifier) extendWhileWorking(status string, ticks <-chan time.Time, measure func() work) (stop func()) {
	extension := fmt.Sprint("EXTEND_TIMEOUT_USEC=", startExtension.Microseconds())
	n.send(statusField(status), extension)
	before := measure()
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stopping:
				return
			case <-ticks:
			}
			now := measure()
			if now.blocks > before.blocks || now.processor-before.processor >= progressInterval/busyShare {
				n.send(extension)
			}
			before = now
		}
	}()
	// It waits, because an extension that followed READY would delay the watchdog.
	return sync.OnceFunc(func() {
		close(stopping)
		<-stopped
	})
}

// work is what the kernel has counted for this process.
type work struct {
	processor time.Duration
	blocks    int64 // read from and written to disks
}

func workSoFar() work {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return work{
		processor: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()),
		blocks:    int64(usage.Inblock) + int64(usage.Oublock), //nolint:unconvert // 32 bits wide on ARM
	}
}
