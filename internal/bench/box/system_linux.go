package box

import (
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// InMemory reports whether dir is on tmpfs or ramfs, where a sync does nothing.
func InMemory(dir string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return false
	}
	kind := uint32(stat.Type) // signed and 32 bits wide on ARM
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}

// processor prefers the name of the board, since an ARM processor may give none.
func processor() string {
	text, _ := os.ReadFile("/proc/cpuinfo") // The name is only a label.
	for _, wanted := range []string{"Model", "model name"} {
		for line := range strings.Lines(string(text)) {
			if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == wanted {
				return strings.TrimSpace(value)
			}
		}
	}
	return ""
}

// skipPacing picks the congestion control that the broker picks on loopback.
func skipPacing(conn *net.TCPConn) {
	if socket, err := conn.SyscallConn(); err == nil {
		// A failure leaves the host's default, for the broker too.
		_ = socket.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
	}
}
