package memfs

import (
	"bytes"
	"slices"
	"syscall"

	"runnel/internal/storage/vfs"
)

// content is the bytes of a file.
type content struct {
	visible    image
	disk       image
	unsynced   []change
	unreadable []span // never changed in place, since copies of the FS share it
}

type span struct{ from, to int64 }

// change is a write or a truncation.
type change struct {
	// sectors holds the sectors that a write touched, whole, as it left them. It
	// is nil for a truncation, and never modified.
	sectors   []byte
	position  int64
	sizeAfter int64
}

func (c *content) read(buffer []byte, position int64) (int, error) {
	var err error
	end := min(position+int64(len(buffer)), int64(len(c.visible.bytes)))
	for _, bad := range c.unreadable {
		if first := max(bad.from, position); first < min(bad.to, end) {
			end, err = first, syscall.EIO
		}
	}
	if position >= end {
		return 0, err
	}
	return copy(buffer, c.visible.bytes[position:end]), err
}

func (c *content) write(data []byte, position int64) {
	c.visible.write(data, position)
	size := int64(len(c.visible.bytes))
	from := position / vfs.SectorBytes * vfs.SectorBytes
	to := min(size, (position+int64(len(data))+vfs.SectorBytes-1)/vfs.SectorBytes*vfs.SectorBytes)
	c.unsynced = append(c.unsynced, change{sectors: bytes.Clone(c.visible.bytes[from:to]), position: from, sizeAfter: size})
}

func (c *content) truncate(size int64) {
	c.visible.resize(size)
	c.unsynced = append(c.unsynced, change{sizeAfter: size})
	c.unreadable = slices.DeleteFunc(slices.Clone(c.unreadable), func(bad span) bool { return bad.from >= size })
}

func (c *content) sync() {
	for _, change := range c.unsynced {
		if change.sectors == nil {
			c.disk.resize(change.sizeAfter)
		} else {
			c.disk.write(change.sectors, change.position)
		}
	}
	c.disk.resize(int64(len(c.visible.bytes)))
	c.unsynced = nil
}

// image is bytes that are copied only when one of their holders changes them,
// which makes a power cut cheap for files at rest.
type image struct {
	bytes  []byte
	shared bool
}

func (i *image) share() image {
	i.shared = true
	return *i
}

func (i *image) own() {
	if i.shared {
		i.bytes, i.shared = bytes.Clone(i.bytes), false
	}
}

func (i *image) resize(size int64) {
	if missing := size - int64(len(i.bytes)); missing > 0 {
		i.own()
		i.bytes = append(i.bytes, make([]byte, missing)...)
	}
	i.bytes = i.bytes[:size]
}

func (i *image) write(data []byte, position int64) {
	i.own()
	i.resize(max(int64(len(i.bytes)), position+int64(len(data))))
	copy(i.bytes[position:], data)
}
