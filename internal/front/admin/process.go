package admin

import (
	"os"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"

	"runnel/internal/api"
)

// residentBytes is what the kernel counts or, where that cannot be read, what Go holds.
func residentBytes() int64 {
	statm, _ := os.ReadFile("/proc/self/statm")
	if fields := strings.Fields(string(statm)); len(fields) > 1 {
		if pages, err := strconv.ParseInt(fields[1], 10, 64); err == nil {
			return pages * int64(os.Getpagesize())
		}
	}
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

func readRuntime() api.Runtime {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	return api.Runtime{Goroutines: int64(runtime.NumGoroutine()), LiveHeapBytes: int64(heap[0].Value.Uint64())}
}
