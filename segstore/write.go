package segstore

import engine "runnel/internal/storage/seglog"

// Record is one item of a log.
type Record struct {
	// Topic, Key and Header hold at most 192 KiB together. One that equals that
	// of the record before it in the same append usually takes no room.
	Topic, Key, Header []byte
	// Body holds at most 1 GiB.
	Body []byte
}

// Append adds records in order, and returns their offsets once they are durable.
// After an error it returns those of the first few, and the rest are not in the
// log. It keeps no reference to the records.
//
// The records of one call share their syncs, and so do calls from several
// goroutines, whose records may interleave.
func (l *Log) Append(records ...Record) (offsets []int64, err error) {
	rest := make([]engine.Record, len(records))
	for i, record := range records {
		rest[i] = engine.Record{Exchange: record.Topic, Key: record.Key, Header: record.Header, Body: record.Body}
	}
	offsets = make([]int64, 0, len(records))
	for len(rest) > 0 {
		receipt, err := l.log.Append(rest)
		if err == nil {
			// Writing on meanwhile could leave later records in the log without these.
			err = receipt.Commit.Wait()
		}
		if err != nil {
			return offsets, err
		}
		for i := range int64(receipt.Count) {
			offsets = append(offsets, receipt.First+i)
		}
		rest = rest[receipt.Count:]
	}
	return offsets, nil
}

// DropBefore drops the segments whose records all lie before an offset. With
// [Log.OffsetAt] it limits a log by age. Offsets continue even if nothing is left.
func (l *Log) DropBefore(offset int64) error {
	return l.log.DropIf(func(_, next int64) bool { return next <= offset })
}
