package seglog

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

const (
	compressingName = "packing.tmp"
	// minCompressedBytes is the size below which a segment saves too few disk blocks.
	minCompressedBytes = 16 << 10
	// minSealedForCompressing keeps a log that is rarely written from making many tiny segments.
	minSealedForCompressing = 64 << 10
	// sampledBlocks are tried in memory first, so that data that does not shrink wears no flash.
	sampledBlocks = 8
)

// Compress compresses the oldest plain segment whose records all have a stamp at or
// below the given one, if that saves a fifth of it; see [Options].Now. It
// reports whether it found a segment to try. Appends and readers go on
// meanwhile. Size limits still count the plain bytes.
func (l *Log) Compress(stamp int64) (tried bool, err error) {
	if !l.compressMu.TryLock() {
		return false, nil
	}
	defer l.compressMu.Unlock()
	l.mu.Lock()
	i := slices.IndexFunc(l.segments, func(seg *segment) bool {
		return l.holds(seg) && seg.stamp <= stamp && (seg.sealed || !l.mirrored) && seg.mayShrink()
	})
	if i < 0 {
		l.mu.Unlock()
		return false, nil
	}
	seg := l.segments[i]
	size := seg.size
	l.mu.Unlock()

	err = l.compress(seg)
	// A lack of room or descriptors may pass. Other faults would come again at each call.
	if !isShortage(err) && !vfs.IsFull(err) {
		seg.triedBytes = size
	}
	l.mu.Lock()
	held := l.holds(seg)
	l.mu.Unlock()
	if err != nil && held && !errors.Is(err, errNotWorthCompressing) {
		return true, fmt.Errorf("seglog: compressing %s: %w", seg.path(), err)
	}
	return true, nil
}

// mayShrink reports whether compressing is worth a try. The caller holds compressMu and mu.
func (s *segment) mayShrink() bool {
	least := int64(minCompressedBytes)
	if !s.sealed {
		least = minSealedForCompressing
	}
	return s.compressedBytes.Load() == 0 && s.count > 0 && s.size >= max(least, 2*s.triedBytes)
}

var errNotWorthCompressing = errors.New("the segment is gone, or does not shrink")

func savesEnough(compressed, plain int64) bool { return compressed <= plain-plain/5 }

func (l *Log) compress(seg *segment) error {
	zstdWriter, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true),
		zstd.WithWindowSize(maxPartBytes), zstd.WithEncoderCRC(false), zstd.WithSingleSegment(true))
	if err != nil {
		return err
	}
	p := &compressor{log: l, segment: seg, zstd: zstdWriter, plain: buffers.Get(maxCompressedPartBytes), compressed: buffers.Get(maxCompressedPartBytes)}
	defer p.plain.Release()
	defer p.compressed.Release()
	if err := p.sample(); err != nil {
		return err
	}
	temporary := filepath.Join(l.dir, compressingName)
	if p.target, err = l.beginCompressing(seg, temporary); err != nil {
		return err
	}
	err = errors.Join(p.write(), p.target.Close())
	if err == nil {
		err = l.swapInCompressed(seg, temporary, p.at)
	}
	if err != nil {
		_ = l.remove(temporary) // the next start tries again
	}
	return err
}

// beginCompressing seals the segment for good and makes the file to compress it into.
func (l *Log) beginCompressing(seg *segment, temporary string) (vfs.File, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if !l.holds(seg) {
		return nil, errNotWorthCompressing
	}
	if seg == l.active {
		l.flushAndSeal()
	}
	if len(l.unsaved) > 0 {
		if err := l.saveManifest(); err != nil {
			return nil, err
		}
	}
	return l.store.fs.Open(temporary, vfs.Create)
}

// swapInCompressed puts a synced compressed file in the place of the plain one.
func (l *Log) swapInCompressed(seg *segment, temporary string, compressedBytes int64) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if !l.holds(seg) || !savesEnough(compressedBytes, seg.size) {
		return errNotWorthCompressing
	}
	plain, compressed := seg.path(), segmentPath(l.dir, seg.base, compressedSuffix)
	err := l.store.fs.Rename(temporary, compressed)
	if err == nil {
		err = l.store.fs.SyncDir(l.dir)
	}
	if err == nil {
		err = l.remove(plain)
	}
	if err != nil {
		return err // the plain file counts while it is there
	}
	l.mu.Lock()
	l.noteCompressed(seg, compressedBytes)
	l.mu.Unlock()
	l.store.files.evict(seg, false)
	l.noteChange(0)
	return nil
}

