package load

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"hash/crc32"
	"io"
	"time"

	"runnel/amqp"
	"runnel/internal/bench/box"
	"runnel/internal/bench/task"
	"runnel/internal/storage/vfs"
	"runnel/internal/units"
)

const (
	// bareQueue is as long as the names that workloads give queues and consumers.
	bareQueue = "load.00000000.1"

	// bareBlockBytes is how much a bare peer checksums, and writes or reads, at once.
	bareBlockBytes = 256 << 10
)

func checksum(block []byte) uint32 { return crc32.Checksum(block, crc32.MakeTable(crc32.Castagnoli)) }

// sealBlock appends a block's checksum.
func sealBlock(block []byte) []byte { return binary.BigEndian.AppendUint32(block, checksum(block)) }

// barePair connects a client to a bare peer, with no handshake. Both are closed when g ends.
func (c conditions) barePair(g *task.Group) (client, peer *conn) {
	near, far := box.Connect(g)
	if c.secure {
		return newConn(tls.Client(near, c.tls), c.timeout), newConn(tls.Server(far, c.tls), c.timeout)
	}
	return newConn(near, c.timeout), newConn(far, c.timeout)
}

// bareAppendRate times the workloads' publisher against a peer that only parses,
// checksums, appends and syncs. What is written during one sync shares the next.
func (c conditions) bareAppendRate(s shape) float64 {
	most := int(min(c.room, 64*units.MiB) / s.storedBytes())
	return box.BestRate(c.Group, c.probeTime, s.leastInBulk(), most, func(g *task.Group, count int) time.Duration {
		client, peer := c.barePair(g)
		file, written := box.NewFile(g, c.dir), g.NewCounter()
		defer file.Close()
		p := &publisher{Group: g, conn: client, queue: bareQueue, shape: s}
		confirm := func() {
			for ack := (amqp.BasicAck{Multiple: true}); ack.DeliveryTag < uint64(count); {
				ack.DeliveryTag = written.Await(ack.DeliveryTag + 1)
				if c.synced {
					g.Check(file.Sync())
				}
				g.Check(peer.write(ack.Append(nil, channel)))
			}
		}
		return box.Time(g, func() { p.publishMany(count) }, func() { bareAppend(g, peer, file, uint64(count), written) }, confirm)
	})
}

// bareAppend takes each body frame for a whole message, as those of the workloads are.
func bareAppend(g *task.Group, peer *conn, file vfs.File, count uint64, written *task.Counter) {
	var block []byte
	log := io.NewOffsetWriter(file, 0)
	var publish amqp.BasicPublish
	var header amqp.ContentHeader
	for received := uint64(0); received < count; {
		f, err := peer.next()
		g.Check(err)
		switch f.Type {
		case amqp.FrameMethod:
			g.Check(publish.Decode(f.Payload))
		case amqp.FrameHeader:
			g.Check(header.Decode(f.Payload))
		default:
			block = append(block, f.Payload...)
			received++
			if peer.start == peer.end || len(block) >= bareBlockBytes {
				_, err := log.Write(sealBlock(block))
				g.Check(err)
				block = block[:0]
				written.Set(received)
			}
		}
	}
}

// bareReplayRate times the workloads' consumers against a bareLog.
func (c conditions) bareReplayRate(s shape, consumers int, options consumeOptions) float64 {
	const mostBlocks = 1 << 12
	log := bareLog{file: box.NewFile(c.Group, c.dir), shape: s, perBlock: max(bareBlockBytes/s.bodyBytes, 1)}
	defer log.file.Close()
	log.fill(c.Group)
	return float64(log.perBlock*consumers) * box.BestRate(c.Group, c.probeTime, 1, mostBlocks, func(g *task.Group, blocks int) time.Duration {
		var tasks []func()
		for range consumers {
			client, peer := c.barePair(g)
			reader := &consumer{Group: g, consumeOptions: options, conn: client, body: bodyChecker{filler: box.Noise(s.bodyBytes)}}
			go func() { _, _ = io.Copy(io.Discard, peer.socket) }() // acknowledgements, until the pair is closed
			tasks = append(tasks, func() { log.send(g, peer, blocks) }, func() { log.expect(reader, blocks) })
		}
		return box.Time(g, tasks...)
	})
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

func (l bareLog) fill(g *task.Group) {
	source := newBatch(l.shape, bareQueue, preferredFrameMax, 0)
	out := io.NewOffsetWriter(l.file, 0)
	for i := range bareLogBlocks {
		var block []byte
		for n := range l.perBlock {
			block = append(block, source.number(uint64(i*l.perBlock+n+1), 1)[source.stampAt:][:l.shape.bodyBytes]...)
		}
		_, err := out.Write(sealBlock(block))
		g.Check(err)
	}
}

// deliveryTemplate returns the frames of a delivery from a stream, and where its numbers are.
func deliveryTemplate(s shape) (frames []byte, tagAt, offsetAt int) {
	const placeholder, persistent = 0x0102030405060708, 2
	deliver := amqp.BasicDeliver{ConsumerTag: []byte(bareQueue), DeliveryTag: placeholder, RoutingKey: []byte(bareQueue)}
	properties := amqp.BasicProperties{DeliveryMode: persistent, Headers: amqp.Table{}.With(offsetArgument, amqp.Int64(placeholder))}
	header := amqp.ContentHeader{BodySize: uint64(s.bodyBytes), Properties: properties.Append(nil)}
	frames = header.Append(deliver.Append(nil, channel), channel)
	mark := binary.BigEndian.AppendUint64(nil, placeholder)
	tagAt, offsetAt = bytes.Index(frames, mark), bytes.LastIndex(frames, mark)
	return amqp.AppendBody(frames, channel, make([]byte, s.bodyBytes), preferredFrameMax), tagAt, offsetAt
}

func (l bareLog) send(g *task.Group, peer *conn, blocks int) {
	template, tagAt, offsetAt := deliveryTemplate(l.shape)
	size, bodyBytes := len(template), l.shape.bodyBytes
	bodyAt := size - bodyBytes - 1 // before the frame's end octet
	out := bytes.Repeat(template, max(maxWriteBytes/size, 1))
	block := make([]byte, l.perBlock*bodyBytes+crc32.Size)
	var tag uint64
	used := 0
	for i := range blocks {
		_, err := l.file.ReadAt(block, int64(i%bareLogBlocks*len(block)))
		g.Check(err)
		bodies := block[:len(block)-crc32.Size]
		if checksum(bodies) != binary.BigEndian.Uint32(block[len(bodies):]) {
			g.Failf("a file does not read as it was written")
		}
		for ; len(bodies) > 0; bodies = bodies[bodyBytes:] {
			tag++
			binary.BigEndian.PutUint64(out[used+tagAt:], tag)
			binary.BigEndian.PutUint64(out[used+offsetAt:], tag)
			copy(out[used+bodyAt:], bodies[:bodyBytes])
			used += size
			if used == len(out) {
				g.Check(peer.write(out))
				used = 0
			}
		}
	}
	g.Check(peer.write(out[:used]))
}

func (l bareLog) expect(reader *consumer, blocks int) {
	for i := range blocks {
		for n := range l.perBlock {
			reader.expect(uint64(i%bareLogBlocks*l.perBlock + n + 1))
		}
	}
}
