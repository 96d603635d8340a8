package load

import (
	"fmt"
	"path"
	"slices"
)

// Workload is one thing to measure.
type Workload struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Count       int    `json:"count"` // operations in a round at scale 1
	Needs       Need   `json:"needs,omitempty"`

	run   func(*round) error
	limit func(conditions) (Limit, error) // of the main figure; nil if the machine sets none

	// For sizing by time.
	least        int  // the smallest count that measures anything
	extraTime    int  // shares of the time beyond the usual one
	steady       bool // one round is enough, since it is not a speed that is measured
	rereads      bool // it may read its stream several times in a round
	fixedSyncs   int  // about how many it waits for, whatever the count
	countsQueues bool // so deleting them takes time that grows with the count

	// For sizing by space.
	bytesEach  int64 // about what an operation stores
	fixedBytes int64
	fillsOnce  bool // rounds after the first store nothing more
}

// Need is what a workload must have beside a URL, as the command line gives it.
type Need string

// What a workload may need. A private broker has them all.
const (
	NeedsPID     Need = "--pid"
	NeedsTLS     Need = "--tls-port"
	NeedsDataDir Need = "--data-dir"
	NeedsPrivate Need = "--private"
)

const (
	// overheadBytes is about what a broker stores beside a body. Some store more,
	// for which box.Room leaves a margin.
	overheadBytes = 48
	// syncedBytes is what a message with a sync to itself writes: two pages.
	syncedBytes = 8 << 10
)

var (
	tiny     = shape{bodyBytes: 16}
	typical  = shape{bodyBytes: 200}
	kibibyte = shape{bodyBytes: 1 << 10}
	large    = shape{bodyBytes: 64 << 10}
	labelled = shape{bodyBytes: 256, filtered: true}
)

func (s shape) storedBytes() int64 { return int64(s.bodyBytes) + overheadBytes }

// leastInBulk is a mebibyte or so, which even a slow card writes in a moment.
func (s shape) leastInBulk() int { return int(mebibyte / s.storedBytes()) }

// Workloads returns all workloads in the order in which they run. Brokers hold
// on to memory, so those that measure it come first, the lightest in front.
// Those for which a private broker is started again come last.
func Workloads() []Workload {
	return slices.Concat(memoryWorkloads(), bulkWorkloads(), latencyWorkloads(), ordinaryWorkloads(), sizeWorkloads())
}

func memoryWorkloads() []Workload {
	return []Workload{
		{Name: "idle", Description: "memory before any load",
			Count: 1, Needs: NeedsPID, run: idle, least: 1, steady: true},
		{Name: "idle-connections", Description: "memory with idle connections, a channel on each",
			Count: 1000, Needs: NeedsPID, run: idleConnections, least: 1000, steady: true},
		{Name: "unacked-x13", Description: "peak memory as 13 consumers replay 5 kB, never acknowledging",
			Count: 60_000, Needs: NeedsPID, run: replayUnacknowledged, least: 200, steady: true,
			bytesEach: unackedBodyBytes + overheadBytes, fillsOnce: true},
		{Name: "classic-backlog", Description: "memory with a backlog of 16 B messages in a classic queue",
			Count: 10_000_000, Needs: NeedsPID, run: classicBacklog, least: tiny.leastInBulk(), steady: true, bytesEach: tiny.storedBytes()},
	}
}

func bulkWorkloads() []Workload {
	tracked := replaying("replay-16-tracked", "the same, tracked, every message acknowledged", 4_000_000, tiny, 1, trackedReading())
	tracked.run = replayTracked
	plain := bulkReading(fromFirst())
	return []Workload{
		publishing("publish-16", "publish 16 B to a stream", 4_000_000, tiny),
		replaying("replay-16", "replay 16 B from first", 4_000_000, tiny, 1, plain),
		tracked,
		replaying("replay-16-x8", "the same untracked, 8 consumers, in total", 8_000_000, tiny, 8, plain),
		{Name: "classic-16", Description: "classic queue, 16 B, publisher and consumer at once",
			Count: 2_000_000, run: classicQueue, limit: lowest(appendLimit(tiny), replayLimit(tiny, 1, plain)),
			least: tiny.leastInBulk(), bytesEach: tiny.storedBytes()},
		publishing("publish-1k", "publish 1 KiB to a stream", 500_000, kibibyte),
		publishing("publish-64k", "publish 64 KiB to a stream", 10_000, large),
		replaying("replay-1k", "replay 1 KiB from first", 500_000, kibibyte, 1, plain),
		replaying("replay-64k", "replay 64 KiB from first", 10_000, large, 1, plain),
		// No limit applies, since an index can skip what does not match.
		{Name: "replay-filtered", Description: "filtered replay, 256 B, 1 match in 10,000; messages passed",
			Count: 2_000_000, run: replayFiltered, least: matchEvery, bytesEach: labelled.storedBytes(), fillsOnce: true},
	}
}

