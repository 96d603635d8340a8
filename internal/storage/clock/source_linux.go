package clock

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const bootClock = unix.CLOCK_BOOTTIME

func kernelBootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(id))
}

func kernelSynced() bool {
	var query unix.Timex // no mode bits, so it changes nothing
	state, err := unix.Adjtimex(&query)
	return err == nil && state != unix.TIME_ERROR && query.Status&unix.STA_UNSYNC == 0
}
