// Package packet is the codec of MQTT 3.1, 3.1.1 and 5, for servers and clients. It does no I/O.
//
//	type (4 bits) | flags (4 bits) | length of the body (1 to 4 bytes) | body
//
// [Parse] cuts a packet from the input, and each type's Decode checks and reads its body.
// Decoded slices alias the input. Append adds a whole packet to the caller's slice. It
// checks nothing, and leaves out what the version does not have.
package packet

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Version is the protocol level that CONNECT names.
type Version byte

const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	case V5:
		return "5.0"
	}
	return fmt.Sprintf("level %d", byte(v))
}

// Type is the kind of a packet.
type Type byte

const (
	TypeConnect Type = iota + 1
	TypeConnack
	TypePublish
	TypePuback
	TypePubrec
	TypePubrel
	TypePubcomp
	TypeSubscribe
	TypeSuback
	TypeUnsubscribe
	TypeUnsuback
	TypePingreq
	TypePingresp
	TypeDisconnect
	TypeAuth
)

var typeNames = [...]string{
	"packet type 0", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
	"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
}

func (t Type) String() string { return typeNames[t&15] }

// flags are those that every packet of the type but PUBLISH must have.
func (t Type) flags() byte {
	if t == TypePubrel || t == TypeSubscribe || t == TypeUnsubscribe {
		return 1 << qosShift
	}
	return 0
}

const (
	// MaxBodyBytes is what the length can say, and MaxBytes the largest packet.
	MaxBodyBytes = 1<<28 - 1
	MaxBytes     = MaxBodyBytes + maxHeadBytes
	// MaxStringBytes bounds a string, and binary data other than a payload.
	MaxStringBytes = 1<<16 - 1

	maxHeadBytes = 5
)

// ErrIncomplete says that the input ends within a packet.
var ErrIncomplete = errors.New("mqtt: incomplete packet")

// Packet is one whose body is not yet decoded.
type Packet struct {
	Type  Type
	Flags byte
	Body  []byte
}

// Parse returns the packet that data starts with, and its whole size. With [ErrIncomplete]
// the size is zero until it is known. A packet of over maxBytes is refused by its first bytes.
func Parse(data []byte, maxBytes int) (p Packet, size int, err error) {
	if len(data) < 2 {
		return p, 0, ErrIncomplete
	}
	length, lengthBytes := int(data[1]), 1
	if length >= 0x80 {
		length, lengthBytes = varint(data[1:])
	}
	p.Type, p.Flags, size = Type(data[0]>>4), data[0]&15, 1+lengthBytes+length
	switch {
	case p.Type == 0:
		return p, 0, Malformed.Errorf("packet type 0 is reserved")
	case lengthBytes == 0:
		return p, 0, ErrIncomplete
	case lengthBytes < 0:
		return p, 0, Malformed.Errorf("the length of %s takes more than 4 bytes", p.Type)
	case size > maxBytes:
		return p, size, PacketTooLarge.Errorf("%s has %d bytes; the limit is %d", p.Type, size, maxBytes)
	case size > len(data):
		return p, size, ErrIncomplete
	}
	p.Body = data[1+lengthBytes : size : size]
	return p, size, nil
}

// varint returns a size of 0 if data ends too soon, and -1 if the number is too long.
func varint(data []byte) (value, size int) {
	for i, b := range data {
		value |= int(b&0x7F) << (7 * i)
		if b < 0x80 {
			return value, i + 1
		}
		if i == 3 {
			return 0, -1
		}
	}
	return 0, 0
}

func appendVarint(dst []byte, n int) []byte { return binary.AppendUvarint(dst, uint64(n)) }

func varintBytes(n int) int {
	size := 1
	for ; n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

func appendSized[T string | []byte](dst []byte, data T) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(data))), data...)
}

// appendPacket is for the packets that are rare enough to build their bodies apart.
func appendPacket(dst []byte, t Type, body []byte) []byte {
	return append(appendVarint(append(dst, byte(t)<<4|t.flags()), len(body)), body...)
}

// AppendPingreq appends a client's ping.
func AppendPingreq(dst []byte) []byte { return appendPacket(dst, TypePingreq, nil) }

// AppendPingresp appends the answer to it.
func AppendPingresp(dst []byte) []byte { return appendPacket(dst, TypePingresp, nil) }

// CheckEmpty is Decode for PINGREQ and PINGRESP.
func (p Packet) CheckEmpty(v Version) error {
	r := p.reader(v)
	return r.finish()
}
