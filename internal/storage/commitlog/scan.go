package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"runnel/internal/storage/vfs"
)

// replayBatchBytes of entries are gathered by path, so that a file is opened once for many.
const replayBatchBytes = 1 << 20

// contents is where a pass over the log's files found their records.
type contents struct {
	prefix string
	// files are those that exist, oldest first.
	files []*scannedFile
	// forgottenAt has, for a path, the number of the last record that forgets it.
	forgottenAt map[string]uint64
	// bytes has the size of each path's entries.
	bytes map[string]int64
	// holders has those of the paths that a replay finds in use.
	holders map[string]Holder
}

type scannedFile struct {
	source  *file
	handle  vfs.File
	salt    uint64
	records []recordPlace
	// damage says what is wrong with the file, if anything.
	damage string
}

type recordPlace struct {
	number   uint64
	position int64
	length   int
}

// end is the position after the last good record.
func (f *scannedFile) end() int64 {
	if len(f.records) == 0 {
		return pageBytes
	}
	last := f.records[len(f.records)-1]
	return last.position + wholePages(last.length)
}

// scan finds every good record. Damage is no error. The caller closes the result.
func (l *Log) scan() (*contents, error) {
	c := &contents{prefix: l.prefix, forgottenAt: make(map[string]uint64), bytes: make(map[string]int64)}
	for i := range l.files {
		f := &scannedFile{source: &l.files[i]}
		err := twice(func() (err error) {
			f.handle, err = l.options.FS.Open(f.source.path, vfs.Read)
			return err
		})
		if errors.Is(err, fs.ErrNotExist) {
			if _, err := vfs.FileSize(l.options.FS, f.source.markerPath()); err == nil {
				f.damage, c.files = "the file is missing", append(c.files, f)
			}
			continue
		}
		c.files = append(c.files, f)
		if err == nil {
			err = c.scanFile(f)
		}
		if vfs.IsDamage(err) {
			f.damage = "the file is unreadable"
		} else if err != nil {
			c.close()
			return nil, err
		}
	}
	firstNumber := func(f *scannedFile) uint64 {
		if len(f.records) == 0 {
			return 0
		}
		return f.records[0].number
	}
	slices.SortFunc(c.files, func(a, b *scannedFile) int { return cmp.Compare(firstNumber(a), firstNumber(b)) })
	if len(c.files) == 2 && len(c.files[0].records) > 0 && c.files[1].damage == "" {
		older := c.files[0]
		if older.records[len(older.records)-1].number+1 != firstNumber(c.files[1]) {
			older.noteLoss(older.end())
		}
	}
	return c, nil
}

func (c *contents) close() {
	for _, f := range c.files {
		if f.handle != nil {
			f.handle.Close()
		}
	}
}

// twice tries once more after an error, since a passing fault would cost confirmed messages.
func twice(try func() error) error {
	if try() == nil {
		return nil
	}
	return try()
}

