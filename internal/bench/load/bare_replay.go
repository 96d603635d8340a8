package load

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"time"

	"runnel/amqp"
	"runnel/internal/bench/box"
	"runnel/internal/vfs"
)

// bareReplayRate times the workloads' consumers against a bareLog.
func (c conditions) bareReplayRate(s shape, consumers int, how reading) (float64, error) {
	const mostBlocks = 1 << 12
	file, err := box.NewFile(c.dir)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	log := bareLog{file: file, shape: s, perBlock: max(bareBlockBytes/s.bodyBytes, 1)}
	if err := log.fill(); err != nil {
		return 0, err
	}
	rate, err := box.BestRate(c.ctx, c.probeTime, 1, mostBlocks, func(blocks int) (time.Duration, error) {
		r := &round{}
		r.ctx, r.cancel = context.WithCancelCause(c.ctx)
		defer r.cancel(nil)
		var tasks []func() error
		for range consumers {
			client, peer, err := c.barePair(r.ctx)
			if err != nil {
				return 0, err
			}
			reader := &consumer{reading: how, conn: client, body: bodyChecker{filler: s.filler()}}
			go func() { _, _ = io.Copy(io.Discard, peer.socket) }() // acknowledgements, until the pair is closed
			tasks = append(tasks, func() error { return log.send(peer, blocks) }, func() error { return log.expect(reader, blocks) })
		}
		start := time.Now()
		err := r.together(tasks...)
		return time.Since(start), err
	})
	return rate * float64(log.perBlock*consumers), err
}

// bareLogBlocks are read round and round, which spares the disk a long file.
const bareLogBlocks = 16

// bareLog is a file of checksummed blocks of numbered bodies. Sending it only
// reads, verifies and frames.
type bareLog struct {
	file     vfs.File
	shape    shape
	perBlock int
}

func (l bareLog) fill() error {
	source := newBatch(l.shape, bareQueue, preferredFrameMax, 0)
	out := io.NewOffsetWriter(l.file, 0)
	var block []byte
	for number := 1; number <= bareLogBlocks*l.perBlock; number++ {
		block = append(block, source.number(uint64(number), 1)[source.stampAt:][:l.shape.bodyBytes]...)
		if number%l.perBlock == 0 {
			if _, err := out.Write(sealBlock(block)); err != nil {
				return err
			}
			block = block[:0]
		}
	}
	return nil
}

// template returns the frames of a delivery from a stream, and where its numbers are.
func (l bareLog) template() (frames []byte, tagAt, offsetAt int) {
	const placeholder, persistent = 0x0102030405060708, 2
	deliver := amqp.BasicDeliver{ConsumerTag: []byte(bareQueue), DeliveryTag: placeholder, RoutingKey: []byte(bareQueue)}
	properties := amqp.BasicProperties{DeliveryMode: persistent, Headers: amqp.Table{}.With(offsetArgument, amqp.Int64(placeholder))}
	header := amqp.ContentHeader{BodySize: uint64(l.shape.bodyBytes), Properties: properties.Append(nil)}
	frames = header.Append(deliver.Append(nil, channel), channel)
	mark := binary.BigEndian.AppendUint64(nil, placeholder)
	tagAt, offsetAt = bytes.Index(frames, mark), bytes.LastIndex(frames, mark)
	return amqp.AppendBody(frames, channel, make([]byte, l.shape.bodyBytes), preferredFrameMax), tagAt, offsetAt
}

func (l bareLog) send(peer *conn, blocks int) error {
	template, tagAt, offsetAt := l.template()
	size, bodyBytes := len(template), l.shape.bodyBytes
	bodyAt := size - bodyBytes - 1 // before the frame's end octet
	out := bytes.Repeat(template, max(maxWriteBytes/size, 1))
	block := make([]byte, l.perBlock*bodyBytes+crc32.Size)
	var tag uint64
	used := 0
	for i := range blocks {
		if _, err := l.file.ReadAt(block, int64(i%bareLogBlocks*len(block))); err != nil {
			return err
		}
		bodies := block[:len(block)-crc32.Size]
		if checksum(bodies) != binary.BigEndian.Uint32(block[len(bodies):]) {
			return errors.New("a file does not read as it was written")
		}
		for ; len(bodies) > 0; bodies = bodies[bodyBytes:] {
			tag++
			binary.BigEndian.PutUint64(out[used+tagAt:], tag)
			binary.BigEndian.PutUint64(out[used+offsetAt:], tag)
			copy(out[used+bodyAt:], bodies[:bodyBytes])
			if used += size; used == len(out) {
				if err := peer.write(out); err != nil {
					return err
				}
				used = 0
			}
		}
	}
	return peer.write(out[:used])
}

func (l bareLog) expect(reader *consumer, blocks int) error {
	for i := range blocks {
		first := uint64(i%bareLogBlocks*l.perBlock) + 1
		for n := range uint64(l.perBlock) {
			if err := reader.expect(first + n); err != nil {
				return err
			}
		}
	}
	return nil
}
