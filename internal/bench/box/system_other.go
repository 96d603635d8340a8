//go:build !linux

package box

import (
	"errors"
	"net"
	"time"
)

// InMemory can tell only on Linux.
func InMemory(string) bool { return false }

func processor() string { return "" }

func skipPacing(*net.TCPConn) {}

// CanMeasureProcesses says whether a Process's methods work here.
const CanMeasureProcesses = false

var errNeedsLinux = errors.New("measuring a process needs Linux")

func (Process) CPUTime() (time.Duration, error) { return 0, errNeedsLinux }
func (Process) Memory() (Memory, error)         { return Memory{}, errNeedsLinux }
func (Process) WrittenBytes() (int64, error)    { return 0, errNeedsLinux }
func DeviceWrittenBytes(string) (int64, error)  { return 0, errNeedsLinux }
