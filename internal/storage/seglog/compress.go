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
	packingName = "packing.tmp"
	// minPackedBytes is the size below which a segment saves too few disk blocks.
	minPackedBytes = 16 << 10
	// minSealedForPacking keeps a log that is rarely written from making many tiny segments.
	minSealedForPacking = 64 << 10
	// sampledBlocks are tried in memory first, so that data that does not shrink wears no flash.
	sampledBlocks = 8
)

// Compress packs the oldest plain segment whose records all have a stamp at or
// below the given one, if that saves a fifth of it; see [Options].Now. It
// reports whether it found a segment to try. Appends and readers go on
// meanwhile. Size limits still count the plain bytes.
func (l *Log) Compress(stamp int64) (tried bool, err error) {
	if !l.packMu.TryLock() {
		return false, nil
	}
	defer l.packMu.Unlock()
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

	err = l.pack(seg)
	// A lack of room or descriptors may pass. Other faults would come again at each call.
	if !isShortage(err) && !vfs.IsFull(err) {
		seg.triedBytes = size
	}
	l.mu.Lock()
	held := l.holds(seg)
	l.mu.Unlock()
	if err != nil && held && !errors.Is(err, errNotWorthPacking) {
		return true, fmt.Errorf("segstore: compressing %s: %w", seg.path(), err)
	}
	return true, nil
}

// mayShrink reports whether packing is worth a try. The caller holds packMu and mu.
func (s *segment) mayShrink() bool {
	least := int64(minPackedBytes)
	if !s.sealed {
		least = minSealedForPacking
	}
	return s.packedBytes.Load() == 0 && s.count > 0 && s.size >= max(least, 2*s.triedBytes)
}

var errNotWorthPacking = errors.New("the segment is gone, or does not shrink")

func savesEnough(packed, plain int64) bool { return packed <= plain-plain/5 }

func (l *Log) pack(seg *segment) error {
	zstdWriter, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true),
		zstd.WithWindowSize(maxPartBytes), zstd.WithEncoderCRC(false), zstd.WithSingleSegment(true))
	if err != nil {
		return err
	}
	p := &packer{log: l, segment: seg, zstd: zstdWriter, plain: buffers.Get(maxPackedPartBytes), packed: buffers.Get(maxPackedPartBytes)}
	defer p.plain.Release()
	defer p.packed.Release()
	if err := p.sample(); err != nil {
		return err
	}
	temporary := filepath.Join(l.dir, packingName)
	if p.target, err = l.beginPacking(seg, temporary); err != nil {
		return err
	}
	err = errors.Join(p.write(), p.target.Close())
	if err == nil {
		err = l.swapInPacked(seg, temporary, p.at)
	}
	if err != nil {
		_ = l.remove(temporary) // the next start tries again
	}
	return err
}

// beginPacking seals the segment for good and makes the file to pack it into.
func (l *Log) beginPacking(seg *segment, temporary string) (vfs.File, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if !l.holds(seg) {
		return nil, errNotWorthPacking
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

// swapInPacked puts a synced packed file in the place of the plain one.
func (l *Log) swapInPacked(seg *segment, temporary string, packedBytes int64) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if !l.holds(seg) || !savesEnough(packedBytes, seg.size) {
		return errNotWorthPacking
	}
	plain, packed := seg.path(), segmentPath(l.dir, seg.base, packedSuffix)
	err := l.store.fs.Rename(temporary, packed)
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
	l.notePacked(seg, packedBytes)
	l.mu.Unlock()
	l.store.files.evict(seg, false)
	l.noteChange(0)
	return nil
}

// notePacked sets the size of a segment's packed file, or 0 to count it as plain
// again. The caller holds both locks.
func (l *Log) notePacked(seg *segment, packedBytes int64) {
	before := seg.diskBytes()
	seg.packedBytes.Store(packedBytes)
	l.saved += before - seg.diskBytes()
	l.store.bytes.Add(seg.diskBytes() - before)
}

// packer packs one segment.
type packer struct {
	log           *Log
	segment       *segment
	zstd          *zstd.Encoder
	plain, packed *buffers.Buffer
	target        vfs.File
	at            int64 // the end of the target
}

// blocks returns the segment's blocks as they are now.
func (p *packer) blocks() ([]block, error) {
	x, err := p.log.indexOf(p.segment)
	if x == nil {
		return nil, errors.Join(err, errNotWorthPacking)
	}
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	return slices.Clone(x.blocks), nil
}

func (p *packer) sample() error {
	blocks, err := p.blocks()
	if err != nil {
		return err
	}
	var plain, packed int64
	for i := 0; i < len(blocks); i += (len(blocks) + sampledBlocks - 1) / sampledBlocks {
		err := p.packBlock(&blocks[i], func(packedPart *part) error {
			plain, packed = plain+int64(packedPart.length), packed+int64(len(p.packed.B))
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !savesEnough(packed, plain) {
		return errNotWorthPacking
	}
	return nil
}

func (p *packer) write() error {
	blocks, err := p.blocks()
	if err != nil {
		return err
	}
	if _, err := p.target.WriteAt(p.segment.header(), 0); err != nil {
		return err
	}
	p.at = segmentHeaderBytes
	for i := range blocks {
		err := p.packBlock(&blocks[i], func(packedPart *part) error {
			packedPart.at = p.at + partHeaderBytes
			p.segment.putPartHeader(p.packed.B, packedPart)
			_, err := p.target.WriteAt(p.packed.B, p.at)
			p.at += int64(len(p.packed.B))
			return err
		})
		if err != nil {
			return err
		}
	}
	return p.target.Sync()
}

// packBlock verifies a block, and calls use with each of its parts in p.packed.
func (p *packer) packBlock(b *block, use func(*part) error) error {
	l, seg := p.log, p.segment
	verified, err := l.load(seg, b, b.position, b.end)
	if err != nil {
		return err
	}
	defer l.store.chunks.release(verified, true)
	if b.end-b.position <= maxPartBytes {
		return p.packPart(verified.from(b.position)[:b.end-b.position], b.position, partBlanked, use)
	}
	file, err := l.store.files.acquire(seg, vfs.Read)
	if err != nil {
		return err
	}
	defer l.store.files.release(file)
	piece := buffers.Get(maxPartBytes)
	defer piece.Release()
	for position := b.position; position < b.end; position += maxPartBytes {
		data := piece.B[:min(b.end-position, maxPartBytes)]
		if err := readFull(file, data, position); err != nil {
			return err
		}
		if err := p.packPart(data, position, 0, use); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) packPart(data []byte, position int64, flags uint32, use func(*part) error) error {
	p.plain.B = append(p.plain.B[:0], data...)
	if flags&partBlanked != 0 {
		eachFrame(p.plain.B, func(batch []byte, _ int) { clear(batch[4:frameBytes]) })
	}
	p.packed.B = p.zstd.EncodeAll(p.plain.B, p.packed.B[:partHeaderBytes])
	frame := p.packed.B[partHeaderBytes:]
	packedPart := part{
		position: position, length: len(data), packedLength: len(frame), flags: flags, dataCRC: crc32.Checksum(frame, castagnoli),
	}
	// The original is about to be deleted, and blanked CRCs would hide a fault of ours.
	if len(frame) > maxPackedPartBytes || !p.segment.unpack(p.log.store.files.unpackers, p.plain, &packedPart, frame) || !bytes.Equal(p.plain.B, data) {
		return fmt.Errorf("byte %d does not unpack to what was packed", position)
	}
	return use(&packedPart)
}
