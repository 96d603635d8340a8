package seglog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"sort"
	"sync"

	"github.com/klauspost/compress/zstd"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

// A compressed segment is the header of the plain one, and then parts:
//
//	part  position u32 | length u32 | compressed length u32 | flags u32 | data CRC u32 | CRC u32 | zstd frame
//
// Each part holds a range of the plain file and can be found and read without
// the others, so that damage costs only the parts that it hits.
const (
	compressedSuffix = ".segz"

	partHeaderBytes = 24
	maxPartBytes    = batchTargetBytes
	// maxCompressedPartBytes covers zstd's framing of bytes that do not shrink.
	maxCompressedPartBytes = maxPartBytes + 1<<10

	// partBlanked says that the part is whole batches with their guards and CRCs
	// zeroed. Those are random, and would be a large share of a compressed small batch.
	partBlanked = 1
)

// part is a range of a plain segment, and where its zstd frame lies.
type part struct {
	position, at             int64
	length, compressedLength int
	flags, dataCRC           uint32
}

func (p *part) end() int64 { return p.position + int64(p.length) }

func (id *identity) partCRC(fields []byte, at int64) uint32 {
	_, seed := id.seeds(at, partHeaderBytes)
	return crc32.Update(seed, castagnoli, fields)
}

// putPartHeader fills in the header that lies before p.at.
func (id *identity) putPartHeader(header []byte, p *part) {
	for i, field := range [...]uint32{uint32(p.position), uint32(p.length), uint32(p.compressedLength), p.flags, p.dataCRC} {
		binary.LittleEndian.PutUint32(header[4*i:], field)
	}
	binary.LittleEndian.PutUint32(header[20:], id.partCRC(header[:20], p.at))
}

// parsePartHeader reads the header that data starts with, which lies at position at.
func (id *identity) parsePartHeader(data []byte, at int64) (part, bool) {
	if len(data) < partHeaderBytes {
		return part{}, false
	}
	field := func(i int) uint32 { return binary.LittleEndian.Uint32(data[4*i:]) }
	if field(1) == 0 || field(1) > maxPartBytes || field(2) > maxCompressedPartBytes ||
		field(5) != id.partCRC(data[:20], at+partHeaderBytes) {
		return part{}, false
	}
	return part{
		position: int64(field(0)), at: at + partHeaderBytes, length: int(field(1)), compressedLength: int(field(2)),
		flags: field(3), dataCRC: field(4),
	}, true
}

// eachFrame calls visit with each batch of plain, and reports whether they fill it.
func eachFrame(plain []byte, visit func(batch []byte, at int)) bool {
	for at := 0; at < len(plain); {
		if len(plain)-at < frameBytes {
			return false
		}
		payloadBytes := binary.LittleEndian.Uint32(plain[at:])
		if int64(payloadBytes) > int64(len(plain)-at-frameBytes) {
			return false
		}
		visit(plain[at:][:frameBytes+int(payloadBytes)], at)
		at += frameBytes + int(payloadBytes)
	}
	return true
}

func newDecompressor() any {
	decompressor, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
		zstd.WithDecoderMaxMemory(maxCompressedPartBytes))
	if err != nil {
		panic(err) // the options are constant
	}
	return decompressor
}

// decompress sets plain to the bytes that a part's zstd frame stands for.
func (id *identity) decompress(decompressors *sync.Pool, plain *buffers.Buffer, p *part, data []byte) bool {
	if crc32.Checksum(data, castagnoli) != p.dataCRC {
		return false
	}
	decompressor := decompressors.Get().(*zstd.Decoder)
	defer decompressors.Put(decompressor)
	decompressed, err := decompressor.DecodeAll(data, plain.B[:0])
	if err != nil || len(decompressed) != p.length {
		return false
	}
	plain.B = decompressed
	return p.flags&partBlanked == 0 || eachFrame(decompressed, func(batch []byte, at int) {
		id.putFrame(batch, nil, p.position+int64(at))
	})
}

// compressedFile reads a compressed segment as if it were the plain one. Bytes that are
// in no sound part read as zeros, which is damage like any other.
type compressedFile struct {
	vfs.File
	id            identity
	parts         []part
	decompressors *sync.Pool
}

