//go:build !linux

package load

import (
	"errors"
	"time"
)

const canMeasureProcesses = false

var errNeedsLinux = errors.New("measuring a process needs Linux")

func (process) cpuTime() (time.Duration, error) { return 0, errNeedsLinux }

func (process) memory() (memory, error) { return memory{}, errNeedsLinux }

func (process) writtenBytes() (int64, error) { return 0, errNeedsLinux }

func deviceWrittenBytes() (int64, error) { return 0, errNeedsLinux }
