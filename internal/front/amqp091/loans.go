package amqp091

import (
	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/buffers"
	"runnel/internal/storage/seglog"
)

const (
	// minLoanBytes is the size from which a body is written from where it was
	// verified, rather than copied into the output.
	minLoanBytes = 16 << 10
	// maxLoanedBytes bounds such bodies in one write. They are bound by the
	// kernel's copying, which a long write makes cheaper.
	maxLoanedBytes = 896 << 10
)

// loans are the bodies that belong in the output and are not in its buffer.
type loans struct {
	parts []loanedPart
	held  []seglog.Held
	bytes int
}

// loanedPart is the payload of one frame, and where in the buffer it belongs.
type loanedPart struct {
	at      int
	payload []byte
}

// add frames a delivery's body, and leaves its bytes where they are.
func (l *loans) add(out *buffers.Buffer, channel uint16, d *queue.Delivery, frameMax int) {
	l.held, l.bytes = append(l.held, d.Hold()), l.bytes+len(d.Body)
	for rest := d.Body; len(rest) > 0; {
		size := min(len(rest), frameMax-amqp.FrameOverhead)
		out.B = amqp.AppendFrameStart(out.B, amqp.FrameBody, channel, size)
		l.parts = append(l.parts, loanedPart{len(out.B), rest[:size]})
		out.B, rest = append(out.B, amqp.FrameEnd), rest[size:]
	}
}

// write sends the buffer with the bodies in their places, and gives them back.
func (l *loans) write(to *sink, out []byte) error {
	pieces := make([][]byte, 0, 2*len(l.parts)+1)
	from := 0
	for _, part := range l.parts {
		pieces, from = append(pieces, out[from:part.at], part.payload), part.at
	}
	pieces = append(pieces, out[from:])
	err := to.writePieces(pieces)
	for _, held := range l.held {
		held.Release()
	}
	*l = loans{}
	return err
}