// openCompressed finds the parts of an open file, which it takes over.
func openCompressed(file vfs.File, id identity, decompressors *sync.Pool) (*compressedFile, error) {
	size, err := file.Size()
	if err != nil {
		file.Close()
		return nil, err
	}
	f := &compressedFile{File: file, id: id, decompressors: decompressors}
	w := window{file: file, size: size, buffer: buffers.Get(partHeaderBytes)}
	defer w.buffer.Release()
	end := int64(segmentHeaderBytes)
	for at := int64(segmentHeaderBytes); at+partHeaderBytes <= size && w.shortage == nil; {
		p, ok := id.parsePartHeader(w.read(at, partHeaderBytes), at)
		if !ok || p.position < end {
			at++
			continue
		}
		f.parts, end, at = append(f.parts, p), p.end(), p.at+int64(p.compressedLength)
	}
	if w.shortage != nil {
		file.Close()
		return nil, w.shortage
	}
	return f, nil
}

// Size returns the size of the plain segment, as far as parts are left.
func (f *compressedFile) Size() (int64, error) {
	if n := len(f.parts); n > 0 {
		return f.parts[n-1].end(), nil
	}
	size, err := f.File.Size()
	return min(size, segmentHeaderBytes), err
}

func (f *compressedFile) ReadAt(dst []byte, position int64) (int, error) {
	n, _, err := f.read(dst, position)
	return n, err
}

// compressedBodies reads a compressed file for those who check no CRC, and would take zeros for data.
type compressedBodies struct{ file *compressedFile }

var errUnsoundPart = errors.New("segstore: part of a compressed segment cannot be read")

func (b compressedBodies) ReadAt(dst []byte, position int64) (int, error) {
	n, decompressed, err := b.file.read(dst, position)
	if decompressed < n {
		return 0, errUnsoundPart
	}
	return n, err
}

// read is ReadAt, and also returns how many of the bytes came from sound parts.
func (f *compressedFile) read(dst []byte, position int64) (n, decompressed int, err error) {
	size, err := f.Size()
	if err != nil {
		return 0, 0, err
	}
	wanted := len(dst)
	dst = dst[:max(min(int64(wanted), size-position), 0)]
	clear(dst)
	if position < segmentHeaderBytes {
		if _, err := f.File.ReadAt(dst[:min(int64(len(dst)), segmentHeaderBytes-position)], position); isShortage(err) {
			return 0, 0, err
		}
	}
	first := sort.Search(len(f.parts), func(i int) bool { return f.parts[i].end() > position })
	for i := first; i < len(f.parts) && f.parts[i].position < position+int64(len(dst)); i++ {
		copied, err := f.copyPart(&f.parts[i], dst, position)
		if err != nil {
			return 0, 0, err
		}
		decompressed += copied
	}
	if len(dst) < wanted {
		return len(dst), decompressed, io.EOF
	}
	return wanted, decompressed, nil
}

// copyPart fills the share of dst, which lies at position, that is in the part.
func (f *compressedFile) copyPart(p *part, dst []byte, position int64) (copied int, err error) {
	compressed, plain := buffers.Get(p.compressedLength), buffers.Get(maxCompressedPartBytes)
	defer compressed.Release()
	defer plain.Release()
	data := compressed.B[:p.compressedLength]
	err = readFull(f.File, data, p.at)
	if isShortage(err) {
		return 0, err
	}
	if err == nil && f.id.decompress(f.decompressors, plain, p, data) {
		copied = copy(dst[max(p.position-position, 0):], plain.B[max(position-p.position, 0):])
	}
	return copied, nil
}

var errCompressed = errors.New("a compressed segment cannot be changed")

func (f *compressedFile) WriteAt([]byte, int64) (int, error) { return 0, errCompressed }
func (f *compressedFile) Truncate(int64) error               { return errCompressed }

// openSegment opens a segment's file, plain or compressed. The plain one counts for
// as long as it is there: it is removed once the compressed one is durable.
func openSegment(fsys vfs.FS, decompressors *sync.Pool, dir string, id identity, mode vfs.Mode) (vfs.File, error) {
	file, err := fsys.Open(segmentPath(dir, id.base, segmentSuffix), mode)
	if !errors.Is(err, fs.ErrNotExist) || mode != vfs.Read {
		return file, err
	}
	file, compressedErr := fsys.Open(segmentPath(dir, id.base, compressedSuffix), vfs.Read)
	if errors.Is(compressedErr, fs.ErrNotExist) {
		return nil, err
	}
	if compressedErr != nil {
		return nil, compressedErr
	}
	compressed, err := openCompressed(file, id, decompressors)
	if err != nil {
		return nil, err
	}
	return compressed, nil
}
