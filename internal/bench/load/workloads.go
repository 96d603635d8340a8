package load

import (
	"fmt"
	"path"
	"slices"

	"runnel/internal/bench/mqttload"
	"runnel/internal/units"
)

// Workload is one thing to measure. A new one is a line in workloads, and a
// function that takes a round if none of the present ones fits.
type Workload struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Count       int    `json:"count"` // operations in a round at scale 1
	Needs       Need   `json:"needs,omitempty"`

	overMQTT bool
	run      func(*round)
	limit    limitFunc // of the main figure; nil if the machine sets none

	// For sizing by time.
	least        int  // the smallest count that measures anything
	extraTime    int  // shares of the time beyond the usual one
	oneRound     bool // is enough, since it is not a speed that is measured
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
	NeedsMQTT    Need = "mqtt://"
)

const (
	// overheadBytes is about what a broker stores beside a body. Some store more,
	// for which box.Room leaves a margin.
	overheadBytes = 48
	// syncedBytes is what a message with a sync to itself writes: two pages.
	syncedBytes = 8 << 10
	// manyBytes is what a message of the many publishers stores, with its share of their queues' files.
	manyBytes = 1 << 10
)

var (
	tiny       = shape{bodyBytes: 16}
	typical    = shape{bodyBytes: 200}
	kibibyte   = shape{bodyBytes: 1 << 10}
	medium     = shape{bodyBytes: 5000}
	large      = shape{bodyBytes: 64 << 10}
	filterable = shape{bodyBytes: 256, filtered: true}
)

func (s shape) storedBytes() int64 {
	if s.varied {
		return int64(s.bodyBytes) + 3*overheadBytes
	}
	return int64(s.bodyBytes) + overheadBytes
}

// leastInBulk is a mebibyte or so, which even a slow card writes in a moment.
func (s shape) leastInBulk() int { return int(units.MiB / s.storedBytes()) }