func latencyWorkloads() []Workload {
	return []Workload{
		{Name: "latency-confirm", Description: "16 B, one at a time, from publish to confirm",
			Count: 2000, run: confirmLatency, limit: confirmLimit, least: 10, bytesEach: syncedBytes},
		{Name: "latency-deliver", Description: "16 B, one at a time, from publish to a stream's consumer",
			Count: 2000, run: deliveryLatency, limit: confirmLimit, least: 10, bytesEach: syncedBytes},
		{Name: "seek", Description: "from consume to first delivery, late in a segment",
			Count: 100, run: seek, limit: roundTripLimit, least: 20, fixedBytes: seekMessages * tiny.storedBytes(), fillsOnce: true},
	}
}

func ordinaryWorkloads() []Workload {
	ordinary := Workload{Name: "ordinary", Description: "amqp091-go, 200 B JSON, headers, a topic exchange, 4 queues",
		Count: 200_000, run: ordinaryUse, limit: clientLimit, least: 500, extraTime: 1, bytesEach: 2 * typical.storedBytes()}
	return []Workload{
		prefetching(1, 20_000), prefetching(10, 100_000),
		draining(1, 20_000), draining(10, 100_000),
		{Name: "publish-x100", Description: "100 publishers, 100 streams, 200 B, one unconfirmed on each",
			Count: 30_000, run: publishToMany, limit: manyConfirmsLimit, least: 10 * manyPublishers, extraTime: 1,
			fixedSyncs: 4 * manyPublishers, bytesEach: syncedBytes},
		{Name: "trickle", Description: "disk bytes per payload byte: 200 B, 20 a second, tracked",
			Count: 400, Needs: NeedsPID, run: trickle, limit: wearLimit, least: 20, extraTime: 2, steady: true, bytesEach: 2 * syncedBytes},
		ordinary,
		overTLS(ordinary),
		overTLS(publishing("publish-1k", "", 500_000, kibibyte)),
		overTLS(replaying("replay-1k", "", 500_000, kibibyte, 1, bulkReading(fromFirst()))),
	}
}

func sizeWorkloads() []Workload {
	return []Workload{
		{Name: "stored-16", Description: "bytes on disk for each 16 B message, published in bulk",
			Count: 4_000_000, Needs: NeedsDataDir, run: storedSize, limit: payloadLimit(tiny),
			least: 100_000, steady: true, bytesEach: tiny.storedBytes()},
		{Name: "declare", Description: "declare empty streams, one after another",
			Count: 10_000, run: declareStreams, limit: declareLimit, least: 5, countsQueues: true, bytesEach: syncedBytes},
		{Name: "restart-stored", Description: "kill -9 with 1 KiB messages stored; start to first delivery",
			Count: 2_000_000, Needs: NeedsPrivate, run: restartStored, limit: launchLimit,
			least: kibibyte.leastInBulk(), extraTime: 1, bytesEach: kibibyte.storedBytes(), fillsOnce: true},
		{Name: "restart-streams", Description: "kill -9 with empty streams; time to serve again, and memory",
			Count: 10_000, Needs: NeedsPrivate, run: restartStreams, limit: launchLimit,
			least: 5, extraTime: 1, countsQueues: true, bytesEach: syncedBytes, fillsOnce: true},
	}
}

func publishing(name, description string, count int, s shape) Workload {
	return Workload{Name: name, Description: description, Count: count, run: publish(s), limit: appendLimit(s),
		least: s.leastInBulk(), bytesEach: s.storedBytes()}
}

func replaying(name, description string, count int, s shape, consumers int, how reading) Workload {
	return Workload{Name: name, Description: description, Count: count, run: replay(s, consumers, how), limit: replayLimit(s, consumers, how),
		least: s.leastInBulk(), rereads: true, bytesEach: s.storedBytes() / int64(consumers), fillsOnce: true}
}

func prefetching(prefetch uint16, count int) Workload {
	return Workload{
		Name:        fmt.Sprint("prefetch-", prefetch),
		Description: fmt.Sprintf("replay 200 B with prefetch %d, every message acknowledged", prefetch),
		Count:       count, run: replay(typical, 1, reading{prefetch, 1, fromFirst()}), limit: prefetchLimit(prefetch),
		least: 100 * int(prefetch), bytesEach: typical.storedBytes(), fillsOnce: true,
	}
}

func draining(prefetch uint16, count int) Workload {
	w := prefetching(prefetch, count)
	w.Name, w.Description = "classic-"+w.Name, "as "+w.Name+", from a classic queue"
	w.run, w.fillsOnce = drainClassic(prefetch), false
	return w
}

func overTLS(w Workload) Workload {
	w.Name, w.Description, w.Needs, w.extraTime = w.Name+"-tls", "as "+w.Name+", over TLS", NeedsTLS, 0
	return w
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
			return nil, fmt.Errorf("no workload matches %.80q", pattern)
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
