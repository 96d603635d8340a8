package box

import (
	"syscall"
	"time"
)

// Process is the ID of a process on this machine, or 0 if it is unknown.
type Process int

// Memory is a process's resident memory.
type Memory struct {
	ResidentBytes  int64
	AnonymousBytes int64 // the part that no file backs, which the kernel cannot simply drop
}

// OwnCPUTime returns the CPU time of this process.
func OwnCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
