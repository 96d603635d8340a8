package amqp091

import (
	"encoding/binary"
	"math"

	"runnel/amqp"
	"runnel/internal/broker/queue"
)

// offsetEntry is a stream delivery's last header, up to its value.
const offsetEntry = string(rune(len(queue.OffsetHeader))) + queue.OffsetHeader + "l"

// deliveryTemplate locates, in the output, the method and header frames of a delivery.
// The next delivery, if it is alike, copies them and changes a few numbers.
type deliveryTemplate struct {
	start, end int
	// These count from start. offsetAt is zero if the offset is not shown.
	tagAt, bodySizeAt, offsetAt int
}

func (p *deliveryTemplate) repeat(out []byte, tag int64, d *queue.Delivery) []byte {
	start := len(out)
	out = append(out, out[p.start:p.end]...)
	copied := out[start:]
	binary.BigEndian.PutUint64(copied[p.tagAt:], uint64(tag))
	binary.BigEndian.PutUint64(copied[p.bodySizeAt:], uint64(d.BodyBytes))
	if p.offsetAt > 0 {
		binary.BigEndian.PutUint64(copied[p.offsetAt:], uint64(d.Offset))
	}
	if d.ShowLag {
		binary.BigEndian.PutUint64(copied[p.offsetAt-lagToOffsetBytes:], uint64(d.Lag))
	}
	return out
}

// build appends the method and header of the usual delivery in one pass, and makes them
// the template. It returns nil for any other, which takes the codec's several steps.
// out has room for them.
func (p *deliveryTemplate) build(out []byte, c *consumer, tag int64, d *queue.Delivery, to *client) []byte {
	e := d.Entry
	tableFrom, tableTo, unchanged := amqp.Properties(e.Header).FindHeaders(to.library.dialect, queue.OffsetHeader)
	if !unchanged || d.ShowLag || d.ShowTime || c.getting || len(e.Exchange)|len(e.Key) > math.MaxUint8 ||
		propertiesAt+len(e.Header)+streamHeadersBytes > to.frameMax {
		return nil
	}
	frames := out[len(out):cap(out)]
	binary.BigEndian.PutUint32(frames[frameStartBytes:], uint32(amqp.IDBasicDeliver))
	tagAt := putShort(frames, deliveryTagAt-1, c.tag)
	binary.BigEndian.PutUint64(frames[tagAt:tagAt+8], uint64(tag))
	frames[tagAt+8] = 0
	if d.Redelivered {
		frames[tagAt+8] = 1
	}
	headerAt := putShort(frames, putShort(frames, tagAt+8+1, e.Exchange), e.Key) + 1
	closeFrame(frames[:headerAt], amqp.FrameMethod, c.channel.id)
	*p = deliveryTemplate{start: len(out), tagAt: tagAt, bodySizeAt: headerAt + bodySizeAt}

	header := frames[headerAt:]
	binary.BigEndian.PutUint64(header[bodySizeAt:propertiesAt], uint64(e.BodyBytes))
	binary.BigEndian.PutUint32(header[frameStartBytes:bodySizeAt], classBasic<<16)
	properties := header[propertiesAt:]
	size := 0
	if d.ShowOffset {
		copy(properties, e.Header[:tableTo])
		properties[0] |= headersFlag
		entryAt := max(tableTo, tableFrom+4)
		entry := (*[len(offsetEntry) + 8]byte)(properties[entryAt:])
		copy(entry[:], offsetEntry)
		binary.BigEndian.PutUint64(entry[len(offsetEntry):], uint64(e.Offset))
		size = entryAt + len(entry)
		binary.BigEndian.PutUint32(properties[tableFrom:tableFrom+4], uint32(size-tableFrom-4))
		p.offsetAt = headerAt + propertiesAt + size - 8
		size += copy(properties[size:], e.Header[tableTo:])
	} else {
		size = copy(properties, e.Header)
	}
	header = header[:propertiesAt+size+1]
	closeFrame(header, amqp.FrameHeader, c.channel.id)
	p.end = len(out) + headerAt + len(header)
	return out[:p.end]
}

// putShort writes a short string, and returns where it ends.
func putShort(frames []byte, at int, text []byte) int {
	frames[at] = byte(len(text))
	return at + 1 + copy(frames[at+1:], text)
}

// closeFrame fills in all but the payload of a frame.
func closeFrame(frame []byte, frameType amqp.FrameType, channel uint16) {
	binary.BigEndian.PutUint32(frame[3:frameStartBytes], uint32(len(frame)-amqp.FrameOverhead))
	binary.BigEndian.PutUint16(frame[1:3], channel)
	frame[0], frame[len(frame)-1] = byte(frameType), amqp.FrameEnd
}
