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
