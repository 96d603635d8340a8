package load

import (
	"cmp"
	"context"
	"io"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/bench/box"
	"runnel/internal/vfs"
)

// bareAppendRate times the workloads' publisher against a bareAppender.
func (c conditions) bareAppendRate(s shape) (float64, error) {
	const mostBytes = 64 * mebibyte
	most := int(min(c.room, mostBytes) / s.storedBytes())
	return box.BestRate(c.ctx, c.probeTime, s.leastInBulk(), most, func(count int) (time.Duration, error) {
		r := &round{}
		r.ctx, r.cancel = context.WithCancelCause(c.ctx)
		defer r.cancel(nil)
		client, peer, err := c.barePair(r.ctx)
		if err != nil {
			return 0, err
		}
		file, err := box.NewFile(c.dir)
		if err != nil {
			return 0, err
		}
		defer file.Close()
		p := &publisher{conn: client, queue: bareQueue, shape: s}
		a := &bareAppender{conn: peer, file: file, synced: c.synced, dirty: make(chan struct{}, 1)}
		start := time.Now()
		err = r.together(func() error { return p.publishMany(count) }, func() error { return a.appendAll(uint64(count)) }, a.confirmAll)
		return time.Since(start), err
	})
}

// bareAppender only parses, checksums, appends and syncs. It takes each body
// frame for a whole message, as those of the workloads are.
type bareAppender struct {
	conn   *conn
	file   vfs.File
	synced bool

	written atomic.Uint64 // messages
	dirty   chan struct{} // closed after the last write
}

func (a *bareAppender) appendAll(count uint64) error {
	defer close(a.dirty)
	var block []byte
	log := io.NewOffsetWriter(a.file, 0)
	var publish amqp.BasicPublish
	var header amqp.ContentHeader
	for received := uint64(0); received < count; {
		f, err := a.conn.next()
		switch {
		case err != nil:
		case f.Type == amqp.FrameMethod:
			err = publish.Decode(f.Payload)
		case f.Type == amqp.FrameHeader:
			err = header.Decode(f.Payload)
		default:
			block = append(block, f.Payload...)
			received++
			if drained := a.conn.start == a.conn.end; drained || len(block) >= bareBlockBytes {
				_, err = log.Write(sealBlock(block))
				block = block[:0]
				a.announce(received)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *bareAppender) announce(written uint64) {
	a.written.Store(written)
	select {
	case a.dirty <- struct{}{}:
	default:
	}
}

// confirmAll runs beside appendAll, so that what is written during one sync shares the next.
func (a *bareAppender) confirmAll() error {
	var confirmed uint64
	for range a.dirty {
		written := a.written.Load()
		if written == confirmed {
			continue
		}
		var err error
		if a.synced {
			err = a.file.Sync()
		}
		ack := amqp.BasicAck{DeliveryTag: written, Multiple: true}
		if err := cmp.Or(err, a.conn.write(ack.Append(nil, channel))); err != nil {
			return err
		}
		confirmed = written
	}
	return nil
}
