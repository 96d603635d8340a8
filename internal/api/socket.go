package api

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// maxSocketPathBytes is what fits in a socket's address on both Linux and macOS.
const maxSocketPathBytes = 103

// WithSocketAddress calls use with a name for path that is short enough to bind
// or connect to. The name holds only during the call.
func WithSocketAddress(path string, use func(address string) error) error {
	if filepath.Clean(path)[0] == '@' {
		path = "./" + path // or it would name an abstract socket, which has no permissions
	}
	if len(path) <= maxSocketPathBytes {
		return use(path)
	}
	if runtime.GOOS == "linux" {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return err
		}
		defer dir.Close()
		address := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
		if len(address) <= maxSocketPathBytes {
			return use(address)
		}
	}
	return fmt.Errorf("the path is longer than the %d bytes that a socket allows; choose a shorter one with admin.socket", maxSocketPathBytes)
}
