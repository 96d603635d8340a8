package load

import (
	"slices"
	"sync/atomic"
	"time"

	"runnel/internal/bench/box"
	"runnel/internal/units"
)

func (r *round) report(name, unit string, value float64) {
	r.result.Metrics = append(r.result.Metrics, Metric{Name: name, Unit: unit, Value: value})
}

// timed makes some parallel tasks the measured part of the round.
func (r *round) timed(operations int, tasks ...func()) time.Duration {
	r.result.Operations, r.result.Elapsed = operations, box.Time(r.Group, tasks...)
	r.cost.work += r.result.Elapsed
	return r.result.Elapsed
}

// untimed runs parallel tasks that set up or check, and take longer with the count.
func (r *round) untimed(tasks ...func()) { r.cost.work += box.Time(r.Group, tasks...) }

// measureRate reports how fast some parallel tasks move their messages and, if
// the broker's process is known, what that cost it.
func (r *round) measureRate(messages int, tasks ...func()) {
	before := r.brokerCPUTime()
	elapsed := r.timed(messages, tasks...)
	r.report("rate", "msg/s", float64(messages)/elapsed.Seconds())
	if r.broker.PID != 0 {
		r.report("cpu", "us/msg", microseconds(r.brokerCPUTime()-before)/float64(messages))
	}
	r.reportMemory()
}

// brokerCPUTime is 0 if the process is unknown.
func (r *round) brokerCPUTime() time.Duration {
	if r.broker.PID == 0 {
		return 0
	}
	spent, err := r.broker.process().CPUTime()
	r.Check(err)
	return spent
}

// measureLatency reports the times that sample returns. It first takes a tenth
// as many again and discards them, while caches and code warm up.
func (r *round) measureLatency(sample func() time.Duration) {
	for range r.count / 10 {
		sample()
	}
	times := make([]float64, r.count)
	for i := range times {
		elapsed := sample()
		times[i] = microseconds(elapsed)
		r.result.Elapsed += elapsed
	}
	r.result.Operations = r.count
	r.cost.work += r.result.Elapsed
	r.reportLatency(times)
}

func (r *round) reportLatency(times []float64) {
	slices.Sort(times)
	r.report("latency_p50", "us", median(times))
	r.report("latency_p99", "us", times[(len(times)-1)-len(times)/100])
}

func (r *round) brokerMemory() box.Memory {
	now, err := r.broker.process().Memory()
	r.Check(err)
	return now
}

func (r *round) reportMemory() {
	if r.broker.PID != 0 {
		r.reportMemoryAs("", r.brokerMemory())
	}
}

func (r *round) reportMemoryAs(prefix string, m box.Memory) {
	r.report(prefix+"memory", "MiB", float64(m.ResidentBytes)/units.MiB)
	r.report(prefix+"anonymous_memory", "MiB", float64(m.AnonymousBytes)/units.MiB)
}

// measurePeakMemory samples the broker's memory during some parallel tasks. The
// kernel's own high-water mark would include every earlier workload.
func (r *round) measurePeakMemory(operations int, tasks ...func()) {
	const interval = 10 * time.Millisecond // costs next to nothing, and a heap takes far longer to shrink
	var peak box.Memory
	var done atomic.Bool
	r.Parallel(func() {
		r.timed(operations, tasks...)
		done.Store(true)
	}, func() {
		for last := false; !last; r.sleep(interval) {
			last = done.Load()
			now := r.brokerMemory()
			peak.ResidentBytes = max(peak.ResidentBytes, now.ResidentBytes)
			peak.AnonymousBytes = max(peak.AnonymousBytes, now.AnonymousBytes)
		}
	})
	r.reportMemoryAs("peak_", peak)
}

// measureWrites reports the bytes written to disk for each message that work returns, divided by per.
func (r *round) measureWrites(per float64, unit string, work func() (messages int)) {
	written := func() (byDevice, byProcess int64) {
		byDevice, err := box.DeviceWrittenBytes(r.broker.DataDir)
		r.Check(err)
		byProcess, err = r.broker.process().WrittenBytes()
		r.Check(err)
		return byDevice, byProcess
	}
	deviceBefore, processBefore := written()
	var messages int
	r.timed(r.count, func() { messages = work() })
	deviceAfter, processAfter := written()
	per *= float64(messages)
	r.report("device_writes", unit, float64(deviceAfter-deviceBefore)/per)
	r.report("broker_writes", unit, float64(processAfter-processBefore)/per)
}

// measureRestart kills the private broker, and times it from its start, with a
// cold cache, until serves returns. That adds nothing to the session's cost,
// since it hardly grows with the count.
func (r *round) measureRestart(serves func()) {
	own := r.broker.Private
	r.disconnect()
	own.Kill()
	r.Check(own.DropCache())
	start := time.Now()
	r.Check(own.Start(r))
	r.broker.locatePrivate(r.Group)
	serves()
	r.result.Operations, r.result.Elapsed = r.count, time.Since(start)
	r.report("time", "ms", milliseconds(r.result.Elapsed))
	r.reportMemory()
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
