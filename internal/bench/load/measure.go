package load

import (
	"slices"
	"time"
)

const (
	mebibyte = 1 << 20

	// memorySampleInterval costs next to nothing, and a heap takes far longer to shrink.
	memorySampleInterval = 10 * time.Millisecond
)

func (r *round) report(name, unit string, value float64) {
	r.result.Metrics = append(r.result.Metrics, Metric{Name: name, Unit: unit, Value: value})
}

// timed makes work the measured part of the round.
func (r *round) timed(operations int, work func() error) error {
	start := time.Now()
	err := work()
	r.result.Operations, r.result.Elapsed = operations, time.Since(start)
	return err
}

func addTime(total *time.Duration, work func() error) error {
	start := time.Now()
	err := work()
	*total += time.Since(start)
	return err
}

// measureRate reports how fast work moves its messages and, if the broker's
// process is known, what that cost it.
func (r *round) measureRate(messages int, work func() error) error {
	var cpuBefore time.Duration
	var err error
	broker := r.broker.process
	if broker.known() {
		if cpuBefore, err = broker.cpuTime(); err != nil {
			return err
		}
	}
	if err := r.timed(messages, work); err != nil {
		return err
	}
	r.report("rate", "msg/s", float64(messages)/r.result.Elapsed.Seconds())
	if !broker.known() {
		return nil
	}
	cpuAfter, err := broker.cpuTime()
	if err != nil {
		return err
	}
	r.report("cpu", "us/msg", microseconds(cpuAfter-cpuBefore)/float64(messages))
	return r.reportMemory()
}

// measureLatency reports the times that sample returns. It first takes a tenth
// as many again and discards them, while caches and code warm up.
func (r *round) measureLatency(sample func() (time.Duration, error)) error {
	times := make([]float64, 0, r.count)
	for i := -r.count / 10; i < r.count; i++ {
		elapsed, err := sample()
		if err != nil {
			return err
		}
		if i >= 0 {
			times = append(times, microseconds(elapsed))
			r.result.Elapsed += elapsed
		}
	}
	r.result.Operations = r.count
	slices.Sort(times)
	r.report("latency_p50", "us", median(times))
	r.report("latency_p99", "us", times[(len(times)-1)-len(times)/100])
	return nil
}

func (r *round) reportMemory() error {
	if !r.broker.process.known() {
		return nil
	}
	now, err := r.broker.process.memory()
	r.reportMemoryAs("", now)
	return err
}

func (r *round) reportMemoryAs(prefix string, m memory) {
	r.report(prefix+"memory", "MiB", float64(m.residentBytes)/mebibyte)
	r.report(prefix+"anonymous_memory", "MiB", float64(m.anonymousBytes)/mebibyte)
}

// measurePeakMemory samples the broker's memory during work. The kernel's own
// high-water mark would include every earlier workload.
func (r *round) measurePeakMemory(operations int, work func() error) error {
	var peak memory
	done := make(chan struct{})
	watch := func() error {
		ticker := time.NewTicker(memorySampleInterval)
		defer ticker.Stop()
		for last := false; !last; {
			select {
			case <-ticker.C:
			case <-done:
				last = true
			}
			now, err := r.broker.process.memory()
			if err != nil {
				return err
			}
			peak = memory{max(peak.residentBytes, now.residentBytes), max(peak.anonymousBytes, now.anonymousBytes)}
		}
		return nil
	}
	err := r.together(watch, func() error {
		defer close(done)
		return r.timed(operations, work)
	})
	r.reportMemoryAs("peak_", peak)
	return err
}

// measureWear reports the bytes written to disk per byte of payload.
func (r *round) measureWear(messages int, s shape, work func() error) error {
	written := func() (byDevice, byProcess int64, err error) {
		if byDevice, err = deviceWrittenBytes(); err == nil {
			byProcess, err = r.broker.process.writtenBytes()
		}
		return byDevice, byProcess, err
	}
	deviceBefore, processBefore, err := written()
	if err != nil {
		return err
	}
	if err := r.timed(messages, work); err != nil {
		return err
	}
	deviceAfter, processAfter, err := written()
	payload := float64(messages) * float64(s.bodyBytes)
	r.report("device_writes", "B/B", float64(deviceAfter-deviceBefore)/payload)
	r.report("broker_writes", "B/B", float64(processAfter-processBefore)/payload)
	return err
}

func microseconds(d time.Duration) float64 {
	return float64(d) / float64(time.Microsecond)
}

func milliseconds(d time.Duration) float64 { return microseconds(d) / 1000 }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