// workloads are in the order in which they run. Brokers hold on to memory, so
// those that measure it come first, the lightest in front. Those for which a
// private broker is started again come last.
var workloads = []Workload{
	{Name: "idle", Description: "memory before any load",
		Count: 1, Needs: NeedsPID, run: (*round).reportMemory, least: 1, oneRound: true},
	{Name: "idle-connections", Description: "memory with idle connections, a channel on each",
		Count: 1000, Needs: NeedsPID, run: idleConnections, least: 1000, oneRound: true},
	{Name: "unacked-x13", Description: "peak memory as 13 consumers replay 5 kB, never acknowledging",
		Count: 60_000, Needs: NeedsPID, run: replayUnacknowledged, least: 200, oneRound: true,
		bytesEach: medium.storedBytes(), fillsOnce: true},
	{Name: "classic-backlog", Description: "memory with a backlog of 16 B messages in a classic queue",
		Count: 10_000_000, Needs: NeedsPID, run: classicBacklog, least: tiny.leastInBulk(), oneRound: true, bytesEach: tiny.storedBytes()},

	publishing("publish-varied", "60 to 220 B of JSON, own key, ID and headers, by topic to a stream", 2_000_000, varied),
	// The bare peer has no keys or properties to send, so it sets no limit.
	{Name: "replay-varied", Description: "replay the same from first",
		Count: 2_000_000, run: replay(varied, 1, inBulk), least: varied.leastInBulk(), bytesEach: varied.storedBytes(), fillsOnce: true},
	{Name: "publish-varied-x100", Description: "the same from 100 publishers, a stream and one unconfirmed each",
		Count: 30_000, run: publishVariedFromMany, limit: manyConfirmsLimit, least: 10 * manyPublishers, extraTime: 1, bytesEach: manyBytes},
	publishing("publish-16", "publish 16 B to a stream", 4_000_000, tiny),
	replaying("replay-16", "replay 16 B from first", 4_000_000, tiny, 1, inBulk),
	replaying("replay-16-tracked", "the same, tracked, every message acknowledged", 4_000_000, tiny, 1, tracking).runBy(replayTracked),
	replaying("replay-16-x8", "the same untracked, 8 consumers, in total", 8_000_000, tiny, 8, inBulk),
	{Name: "classic-16", Description: "classic queue, 16 B, publisher and consumer at once",
		Count: 2_000_000, run: classicQueue, limit: classicLimit, least: tiny.leastInBulk(), bytesEach: tiny.storedBytes()},
	publishing("publish-1k", "publish 1 KiB to a stream", 500_000, kibibyte),
	publishing("publish-64k", "publish 64 KiB to a stream", 10_000, large),
	replaying("replay-1k", "replay 1 KiB from first", 500_000, kibibyte, 1, inBulk),
	replaying("replay-64k", "replay 64 KiB from first", 10_000, large, 1, inBulk),
	// No limit applies, since an index can skip what does not match.
	{Name: "replay-filtered", Description: "filtered replay, 256 B, 1 match in 10,000; messages passed",
		Count: 2_000_000, run: replayFiltered, least: matchEvery, bytesEach: filterable.storedBytes(), fillsOnce: true},

	{Name: "latency-confirm", Description: "16 B, one at a time, from publish to confirm",
		Count: 2000, run: confirmLatency, limit: confirmLimit, least: 10, bytesEach: syncedBytes},
	{Name: "latency-deliver", Description: "16 B, one at a time, from publish to a stream's consumer",
		Count: 2000, run: deliveryLatency, limit: confirmLimit, least: 10, bytesEach: syncedBytes},
	{Name: "seek", Description: "from consume to first delivery, late in a segment",
		Count: 100, run: seek, limit: roundTripLimit, least: 20, fixedBytes: seekMessages * tiny.storedBytes(), fillsOnce: true},

	prefetching(1, 20_000), prefetching(10, 100_000),
	draining(1, 20_000), draining(10, 100_000),
	{Name: "publish-x100", Description: "100 publishers, 100 streams, 200 B, one unconfirmed on each",
		Count: 30_000, run: publishFromMany(manyPublishers), limit: manyConfirmsLimit, least: 10 * manyPublishers, extraTime: 1, bytesEach: manyBytes},
	{Name: "publish-x100-shared", Description: "the same, all on one stream",
		Count: 30_000, run: publishFromMany(1), limit: manyConfirmsLimit, least: 10 * manyPublishers, bytesEach: manyBytes},
	{Name: "classic-x100", Description: "the same on 100 classic queues, each with a consumer",
		Count: 30_000, run: classicFromMany, limit: manyConfirmsLimit, least: 10 * manyPublishers, extraTime: 1, bytesEach: manyBytes},
	{Name: "fanout-first", Description: "the first 50 B message to new queues, until its confirm",
		Count: 1000, run: fanOutFirst, least: 5, countsQueues: true, bytesEach: 3 * syncedBytes},
	{Name: "fanout-trickle", Description: "disk bytes for each 50 B message to all queues, 20 a second",
		Count: 1000, Needs: NeedsPID, run: fanOutTrickle, least: 5, oneRound: true, countsQueues: true, bytesEach: 24 * syncedBytes},
	{Name: "fanout-busy-disk", Description: "a confirm for 16 queues, and for one, beside another's unsynced MB",
		Count: 400, Needs: NeedsDataDir, run: fanOutBesideWriter, least: 1, oneRound: true, bytesEach: megabyte},
	{Name: "trickle", Description: "disk bytes per payload byte: 200 B, 20 a second, tracked",
		Count: 400, Needs: NeedsPID, run: trickle, limit: wearLimit, least: 20, extraTime: 2, oneRound: true, bytesEach: 2 * syncedBytes},
	ordinary,
	overTLS(ordinary),
	overTLS(publishing("publish-1k", "", 500_000, kibibyte)),
	overTLS(replaying("replay-1k", "", 500_000, kibibyte, 1, inBulk)),

	{Name: "stored-16", Description: "bytes on disk for each 16 B message, published in bulk",
		Count: 4_000_000, Needs: NeedsDataDir, run: storedSize, limit: storedLimit,
		least: 100_000, oneRound: true, bytesEach: tiny.storedBytes()},
	{Name: "declare", Description: "declare empty streams, one after another",
		Count: 10_000, run: declareStreams, limit: declareLimit, least: 5, countsQueues: true, bytesEach: syncedBytes},
	{Name: "restart-stored", Description: "kill -9 with 1 KiB messages stored; start to first delivery",
		Count: 2_000_000, Needs: NeedsPrivate, run: restartStored, limit: startLimit,
		least: kibibyte.leastInBulk(), extraTime: 1, bytesEach: kibibyte.storedBytes(), fillsOnce: true},
	{Name: "restart-streams", Description: "kill -9 with empty streams; time to serve again, and memory",
		Count: 10_000, Needs: NeedsPrivate, run: restartStreams, limit: startLimit,
		least: 5, extraTime: 1, countsQueues: true, bytesEach: syncedBytes, fillsOnce: true},

	idleSubscribers,
	delivering("mqtt-qos0", "MQTT: 25 to 85 B of JSON on 1,600 topics, QoS 0, one subscriber", 1_000_000,
		mqttload.Flow{Publishers: 1, Subscribers: 1, Batch: mqttBatch}),
	delivering("mqtt-qos0-to100", "the same to each of 100 subscribers; deliveries", 2_000_000,
		mqttload.Flow{Publishers: 1, Subscribers: 100, Batch: mqttBatch}),
	delivering("mqtt-qos1", "the same at QoS 1, 100 at a time, to one persistent session", 200_000,
		mqttload.Flow{QoS: 1, Publishers: 1, Subscribers: 1, Batch: mqttBatch}),
	delivering("mqtt-qos1-to100", "the same to each of 100 sessions; deliveries", 1_000_000,
		mqttload.Flow{QoS: 1, Publishers: 1, Subscribers: 100, Batch: mqttBatch}),
	delivering("mqtt-qos1-from100", "the same from 100 publishers, one in flight each, to one session", 100_000,
		mqttload.Flow{QoS: 1, Publishers: manyPublishers, Subscribers: 1, Batch: 1}),
}

