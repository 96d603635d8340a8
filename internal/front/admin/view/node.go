package view

import (
	"math"
	"os"
	"runtime"
	"runtime/metrics"
	"strconv"
	"syscall"
	"time"

	"runnel/internal/api"
	"runnel/internal/front/admin/web"
)

// Node describes the process of a leader.
func Node(r *web.Request) api.Node {
	disk, limits := r.Broker.Disk(), &r.Node.Config.Limits
	node := api.Node{
		Name: r.Node.Name, Type: "disc", Running: true, OSPid: strconv.Itoa(os.Getpid()), UptimeMillis: time.Since(r.Node.Started).Milliseconds(),
		Processors: runtime.NumCPU(), RunQueue: runtimeCount("/sched/goroutines/runnable:goroutines"),
		Collections: runtimeCount("/gc/cycles/total:gc-cycles"), CollectedBytes: runtimeCount("/gc/heap/frees:bytes"),
		Descriptors: openDescriptors(), Connections: r.Servers.Totals().Connections, MaxConnections: limits.MaxConnections,
		MemUsed: ResidentBytes(), MemLimit: limits.Memory,
		DiskFree: disk.FreeBytes, DiskFreeLimit: disk.ReserveBytes, DiskFreeAlarm: r.Broker.LowOnDisk(),
		RatesMode: "basic", Plugins: []string{}, Partitions: []string{},
	}
	var descriptors syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors) == nil {
		node.MaxDescriptors = int64(min(descriptors.Cur, math.MaxInt32))
	}
	return node
}

// NodeMemory gives what the kernel counts, and what Go has taken from it.
func NodeMemory() (report api.NodeMemory) {
	report.Memory.Strategy = "rss"
	report.Memory.Total.Resident = ResidentBytes()
	report.Memory.Total.Allocated = runtimeCount("/memory/classes/total:bytes") - runtimeCount("/memory/classes/heap/released:bytes")
	return report
}

func runtimeCount(name string) int64 {
	samples := []metrics.Sample{{Name: name}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64())
}

// openDescriptors is 0 where there is no /proc.
func openDescriptors() (count int) {
	folder, err := os.Open("/proc/self/fd")
	if err != nil {
		return 0
	}
	defer folder.Close()
	for err == nil {
		var names []string
		names, err = folder.Readdirnames(1024)
		count += len(names)
	}
	return count - 1 // the folder's own
}
