package amqp091

import (
	"fmt"
	"syscall"

	"runnel/amqp"
	"runnel/internal/buffers"
	"runnel/internal/front/wire"
	"runnel/internal/storage/seglog"
)

const (
	// sendFileBytes is the size from which a body is sent by sendfile. A smaller one
	// is still in memory from checking it, and many of those make one fast write.
	sendFileBytes = 256 << 10
	// minSendFileFrame keeps small frames from taking a system call each.
	minSendFileFrame = 64 << 10
)

// fileBody is a body that is sent from its file, without being held in memory.
type fileBody struct {
	seglog.Body
	channel uint16
}

func (f *fileBody) pending() bool { return f.File != nil }

// writeWithFile writes out, and then the frames of the writer's file body.
func (w *writer) writeWithFile(out *buffers.Buffer) error {
	body := &w.file
	var file syscall.RawConn
	if withDescriptor, ok := body.File.(syscall.Conn); ok && w.conn.fileBodyBytes() == sendFileBytes {
		file, _ = withDescriptor.SyscallConn() // without it the body is copied
	}
	piece := w.client.frameMax - amqp.FrameOverhead
	if file == nil {
		piece = min(piece, w.size.Body-2*amqp.FrameOverhead)
	}
	for position, end := body.Position, body.Position+body.Size; position < end; {
		size := int(min(end-position, int64(piece)))
		out.B = amqp.AppendFrameStart(out.B, amqp.FrameBody, body.channel, size)
		if file != nil {
			if err := w.socket.SendFile(out.B, file, position, size); err != nil {
				return err
			}
			out.B = out.B[:0]
		} else if err := body.appendTo(out, position, size); err != nil {
			return err
		}
		out.B = append(out.B, amqp.FrameEnd)
		position += int64(size)
		if position == end || len(out.B) >= w.size.Gathered/2 {
			if err := w.socket.Write(out.B); err != nil {
				return err
			}
			out.B = out.B[:0]
		}
	}
	return nil
}

func (f *fileBody) appendTo(out *buffers.Buffer, position int64, size int) error {
	out.Grow(size + 2*amqp.FrameOverhead)
	start := len(out.B)
	out.B = out.B[:start+size]
	if n, err := f.File.ReadAt(out.B[start:], position); n < size {
		return fmt.Errorf("%w: %w", wire.ErrUnreadableFile, err)
	}
	return nil
}