var ordinary = Workload{Name: "ordinary", Description: "amqp091-go, 200 B JSON, headers, a topic exchange, 4 queues",
	Count: 200_000, run: ordinaryUse, limit: clientLimit, least: 500, extraTime: 1, bytesEach: 2 * typical.storedBytes()}

func publishing(name, description string, count int, s shape) Workload {
	return Workload{Name: name, Description: description, Count: count, run: publish(s), limit: appendLimit(s),
		least: s.leastInBulk(), bytesEach: s.storedBytes()}
}

func replaying(name, description string, count int, s shape, consumers int, options consumeOptions) Workload {
	return Workload{Name: name, Description: description, Count: count, run: replay(s, consumers, options), limit: replayLimit(s, consumers, options),
		least: s.leastInBulk(), bytesEach: s.storedBytes() / int64(consumers), fillsOnce: true}
}

func prefetching(prefetch uint16, count int) Workload {
	return Workload{
		Name:        fmt.Sprint("prefetch-", prefetch),
		Description: fmt.Sprintf("replay 200 B with prefetch %d, every message acknowledged", prefetch),
		Count:       count, run: replay(typical, 1, consumeOptions{prefetch, 1, fromFirst}),
		limit: func(c conditions) Limit { return roundTripLimit(c).perSecond(int(prefetch)) },
		least: 100 * int(prefetch), bytesEach: typical.storedBytes(), fillsOnce: true,
	}
}

func draining(prefetch uint16, count int) Workload {
	w := prefetching(prefetch, count)
	w.Name, w.Description = "classic-"+w.Name, "as "+w.Name+", from a classic queue"
	w.run, w.fillsOnce = drainClassic(prefetch), false
	return w
}

func (w Workload) runBy(run func(*round)) Workload {
	w.run = run
	return w
}

func overTLS(w Workload) Workload {
	w.Name, w.Description, w.Needs, w.extraTime = w.Name+"-tls", "as "+w.Name+", over TLS", NeedsTLS, 0
	return w
}

// Select returns the workloads whose names match any of the patterns, in which
// * stands for any text. No patterns select all.
func Select(patterns []string) ([]Workload, error) {
	all := slices.Clone(workloads)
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
