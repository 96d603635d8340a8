package broker

import (
	"sync/atomic"
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/storage/seglog"
)

const (
	// compressAfterWhenLow takes the place of storage.compress_after on a disk that runs low.
	compressAfterWhenLow = 10 * time.Second
	// maxCompressPause is the longest time between two looks at every log, and the wait after a failure.
	maxCompressPause = time.Minute
	// compressSlice is how much of each tick a backlog gets, unless the disk is low.
	compressSlice = queue.TickInterval / 3
)

// compressor packs cold segments, one at a time. It belongs to its chore.
type compressor struct {
	// doneAt is when a pass last left nothing to do, and failedAt when one failed, on the run clock.
	doneAt, failedAt int64
	// segments counts those that it has made smaller.
	segments atomic.Int64
}

func (b *Broker) compressCold() {
	c, after, low := &b.chores.compressor, b.shared.Config.Storage.CompressAfter, b.shared.Disk.RunsLow()
	if after == 0 {
		return
	}
	if low {
		after = min(after, compressAfterWhenLow)
	}
	_, now := b.shared.Clock.Now()
	if now-c.doneAt < min(after/4, maxCompressPause).Milliseconds() {
		return
	}
	// A try on a full disk writes until it fails, so it is not repeated at once.
	if c.failedAt != 0 && now-c.failedAt < maxCompressPause.Milliseconds() {
		return
	}
	b.liveness.compressing.Begin()
	defer b.liveness.compressing.End()
	pass := compressPass{broker: b, cutoff: b.shared.Clock.Cutoff(after), started: time.Now(), unlimited: low}
	for _, q := range b.allQueues() {
		if q.def.Delays {
			continue // its messages are read in any order
		}
		for _, level := range q.MessageLogs() {
			finished, err := pass.compress(level.Log)
			if err != nil {
				q.Env.ReportFailure("compress a segment", err)
				c.failedAt = now
			}
			if !finished {
				return
			}
		}
	}
	c.doneAt = now
}

type compressPass struct {
	broker    *Broker
	cutoff    int64
	started   time.Time
	unlimited bool
}

// compress reports whether it got through all of a log's cold segments.
func (p *compressPass) compress(log *seglog.Log) (finished bool, err error) {
	b := p.broker
	for {
		before := log.Stats()
		if tried, err := log.Compress(p.cutoff); !tried || err != nil {
			return err == nil, err
		}
		b.liveness.compressing.Progress()
		if now := log.Stats(); now.Bytes-now.DiskBytes > before.Bytes-before.DiskBytes {
			b.chores.compressor.segments.Add(1)
		}
		select {
		case <-b.chores.quit:
			return false, nil
		default:
		}
		if !p.unlimited && time.Since(p.started) >= compressSlice {
			return false, nil
		}
	}
}
