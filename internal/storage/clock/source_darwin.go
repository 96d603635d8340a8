package clock

import "golang.org/x/sys/unix"

// On macOS this clock includes time asleep.
const bootClock = unix.CLOCK_MONOTONIC

func kernelBootID() string {
	id, err := unix.Sysctl("kern.bootsessionuuid")
	if err != nil {
		return ""
	}
	return id
}

// kernelSynced says no, since macOS has no adjtimex to ask.
func kernelSynced() bool { return false }
