package load

import (
	"syscall"
	"time"
)

// process is the ID of a broker's process, or 0.
type process int

func (p process) known() bool { return p != 0 }

// memory is a process's resident memory.
type memory struct {
	residentBytes  int64
	anonymousBytes int64 // the part that no file backs, which the kernel cannot simply drop
}

func ownCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
