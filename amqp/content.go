package amqp

import (
	"encoding/binary"
	"math"
)

const (
	// basicClass is the only class whose methods carry content.
	basicClass = 60

	// propertiesAt is where the properties start in a content header, after
	// the class, an unused weight and the body size.
	propertiesAt = 2 + 2 + 8
)

// ContentHeader is the frame between a message's method and its body.
type ContentHeader struct {
	BodySize   uint64
	Properties Properties
}

// Append appends the whole frame. A header cannot be split, so the caller sees
// to it that the properties fit the peer's frame_max.
func (h *ContentHeader) Append(dst []byte, channel uint16) []byte {
	properties := h.Properties
	if len(properties) == 0 {
		properties = noProperties
	}
	dst = AppendFrameStart(dst, FrameHeader, channel, propertiesAt+len(properties))
	dst = append(dst, 0, basicClass, 0, 0)
	dst = binary.BigEndian.AppendUint64(dst, h.BodySize)
	return append(append(dst, properties...), FrameEnd)
}

// Decode sets h from the payload of a header frame, which Properties then
// aliases. It checks the class, and that BodySize fits an int64. It leaves
// [Properties.Validate] to the caller, who can skip it for bytes seen before.
func (h *ContentHeader) Decode(payload []byte) error {
	if len(payload) < propertiesAt+propertyFlagsBytes {
		return Errorf(FrameError, "content header of %d bytes is too short", len(payload))
	}
	if class := binary.BigEndian.Uint16(payload); class != basicClass {
		return Errorf(FrameError, "content header has class %d instead of %d", class, basicClass)
	}
	h.BodySize = binary.BigEndian.Uint64(payload[4:])
	if h.BodySize > math.MaxInt64 {
		return Errorf(FrameError, "content header claims a body of %d bytes", h.BodySize)
	}
	h.Properties = payload[propertiesAt:len(payload):len(payload)]
	return nil
}

// AppendBody appends body as frames of at most frameMax bytes each, overhead
// included; 0 sets no limit. An empty body has no frames.
func AppendBody(dst []byte, channel uint16, body []byte, frameMax int) []byte {
	room := max(frameLimit(frameMax)-FrameOverhead, 1)
	for len(body) > 0 {
		size := min(len(body), room)
		dst = AppendFrameStart(dst, FrameBody, channel, size)
		dst = append(append(dst, body[:size]...), FrameEnd)
		body = body[size:]
	}
	return dst
}
