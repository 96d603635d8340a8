package load

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"hash/crc32"
	"net"

	"runnel/internal/bench/box"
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

// barePair connects a client to a bare peer, with no handshake. Both are closed when ctx ends.
func (c conditions) barePair(ctx context.Context) (client, peer *conn, err error) {
	pair, err := box.NewPair(ctx)
	if err != nil {
		return nil, nil, err
	}
	var near, far net.Conn = pair.Client, pair.Server
	if c.secure {
		near, far = tls.Client(near, c.tls), tls.Server(far, c.tls)
	}
	return newConn(near, c.timeout), newConn(far, c.timeout), nil
}
