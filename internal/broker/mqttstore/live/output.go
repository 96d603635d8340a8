package live

import (
	"runnel/internal/buffers"
	"runnel/internal/storage/seglog"
)

// Output is one write to a client: Packets, and then Tail or File, which end the last of them.
type Output struct {
	// Packets may be nil while there are none.
	Packets *buffers.Buffer
	Tail    []byte
	File    seglog.Body
	// Commit, if not nil, must have succeeded before anything is written.
	Commit *seglog.Commit
	// Delivered counts the messages, and More says that Pull has more at once.
	Delivered int64
	More      bool

	body *sharedBody
	// hint is the size of the last write, and so a guess at the next.
	hint int
}

// EndWith makes an item's shared body the Tail, and reports whether it has one.
func (o *Output) EndWith(item *Item) bool {
	if item.body != nil {
		o.Tail, o.body = item.body.data, item.body
	}
	return item.body != nil
}

// Room returns the buffer to append to, with room for that many more bytes.
func (o *Output) Room(bytes int) *buffers.Buffer {
	if o.Packets == nil {
		o.Packets = buffers.Get(max(bytes, o.hint))
	} else if len(o.Packets.B)+bytes > cap(o.Packets.B) {
		o.Packets.Grow(bytes)
	}
	return o.Packets
}

// Len is the size of Packets.
func (o *Output) Len() int {
	if o.Packets == nil {
		return 0
	}
	return len(o.Packets.B)
}

// Release gives back all that it holds, and leaves it ready for use.
func (o *Output) Release() {
	hint := o.hint
	if o.Packets != nil {
		hint = min(len(o.Packets.B), maxItemBytes/2)
		o.Packets.Release()
	}
	if o.body != nil {
		o.body.release()
	}
	o.File.Close()
	*o = Output{hint: hint}
}
