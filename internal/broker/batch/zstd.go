package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/zstd"

	"runnel/internal/buffers"
)

// A packed batch is the blocks of one zstd frame, and a checksum: a bad bit that TCP misses
// would spread to later batches. Every frame would have the same header, of a quarter of a
// small batch, so that is left out: the magic number, no flags, and this window.
const (
	frameHeader = "\x28\xb5\x2f\xfd\x00\x40"
	windowBytes = 256 << 10
)

func checksum(plain []byte) uint32 { return crc32.Checksum(plain, crc32.MakeTable(crc32.Castagnoli)) }

// Coders are needed only while the processor works on a batch. The turns bound their
// memory, which the pools give back when links fall idle.
var (
	compressTurns, decompressTurns = make(chan struct{}, 2), make(chan struct{}, 4)

	// The next level saves an eighth of a backlog, but takes ten times as long to set up for each small batch.
	compressors = sync.Pool{New: func() any {
		encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true), zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithWindowSize(windowBytes), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
		mustSucceed(err)
		return encoder
	}}
	decompressors = sync.Pool{New: func() any {
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
			zstd.WithDecoderMaxMemory(windowBytes), zstd.WithDecodeAllCapLimit(true))
		mustSucceed(err)
		return decoder
	}}
)

// mustSucceed is for errors that only bad options could cause.
func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}

func compress(dst, plain, history []byte) []byte {
	compressTurns <- struct{}{}
	defer func() { <-compressTurns }()
	encoder := compressors.Get().(*zstd.Encoder)
	defer compressors.Put(encoder)
	// EncodeAll would set up a second coder beside the one that takes the dictionary.
	out := bytes.NewBuffer(dst)
	mustSucceed(encoder.ResetWithOptions(out, zstd.WithEncoderDictRaw(0, history)))
	_, err := encoder.Write(plain)
	mustSucceed(errors.Join(err, encoder.Close()))

	all := out.Bytes()
	var header zstd.Header
	blocks, err := header.DecodeAndStrip(all[len(dst):])
	mustSucceed(err)
	return binary.LittleEndian.AppendUint32(append(all[:len(dst)], blocks...), checksum(plain))
}

// decompress fills dst, which is empty and has room for MaxBytes.
func decompress(dst, packed, history []byte) ([]byte, error) {
	blocks := packed[:max(len(packed)-crc32.Size, 0)]
	if !isOneFrame(blocks) {
		return nil, errors.New("it is not the blocks of one zstd frame")
	}
	decompressTurns <- struct{}{}
	defer func() { <-decompressTurns }()
	decoder := decompressors.Get().(*zstd.Decoder)
	defer decompressors.Put(decoder)
	mustSucceed(decoder.ResetWithOptions(nil, zstd.WithDecoderDictRaw(0, history)))
	frame := buffers.Get(len(frameHeader) + len(blocks))
	defer frame.Release()
	plain, err := decoder.DecodeAll(append(append(frame.B, frameHeader...), blocks...), dst)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(plain) > MaxBytes {
		return nil, errors.New("it unpacks to more than the limit")
	}
	if err == nil && checksum(plain) != binary.LittleEndian.Uint32(packed[len(blocks):]) {
		return nil, errors.New("its checksum is wrong")
	}
	return plain, err
}

// isOneFrame walks the blocks, since the library would go on to another frame, with a header of the sender's choosing.
func isOneFrame(packed []byte) bool {
	const blockHeaderBytes, runBlock = 3, 1
	for len(packed) >= blockHeaderBytes {
		header := int(packed[0]) | int(packed[1])<<8 | int(packed[2])<<16
		size, isLast := header>>3, header&1 != 0
		if header>>1&3 == runBlock {
			size = 1
		}
		if size += blockHeaderBytes; size > len(packed) || isLast {
			return size == len(packed) && isLast
		}
		packed = packed[size:]
	}
	return false
}
