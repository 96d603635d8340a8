package seglog

// These let a caller save records elsewhere before the log drops them.

// Surplus returns the offset below which the size limits and an [Log.Expire] at stamp would
// drop all, were the log told to [Log.Keep] from keptFrom. It returns 0 if they would drop nothing.
func (l *Log) Surplus(limit Retention, stamp, keptFrom int64) (end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count, bytes := l.count, l.bytes
	for _, seg := range l.segments {
		count, bytes = count-seg.count, bytes-seg.size
		enough := limit.MaxRecords > 0 && count >= limit.MaxRecords || limit.MaxBytes > 0 && bytes >= limit.MaxBytes
		if (!enough || count == 0) && seg.stamp > stamp || keptFrom > 0 && seg.next > keptFrom {
			break
		}
		end = seg.next
	}
	return end
}

// OldestSegmentEnd returns the offset after the oldest segment, or 0 if there is none.
func (l *Log) OldestSegmentEnd() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) == 0 {
		return 0
	}
	return l.segments[0].next
}

// Sync returns once all that was written is on this disk or has failed, without waiting
// for any copies. The commits tell of a failure that another call has met first.
func (l *Log) Sync() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return ErrClosed
	}
	return l.flush()
}

// LastCommit returns the one after which readers see all that is written now, or nil if they do already.
func (l *Log) LastCommit() *Commit {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.readUnsynced:
		return nil
	case l.commit != nil:
		return l.commit
	case l.syncing != nil:
		return l.syncing
	case len(l.held) > 0:
		return l.held[len(l.held)-1]
	}
	return nil
}
