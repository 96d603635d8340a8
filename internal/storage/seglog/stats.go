package seglog

// Stats describe a log, counting records that are not yet synced.
type Stats struct {
	// Start is the offset below which retention or a purge has dropped everything.
	Start int64
	// Next is the offset that the next record will get.
	Next int64
	// Records leaves out gaps.
	Records int64
	// Bytes is the size of the segments.
	Bytes int64
	// DiskBytes is less than Bytes by what [Log.Compress] has saved.
	DiskBytes int64
	Segments  int
	// Stamp is the highest stamp of any record, and OldestStamp that of the
	// first; see [Options].Now.
	Stamp, OldestStamp int64
	// OldestTime and NewestTime are the first record's arrival and the latest in
	// the newest segment, in Unix milliseconds. They are zero with no records.
	OldestTime, NewestTime int64
}

// Stats returns the log's present extent.
func (l *Log) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := Stats{Start: l.start, Next: l.next, Records: l.count, Bytes: l.bytes, DiskBytes: l.bytes - l.saved, Segments: len(l.segments)}
	if n := len(l.segments); n > 0 {
		stats.Stamp = l.segments[n-1].stamp
	}
	if oldest := l.segmentFrom(l.start); oldest != nil {
		stats.OldestStamp, stats.OldestTime, stats.NewestTime = oldest.baseStamp, oldest.baseTime, l.newestWithRecords().maxTime
	}
	return stats
}
