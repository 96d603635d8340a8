package amqp

import (
	"encoding/binary"
	"math"
)

const (
	// ProtocolHeader is what a client sends before its first frame.
	ProtocolHeader = "AMQP\x00\x00\x09\x01"

	// FrameOverhead is the number of bytes in a frame besides its payload.
	FrameOverhead = 8

	// FrameEnd is the last byte of every frame.
	FrameEnd = 0xCE

	// MinFrameMax is the lowest frame_max that peers may agree on, and the
	// limit until they have.
	MinFrameMax = 4096

	frameStartBytes = FrameOverhead - 1
)

// FrameType says what a frame's payload holds.
type FrameType uint8

// The frame types of AMQP 0-9-1.
const (
	FrameMethod    FrameType = 1
	FrameHeader    FrameType = 2
	FrameBody      FrameType = 3
	FrameHeartbeat FrameType = 8
)

func (t FrameType) known() bool {
	return t-FrameMethod <= FrameBody-FrameMethod || t == FrameHeartbeat
}

// Frame is one frame, with its payload not yet decoded.
type Frame struct {
	Type    FrameType
	Channel uint16
	Payload []byte
}

// MethodID returns the method that a method frame holds, or 0 if the payload is
// too short to say.
func (f Frame) MethodID() MethodID {
	if len(f.Payload) < methodIDBytes {
		return 0
	}
	return MethodID(binary.BigEndian.Uint32(f.Payload))
}

// ParseFrame returns the frame at the start of buf and its size in bytes, which
// may be at most frameMax. As in connection.tune, 0 sets no limit. The payload
// aliases buf.
//
// If buf holds only part of a frame, the error is [ErrIncomplete] and size is
// the length that buf needs, as far as is known yet. An unknown type or a size
// over the limit is an error as soon as seven bytes are there, so size is safe
// to allocate.
func ParseFrame(buf []byte, frameMax int) (f Frame, size int, err error) {
	if len(buf) < frameStartBytes {
		return Frame{}, FrameOverhead, ErrIncomplete
	}
	frameType := FrameType(buf[0])
	claimed := int64(binary.BigEndian.Uint32(buf[3:7])) + FrameOverhead
	limit := frameLimit(frameMax)
	if !frameType.known() || claimed > int64(limit) {
		return Frame{}, 0, frameStartError(frameType, claimed, limit)
	}
	size = int(claimed)
	if len(buf) < size {
		return Frame{}, size, ErrIncomplete
	}
	end := size - 1
	if buf[end] != FrameEnd {
		return Frame{}, 0, frameEndError(buf[end])
	}
	return Frame{frameType, binary.BigEndian.Uint16(buf[1:3]), buf[frameStartBytes:end:end]}, size, nil
}

// frameLimit keeps "no limit" within an int on 32-bit machines.
func frameLimit(frameMax int) int {
	if frameMax <= 0 {
		return math.MaxInt32
	}
	return frameMax
}

func frameStartError(frameType FrameType, size int64, limit int) error {
	if !frameType.known() {
		return Errorf(FrameError, "unknown frame type %d", frameType)
	}
	return Errorf(FrameError, "frame of %d bytes exceeds frame_max %d", size, limit)
}

// Inlining would make ParseFrame set up stack space for the formatting.
//
//go:noinline
func frameEndError(octet byte) error {
	return Errorf(FrameError, "frame ends with 0x%02X instead of 0x%02X", octet, FrameEnd)
}

// AppendFrameStart appends the seven bytes that come before a payload. The
// caller follows them with the payload and [FrameEnd].
func AppendFrameStart(dst []byte, frameType FrameType, channel uint16, payloadSize int) []byte {
	return append(dst, byte(frameType), byte(channel>>8), byte(channel),
		byte(payloadSize>>24), byte(payloadSize>>16), byte(payloadSize>>8), byte(payloadSize))
}

// AppendHeartbeat appends a heartbeat frame.
func AppendHeartbeat(dst []byte) []byte {
	return append(AppendFrameStart(dst, FrameHeartbeat, 0, 0), FrameEnd)
}
