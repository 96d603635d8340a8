package seglog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"runnel/test/support/memfs"
)

// stampede is many goroutines on one log, until one of them closes it.
type stampede struct {
	*rig
	// confirmed and seen map offsets to the number in a record's body.
	confirmed, seen sync.Map
	numbers         atomic.Uint64
	// progress has one value for each commit that somebody was free to notice.
	progress chan struct{}
}

func TestEverythingAtOnce(t *testing.T) {
	inBothModes(t, func(t *testing.T, options Options) {
		options.MaxOpenFiles, options.CacheBytes = 3, 8<<10
		s := &stampede{progress: make(chan struct{}), rig: openRig(t, options, LogOptions{
			SegmentBytes: 4000, Retention: Retention{MaxRecords: 200},
		})}
		var syncs atomic.Int64
		s.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync && syncs.Add(1)%37 == 0 {
				return syscall.EIO
			}
			return nil
		})
		var running sync.WaitGroup
		for range 3 {
			running.Go(s.appendUntilClosed)
			running.Go(s.readUntilClosed)
		}
		for round := range seedCount(1) * 300 {
			<-s.progress
			s.meddle(round)
		}
		s.tolerate(s.Close())
		running.Wait()
		wantEqual(t, "open files", s.disk.OpenFiles(), 0)

		for offset, number := range s.seen.Range {
			if want, ok := s.confirmed.Load(offset); ok && want != number || !ok && !options.ReadUnsynced {
				t.Fatalf("offset %d was read as record %d, and confirmed as %v", offset, number, want)
			}
		}
	})
}

// tolerate accepts the injected fault, and reports whether the log is still open.
func (s *stampede) tolerate(err error) bool {
	if err != nil && !errors.Is(err, syscall.EIO) && !errors.Is(err, ErrClosed) {
		s.t.Error(err)
	}
	return !errors.Is(err, ErrClosed)
}

func (s *stampede) appendUntilClosed() {
	for {
		number := s.numbers.Add(1)
		body := bytes.Repeat(binary.LittleEndian.AppendUint64(nil, number), 1+int(number%40))
		receipt, err := s.Append([]Record{{Body: body}, {Body: body}})
		if err == nil {
			err = receipt.Commit.Wait()
		}
		if !s.tolerate(err) {
			return
		}
		for i := 0; err == nil && i < receipt.Count; i++ {
			if _, again := s.confirmed.Swap(receipt.First+int64(i), number); again {
				s.t.Errorf("offset %d was confirmed twice", receipt.First+int64(i))
			}
		}
		select {
		case s.progress <- struct{}{}:
		default:
		}
	}
}

func (s *stampede) readUntilClosed() {
	reader, woken := s.NewReader(1, nil), newAlarm()
	defer reader.Close()
	for previous := int64(0); ; {
		entry, err := next(reader)
		if !s.tolerate(err) {
			return
		}
		if entry == nil {
			reader.Release()
			reader.Notify(woken)
			<-woken
			continue
		}
		number := binary.LittleEndian.Uint64(entry.Body)
		other, _ := s.seen.LoadOrStore(entry.Offset, number)
		if entry.Offset <= previous || other != number || !bytes.Equal(entry.Body, bytes.Repeat(entry.Body[:8], 1+int(number%40))) {
			s.t.Errorf("offset %d, after %d, is wrong", entry.Offset, previous)
		}
		previous = entry.Offset
	}
}

func (s *stampede) meddle(round int) {
	var err error
	switch round % 50 {
	case 9:
		_, err = s.Purge()
	case 19:
		err = s.Expire(s.stamp.Load() - 5)
	case 29:
		err = s.SkipTo(s.Stats().Next + 10)
	case 39:
		err = s.Verify(nil)
	default:
		s.stamp.Add(1)
		_, lastErr := s.Last(int64(round % 100))
		_, timeErr := s.AtTime(s.wall.Add(1) - 7)
		err = errors.Join(lastErr, timeErr)
	}
	s.tolerate(err)
}
