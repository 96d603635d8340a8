package load

import (
	"fmt"
	"path"
	"slices"
)

// Workload is one thing to measure.
type Workload struct {
	Name        string
	Description string
	Count       int  // operations in a round at scale 1
	NeedsPID    bool // it measures only the broker's process

	run func(*round) error
}

var (
	tiny     = shape{bodyBytes: 16}
	typical  = shape{bodyBytes: 200}
	kibibyte = shape{bodyBytes: 1 << 10}
	large    = shape{bodyBytes: 64 << 10}
)

// Workloads returns all workloads in the order in which they run. Brokers hold
// on to memory, so those that measure it come first, the lightest in front.
func Workloads() []Workload {
	return []Workload{
		{"idle", "memory before any load", 1, true, idle},
		{"idle-connections", "memory with idle connections, a channel on each", 1000, true, idleConnections},
		{"unacked-x13", "peak memory while 13 consumers replay 5,000 B messages and never acknowledge", 60_000, true, replayUnacknowledged},
		{"classic-backlog", "memory with a backlog of 16 B messages in a classic queue", 10_000_000, true, classicBacklog},

		{"publish-16", "publish 16 B to a stream", 4_000_000, false, publish(tiny)},
		{"replay-16", "replay 16 B from first", 4_000_000, false, replay(tiny, 1, bulkReading(fromFirst))},
		{"replay-16-tracked", "the same, tracked, every message acknowledged", 4_000_000, false, replayTracked},
		{"replay-16-x8", "the same untracked, 8 consumers, in total", 8_000_000, false, replay(tiny, 8, bulkReading(fromFirst))},
		{"classic-16", "classic queue, 16 B, publisher and consumer at once", 2_000_000, false, classicQueue},
		{"publish-1k", "publish 1 KiB to a stream", 500_000, false, publish(kibibyte)},
		{"publish-64k", "publish 64 KiB to a stream", 10_000, false, publish(large)},
		{"replay-1k", "replay 1 KiB from first", 500_000, false, replay(kibibyte, 1, bulkReading(fromFirst))},
		{"replay-64k", "replay 64 KiB from first", 10_000, false, replay(large, 1, bulkReading(fromFirst))},
		{"replay-filtered", "filtered replay, 256 B, 1 match in 10,000, counting messages passed", 2_000_000, false, replayFiltered},

		{"latency-confirm", "16 B, one at a time, from publish to confirm", 2000, false, confirmLatency},
		{"latency-deliver", "16 B, one at a time, from publish to a stream's consumer", 2000, false, deliveryLatency},
		{"seek", "from consume to first delivery, late in a segment of 16 B messages", 100, false, seek},

		{"prefetch-1", "replay 200 B with prefetch 1, every message acknowledged", 20_000, false, replay(typical, 1, reading{1, 1, fromFirst})},
		{"prefetch-10", "replay 200 B with prefetch 10, every message acknowledged", 100_000, false, replay(typical, 1, reading{10, 1, fromFirst})},
		{"publish-x100", "100 publishers on 100 streams, 200 B, one confirm in flight each", 30_000, false, publishToMany},
		{"trickle", "disk bytes per payload byte: 200 B confirmed, 20 a second, tracked consumer", 400, true, trickle},
		{"declare", "declare empty streams, one after another", 10_000, false, declareStreams},
	}
}

// Select returns the workloads whose names match any of the patterns, in which
// * stands for any text. No patterns select all.
func Select(patterns []string) ([]Workload, error) {
	all := Workloads()
	if len(patterns) == 0 {
		return all, nil
	}
	chosen := make(map[string]bool)
	for _, pattern := range patterns {
		found := false
		for _, w := range all {
			if matches, _ := path.Match(pattern, w.Name); matches {
				chosen[w.Name], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no workload matches %q", pattern)
		}
	}
	return slices.DeleteFunc(all, func(w Workload) bool { return !chosen[w.Name] }), nil
}

func findWorkload(name string) (Workload, error) {
	for _, w := range Workloads() {
		if w.Name == name {
			return w, nil
		}
	}
	return Workload{}, fmt.Errorf("no workload is named %q", name)
}
