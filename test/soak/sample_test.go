//go:build soak

package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/test/support/testenv"
)

const kib = 1 << 10

// sample is a broker at one moment.
type sample struct {
	metrics              figures // from /metrics
	status               figures // from /proc/PID/status
	runtime              api.Runtime
	descriptors, sockets int64
	files, diskBytes     int64
}

func (s sample) isFollowed() bool { return s.metrics.whole("runnel_replication_copies") == 2 }

// quantity is something that must level off.
type quantity struct {
	name  string
	level statistic
	// allowedRise is a little more than windows differ by in a healthy run.
	allowedRise int64
	of          func(sample) int64
}

var quantities = []quantity{
	{"resident KiB", median, 1024, func(s sample) int64 { return s.status.whole("VmRSS:") }},
	{"private KiB", median, 1024, func(s sample) int64 { return s.status.whole("RssAnon:") }},
	{"live heap KiB", floor, 384, func(s sample) int64 { return s.runtime.LiveHeapBytes / kib }},
	{"goroutines", median, 4, func(s sample) int64 { return s.runtime.Goroutines }},
	// The runtime keeps every thread that a burst of slow system calls has needed.
	{"threads", median, 8, func(s sample) int64 { return s.status.whole("Threads:") }},
	{"descriptors", median, 5, func(s sample) int64 { return s.descriptors }},
	{"disk KiB", median, 512, func(s sample) int64 { return s.diskBytes / kib }},
	{"files", median, 5, func(s sample) int64 { return s.files }},
}

// figures holds the lines of a text that begin with a name and a number.
type figures map[string]float64

func parseFigures(text string) figures {
	f := figures{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 1 {
			if value, err := strconv.ParseFloat(fields[1], 64); err == nil {
				f[strings.Clone(fields[0])] = value
			}
		}
	}
	return f
}

// whole returns -1 for a missing name, which no check takes for a good figure.
func (f figures) whole(name string) int64 {
	if value, found := f[name]; found {
		return int64(value)
	}
	return -1
}

func (b *broker) sample(t *testing.T) (s sample) {
	t.Helper()
	scrape, err := b.call("GET", "/metrics", "", true)
	testenv.Must(t, err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.Cmd.Process.Pid))
	testenv.Must(t, err)
	s.metrics, s.status = parseFigures(scrape), parseFigures(string(status))
	answer, err := b.call("GET", api.RouteStatus.Path(), "", true)
	testenv.Must(t, err)
	var report api.Status
	testenv.Must(t, json.Unmarshal([]byte(answer), &report))
	s.runtime = report.Runtime

	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", b.Cmd.Process.Pid))
	testenv.Must(t, err)
	s.descriptors = int64(len(descriptors))
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "socket:") {
			s.sockets++
		}
	}

	// Folders count as files, since those of deleted queues could be left behind too.
	testenv.Must(t, filepath.WalkDir(b.DataDir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil {
			s.files++
			s.diskBytes += info.Size()
		} else if !errors.Is(err, fs.ErrNotExist) { // the broker deletes while we walk
			return err
		}
		return nil
	}))
	return s
}