// noteCompressed sets the size of a segment's compressed file, or 0 to count it as plain
// again. The caller holds both locks.
func (l *Log) noteCompressed(seg *segment, compressedBytes int64) {
	l.noteReshaped()
	before := seg.diskBytes()
	seg.compressedBytes.Store(compressedBytes)
	l.saved += before - seg.diskBytes()
	l.store.bytes.Add(seg.diskBytes() - before)
}

// compressor compresses one segment.
type compressor struct {
	log               *Log
	segment           *segment
	zstd              *zstd.Encoder
	plain, compressed *buffers.Buffer
	target            vfs.File
	at                int64 // the end of the target
}

// blocks returns the segment's blocks as they are now.
func (p *compressor) blocks() ([]block, error) {
	x, err := p.log.indexOf(p.segment)
	if x == nil {
		return nil, errors.Join(err, errNotWorthCompressing)
	}
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	return slices.Clone(x.blocks), nil
}

func (p *compressor) sample() error {
	blocks, err := p.blocks()
	if err != nil {
		return err
	}
	var plain, compressed int64
	for i := 0; i < len(blocks); i += (len(blocks) + sampledBlocks - 1) / sampledBlocks {
		err := p.compressBlock(&blocks[i], func(compressedPart *part) error {
			plain, compressed = plain+int64(compressedPart.length), compressed+int64(len(p.compressed.B))
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !savesEnough(compressed, plain) {
		return errNotWorthCompressing
	}
	return nil
}

func (p *compressor) write() error {
	blocks, err := p.blocks()
	if err != nil {
		return err
	}
	if _, err := p.target.WriteAt(p.segment.header(), 0); err != nil {
		return err
	}
	p.at = segmentHeaderBytes
	for i := range blocks {
		err := p.compressBlock(&blocks[i], func(compressedPart *part) error {
			compressedPart.at = p.at + partHeaderBytes
			p.segment.putPartHeader(p.compressed.B, compressedPart)
			_, err := p.target.WriteAt(p.compressed.B, p.at)
			p.at += int64(len(p.compressed.B))
			return err
		})
		if err != nil {
			return err
		}
	}
	return p.target.Sync()
}

// compressBlock verifies a block, and calls use with each of its parts in p.compressed.
func (p *compressor) compressBlock(b *block, use func(*part) error) error {
	l, seg := p.log, p.segment
	verified, err := l.load(seg, b, b.position, b.end)
	if err != nil {
		return err
	}
	defer l.store.chunks.release(verified, true)
	if b.end-b.position <= maxPartBytes {
		return p.compressPart(verified.from(b.position)[:b.end-b.position], b.position, partBlanked, use)
	}
	file, err := l.store.files.acquire(seg, vfs.Read)
	if err != nil {
		return err
	}
	defer l.store.files.release(file)
	return readPieces(file, b.position, b.end, maxPartBytes, func(piece []byte, position int64) error {
		return p.compressPart(piece, position, 0, use)
	})
}

func (p *compressor) compressPart(data []byte, position int64, flags uint32, use func(*part) error) error {
	p.plain.B = append(p.plain.B[:0], data...)
	if flags&partBlanked != 0 {
		eachFrame(p.plain.B, func(batch []byte, _ int) { clear(batch[4:frameBytes]) })
	}
	p.compressed.B = p.zstd.EncodeAll(p.plain.B, p.compressed.B[:partHeaderBytes])
	frame := p.compressed.B[partHeaderBytes:]
	compressedPart := part{
		position: position, length: len(data), compressedLength: len(frame), flags: flags, dataCRC: crc32.Checksum(frame, castagnoli),
	}
	// The original is about to be deleted, and blanked CRCs would hide a fault of ours.
	if len(frame) > maxCompressedPartBytes || !p.segment.decompress(p.log.store.files.decompressors, p.plain, &compressedPart, frame) || !bytes.Equal(p.plain.B, data) {
		return fmt.Errorf("byte %d does not unpack to what was packed", position)
	}
	return use(&compressedPart)
}
