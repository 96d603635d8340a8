// Package amqp encodes and decodes AMQP 0-9-1 with RabbitMQ's extensions:
// publisher confirms, basic.nack, exchange-to-exchange bindings,
// connection.blocked and connection.update-secret. It does no I/O and keeps no
// state, so the order of frames and the meaning of methods are the caller's
// business.
//
// # Frames
//
// After [ProtocolHeader], a connection is a run of frames. Integers are
// big-endian.
//
//	+--------+-----------+--------+---------------+--------+
//	| type 1 | channel 2 | size 4 | payload: size | 0xCE 1 |
//	+--------+-----------+--------+---------------+--------+
//
// [ParseFrame] finds the frame at the start of a buffer. The payload of a
// method frame is decoded by the struct that [Frame.MethodID] names, or by
// [DecodeMethod]. A message is a method frame ([BasicPublish], [BasicDeliver],
// [BasicReturn] or [BasicGetOk]), a [ContentHeader], and as many body frames as
// its body needs.
//
// # Who owns a buffer
//
// Encoders append to the slice they are given and return it, as append does.
// They keep no reference to it.
//
// Decoders copy only what they return as a string. Every []byte, [Table],
// [Array], [Properties] and [Value] that they return aliases the input, and is
// valid until the caller reuses that buffer: clone it to keep it. Such slices
// have no spare capacity, so appending to one never overwrites the input.
//
// Parsing frames, and decoding or encoding a message or an acknowledgement,
// allocates nothing, given room in the destination.
//
// # Bad input
//
// No input makes this package panic, and no length is believed before it has
// been compared with the bytes at hand. Apart from [ErrIncomplete], every error
// is an [*Error] that can be sent to the peer as it is:
//
//	501 FRAME_ERROR      unknown type, too large, bad end octet, bad content header
//	502 SYNTAX_ERROR     malformed arguments, table or properties
//	503 COMMAND_INVALID  a payload given to another method's Decode
//	540 NOT_IMPLEMENTED  unknown method
//
// After an error, the fields of the struct being decoded are unspecified.
//
// # Short strings
//
// Names, tags and most other strings hold at most 255 bytes on the wire.
// Encoders cut a longer one to that limit, at a rune boundary, which keeps a
// long error text from corrupting a frame. A caller that must not lose the end
// of a name checks its length first.
package amqp