// read reports false if the bytes are past the end. A bad medium is an error.
func (f *scannedFile) read(buffer []byte, position int64) (ok bool, err error) {
	err = twice(func() error {
		n, err := f.handle.ReadAt(buffer, position)
		ok = n == len(buffer)
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return ok, err
}

func (f *scannedFile) noteLoss(position int64) {
	if f.damage == "" {
		f.damage = fmt.Sprintf("byte %d: a record is damaged", position)
	}
}

func (f *scannedFile) readSalt() (found bool, err error) {
	header := make([]byte, headerBytes)
	for _, position := range [...]int64{0, headerCopyAt} {
		whole, err := f.read(header, position)
		if err != nil && !vfs.IsDamage(err) {
			return false, err
		}
		if salt, ok := parseHeader(header); whole && ok {
			f.salt = salt
			return true, nil
		}
	}
	return false, nil
}

func (c *contents) scanFile(f *scannedFile) error {
	found, err := f.readSalt()
	if !found {
		f.damage = "the header is damaged"
		return err
	}
	var record []byte
	for position := int64(pageBytes); position < maxFileBytes; {
		var more bool
		record, more, err = f.recordAt(position, record)
		if !more && err == nil {
			f.checkLength()
			return nil
		}
		if err != nil && !vfs.IsDamage(err) {
			return err
		}
		var entries []Entry
		if len(record) > 0 {
			entries, err = decodeRecord(record, c.prefix)
		}
		if err != nil && position == f.end() || len(record) > 0 && position != f.end() {
			f.noteLoss(f.end())
		}
		if len(entries) == 0 {
			position += pageBytes
			continue
		}
		number := recordNumber(record)
		for i := range entries {
			c.bytes[entries[i].Path] += int64(len(entries[i].Data))
			if entries[i].Kind == forgotten {
				c.forgottenAt[entries[i].Path] = max(c.forgottenAt[entries[i].Path], number)
			}
		}
		f.records = append(f.records, recordPlace{number, position, len(record)})
		position = f.end()
	}
	return nil
}

// checkLength notes a file that ends at its last good record, or within the next.
func (f *scannedFile) checkLength() {
	size, err := f.handle.Size()
	if err != nil || f.damage != "" {
		return
	}
	needed, number := f.end()+tailBytes, uint64(1)
	if n := len(f.records); n > 0 {
		number = f.records[n-1].number + 1
	}
	// An emptied file begins with a stale record of that number too, but has a size that we gave it.
	mayBeStale := len(f.records) == 0 && (size%vfs.SectorBytes == 0 || size%pageBytes == tailBytes)
	header := make([]byte, recordHeaderBytes)
	if whole, _ := f.read(header, f.end()); whole && !mayBeStale && recordNumber(header) == number {
		if length, plausible := recordLength(header, f.salt); plausible {
			needed = f.end() + int64(length)
		}
	}
	if size < needed {
		f.damage = fmt.Sprintf("byte %d: the file is cut short", size)
	}
}

// recordAt returns, in the buffer's memory, the record at a position or else no
// bytes. It also reports whether the position is within the file.
func (f *scannedFile) recordAt(position int64, buffer []byte) (record []byte, within bool, err error) {
	record = slices.Grow(buffer[:0], recordHeaderBytes)[:recordHeaderBytes]
	within, err = f.read(record, position)
	length, plausible := recordLength(record, f.salt)
	if !within || !plausible {
		return record[:0], within, err
	}
	record = slices.Grow(record[:0], length)[:length]
	whole, err := f.read(record, position)
	if !whole || !recordIntact(record, f.salt, position) {
		return record[:0], true, err
	}
	return record, true, nil
}

// each gives visit the entries of the wanted paths that are not forgotten: some of
// one path at a time, in their order.
func (c *contents) each(wanted func(path string) bool, visit func(path string, entries []Entry)) error {
	byPath, gathered := make(map[string][]Entry), 0
	flush := func() {
		for path, entries := range byPath {
			visit(path, entries)
		}
		clear(byPath)
		gathered = 0
	}
	var record []byte
	for _, f := range c.files {
		for _, place := range f.records {
			var err error
			record, _, err = f.recordAt(place.position, record)
			if len(record) == 0 {
				return errors.Join(fmt.Errorf("%s: byte %d has changed since it was read", f.source.path, place.position), err)
			}
			entries, _ := decodeRecord(record, c.prefix) // it did before
			for _, e := range entries {
				gathered += e.maxBytes()
				if place.number > c.forgottenAt[e.Path] && wanted(e.Path) {
					byPath[e.Path] = append(byPath[e.Path], e)
				}
			}
			if gathered >= replayBatchBytes {
				flush()
			}
		}
	}
	flush()
	return nil
}

// Entries gives visit what the log holds about one path, for an owner whose own
// sync has failed. It reads the whole log.
func (l *Log) Entries(path string, visit func([]Entry) error) error {
	c, err := l.scan()
	if err != nil {
		return err
	}
	defer c.close()
	var visitErr error
	err = c.each(func(other string) bool { return other == path }, func(_ string, entries []Entry) {
		visitErr = errors.Join(visitErr, visit(entries))
	})
	return errors.Join(err, visitErr)
}
