package amqp091

import "runnel/amqp"

// Where the fields that differ between like messages lie, from the start of their
// frame: the delivery tag after the consumer's tag, and the body's size.
const (
	frameStartBytes = amqp.FrameOverhead - 1
	deliveryTagAt   = frameStartBytes + 4 + 1
	bodySizeAt      = frameStartBytes + 4
	propertiesAt    = bodySizeAt + 8
)

// A content header names classBasic, and headersFlag is in its properties' first byte.
const classBasic, headersFlag = 60, 1 << 5

// contentBytes is the most that a message's header and body frames take.
func contentBytes(propertyBytes, bodyBytes, frameMax int) int {
	const headerFields = 14
	size := amqp.FrameOverhead + headerFields + propertyBytes + bodyBytes + amqp.FrameOverhead
	if perFrame := frameMax - amqp.FrameOverhead; bodyBytes > perFrame {
		size += bodyBytes / perFrame * amqp.FrameOverhead
	}
	return size
}
