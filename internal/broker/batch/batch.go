// Package batch packs messages for a link between two runnels. It does no I/O.
// docs/formats.md has the bytes.
//
// A message is sent as its difference from the one before. The numbers in its properties
// are cut out and sent as steps, so that counters and times which move evenly cost
// nothing. The rest is compressed with zstd, against the end of the batches before.
//
// So an [Encoder] and its [Decoder] must see the same batches in the same order. Between
// batches each keeps under 10 KiB. The coders themselves are large, and shared by all.
package batch

import (
	"encoding/binary"
	"errors"

	"runnel/amqp"
)

const (
	// Version is that of the format. A server gives the highest that it speaks in the
	// connection's Property, and a client the one that it has chosen.
	Version  = 1
	Property = "runnel_batches"

	// MaxBytes bounds a batch before compression. It also bounds the exchanges and properties of
	// its messages together, once they are whole again.
	MaxBytes = 127 << 10
	// MaxPackedBytes bounds it afterwards.
	MaxPackedBytes = MaxBytes + 64
	// MaxRecords bounds its messages.
	MaxRecords = 1024
	// WorkBytes is what is borrowed from the first Add to Pack, and from Unpack to Release.
	WorkBytes = 256 << 10

	// historyBytes of what went before are the dictionary. That is the last reading of over 100 sensors.
	historyBytes = 8 << 10
	// A longer template is not remembered for the next message.
	maxTemplateBytes = 1 << 10
	maxNameBytes     = 255
	// maxNumberBytes is more than a record's flags, lengths, holes and steps can take.
	maxNumberBytes = 32 + (maxHoles+1)*(binary.MaxVarintLen64+4)
)

// A record's flags say what differs from the record before.
const (
	newBodyLength = 1 << iota
	newKeyLength
	newTemplate
	newExchange
	// newStep is for the offset, and the bits above it for each hole.
	newStep
)

// ErrMalformed is wrapped by every error about a batch's bytes.
var ErrMalformed = errors.New("malformed batch")

// Record is one message.
type Record struct {
	Offset                          int64
	Exchange, Key, Properties, Body []byte
}

func (r *Record) size() int {
	return len(r.Exchange) + len(r.Key) + len(r.Properties) + len(r.Body) + maxNumberBytes
}

// Fits reports whether an empty batch has room for a record.
func Fits(r *Record) bool {
	return r.size() <= MaxBytes && len(r.Exchange) <= maxNameBytes && len(r.Key) <= maxNameBytes
}

// Offered reports whether a server with these properties speaks this version.
func Offered(server amqp.Table) bool { return versionIn(server) >= Version }

// Chosen reports whether a client with these properties has chosen this version.
func Chosen(client amqp.Table) bool { return versionIn(client) == Version }

func versionIn(properties amqp.Table) int64 {
	value, _ := properties.Lookup(Property)
	version, _ := value.Int()
	return version
}

// state is what both ends know of the messages so far.
type state struct {
	history  []byte
	exchange []byte
	// template is the last properties with their holes zeroed. It is empty if they were too long.
	template              []byte
	holes                 []hole
	keyLength, bodyLength int
	// The first counter is the offset, and the others follow the holes in their order.
	counters [maxHoles + 1]counter
}

type counter struct{ value, step int64 }

func (s *state) setTemplate(template []byte) {
	s.template = s.template[:0]
	if len(template) <= maxTemplateBytes {
		s.template = append(s.template, template...)
	}
}

// remember adds a batch's plain bytes to the history.
func (s *state) remember(plain []byte) {
	if s.history == nil {
		s.history = make([]byte, 0, historyBytes)
	}
	plain = plain[max(len(plain)-historyBytes, 0):]
	kept := s.history[max(len(s.history)+len(plain)-historyBytes, 0):]
	s.history = append(append(s.history[:0], kept...), plain...)
}

// AppendFrames appends a packed batch as body frames, the first of which starts with its size.
func AppendFrames(dst []byte, channel uint16, packed []byte, frameMax int) []byte {
	size := binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen32), uint64(len(packed)))
	first := min(len(packed), frameMax-amqp.FrameOverhead-len(size))
	dst = amqp.AppendFrameStart(dst, amqp.FrameBody, channel, len(size)+first)
	dst = append(append(append(dst, size...), packed[:first]...), amqp.FrameEnd)
	return amqp.AppendBody(dst, channel, packed[first:], frameMax)
}

// CutSize takes the payload of a batch's first frame, and returns the size of the packed batch and its first bytes.
func CutSize(payload []byte) (size int, rest []byte, err error) {
	claimed, n := binary.Uvarint(payload)
	if n <= 0 || claimed == 0 || claimed > MaxPackedBytes || uint64(len(payload)-n) > claimed {
		return 0, nil, malformed("its size is missing, over the limit, or less than its frame holds")
	}
	return int(claimed), payload[n:], nil
}
