package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker/mqttstore/live"
	"runnel/internal/broker/queue"
	"runnel/internal/buffers"
	"runnel/internal/front/wire"
	"runnel/internal/mqtt/packet"
	"runnel/internal/ranges"
)

const (
	// stallTimeout is how long the reader waits for a client that does not read.
	stallTimeout = time.Minute
	// maxAnswers bounds the publishes that wait for theirs, beyond which the client is not read.
	maxAnswers = 4 * receiveMaximum
	// maxKeptAnswers bounds the memory that a connection keeps for them.
	maxKeptAnswers = 512
	// fileCopyBytes is how much of a large body is in memory at once.
	fileCopyBytes = 32 << 10
)

// The values of writer.state.
const (
	idle int32 = iota
	busy
	// busyAgain says that it was woken while it was busy.
	busyAgain
)

// answer is the PUBACK or PUBREC that a publish is owed. They go out in order.
type answer struct {
	// tag is that of its message among the confirms or, if it is skipped, of the one before.
	tag                uint64
	fault              *packet.Error
	id                 uint16
	qos                byte
	skipped, unmatched bool
	// numbered says that the logs know its message by a number.
	numbered bool
}

// writer is a connection's output. Whoever has made it busy writes: a goroutine of its own, or the reader.
type writer struct {
	conn     *connection
	confirms *queue.Confirms
	state    atomic.Int32
	// runner is run, bound once so that a start allocates nothing.
	runner func()
	// progress gets a token after each write, and done is closed after the last.
	progress, done chan struct{}
	// crowded says that the reader should wait for the writer.
	crowded atomic.Bool

	// These belong to whoever writes. gathered says that the reader has left output to finish, and last that no other follows.
	output         live.Output
	size           wire.WriteSize
	gathered, last bool

	mu sync.Mutex
	// replies holds the packets that are ready, or is nil.
	replies *buffers.Buffer
	answers []answer
	// decided is the tag up to which the confirms have told the outcomes, and lost holds the bad ones.
	decided uint64
	lost    ranges.Set
	// unsaved says that acknowledgements are waiting for the next pull to write them down.
	unsaved bool
	// paused holds back deliveries. ending says that replies has the last packet, and broken that a write has failed.
	paused, ending, broken bool
}

// init leaves the writer held, for the handshake.
func (w *writer) init(c *connection) {
	w.conn, w.confirms, w.runner, w.size = c, queue.NewConfirms(w), w.run, wire.NewWriteSize(&c.server.limits.Writing)
	w.progress, w.done = make(chan struct{}, 1), make(chan struct{})
	w.state.Store(busy)
}

// Wake has all that is ready written. Any goroutine may call it, under any lock.
func (w *writer) Wake() {
	for w.state.Load() != busyAgain && !w.state.CompareAndSwap(busy, busyAgain) {
		if w.hold() {
			go w.runner()
			return
		}
	}
}

// hold makes an idle writer the caller's, until flushHeld.
func (w *writer) hold() bool { return w.state.CompareAndSwap(idle, busy) }

func (w *writer) run() {
	for {
		if !w.gathered {
			w.gather()
		}
		more := w.finishWrite(w.write())
		if w.last {
			close(w.done) // and it stays busy
			return
		}
		if !more && w.state.CompareAndSwap(busy, idle) {
			return
		}
	}
}

// flushHeld is run for the reader, which must never wait for the socket or the disk.
func (w *writer) flushHeld() {
	w.gather()
	o := &w.output
	if o.Len() > 0 && o.Commit == nil && o.Tail == nil && o.File.File == nil && w.conn.socket.Out.IsDirect() {
		before := o.Len()
		o.Packets.B = o.Packets.B[:copy(o.Packets.B, w.conn.socket.Out.TryWrite(o.Packets.B))]
		w.noteSent(int64(before - o.Len()))
	}
	if o.Len() == 0 {
		more := w.finishWrite(nil)
		if !more && w.state.CompareAndSwap(busy, idle) {
			return
		}
	}
	go w.runner()
}

func (w *writer) gather() {
	w.state.Store(busy)
	w.mu.Lock()
	defer w.mu.Unlock()
	c, o := w.conn, &w.output
	goodbye := w.replies
	if !w.ending {
		o.Packets, goodbye = w.replies, nil
	}
	w.replies, w.gathered, w.last = nil, true, w.ending
	w.gatherAnswers()
	switch {
	case goodbye != nil:
		out := o.Room(len(goodbye.B))
		out.B = append(out.B, goodbye.B...)
		goodbye.Release()
	case w.ending:
	case w.paused || w.broken:
		c.client.Save()
	default:
		if err := c.client.Pull(o, w.size.Gathered); err != nil {
			o.Release()
			w.broken = true
			c.Evict(err)
		}
	}
	w.unsaved = false
	if w.broken {
		o.Release()
	}
	w.noteCrowding()
}

// gatherAnswers needs mu.
func (w *writer) gatherAnswers() {
	if len(w.answers) == 0 {
		return
	}
	w.confirms.Answer(func(tag uint64, _, stored bool) {
		if !stored {
			w.lost.Add(ranges.Range{From: int64(w.decided) + 1, To: int64(tag) + 1})
		}
		w.decided = tag
	})
	count := 0
	for ; count < len(w.answers) && w.answers[count].tag <= w.decided; count++ {
		if err := w.appendAnswer(&w.answers[count]); err != nil {
			// It and those after it are for the client to send again.
			w.conn.Evict(err)
			w.answers[count].tag = math.MaxUint64
			break
		}
	}
	if count > 0 && w.lost.Len() > 0 {
		w.lost.Remove(ranges.Range{To: int64(w.answers[count-1].tag) + 1})
	}
	w.answers = w.answers[:copy(w.answers, w.answers[count:])]
	if len(w.answers) == 0 && cap(w.answers) > maxKeptAnswers {
		w.answers = nil
	}
}

func (w *writer) appendAnswer(a *answer) error {
	c, fault := w.conn, a.fault
	lost := !a.skipped && w.lost.Len() > 0 && w.lost.Has(int64(a.tag))
	if lost && w.confirms.LeadLost() {
		return packet.ServerUnavailable.Errorf("this node is no longer the leader; the message may or may not be stored")
	}
	if a.qos == 2 && !a.skipped {
		c.client.Stored(a.id, !lost)
	}
	if lost {
		fault = &packet.Error{Reason: packet.QuotaExceeded, Text: "a queue was full, or could not store the message"}
		if limit := asFault(w.confirms.Refusal()); limit != nil {
			fault.Text = limit.Text
		}
		// After a lost number, the connection's later ones are refused too.
		if c.version != packet.V5 || a.numbered {
			return fault
		}
	}
	ack := packet.Ack{Type: packet.TypePuback, ID: a.id}
	if a.qos == 2 {
		ack.Type = packet.TypePubrec
	}
	if fault != nil {
		ack.Reason, ack.Properties = reasonIn(ack.Type, fault.Reason), c.explanation(ack.Type, fault.Text, 0)
	} else if a.unmatched {
		ack.Reason = packet.NoMatchingSubscribers
	}
	out := w.output.Room(len(ack.Properties) + reasonOverheadBytes)
	out.B = ack.Append(out.B, c.version)
	return nil
}

func (w *writer) write() error {
	c, o := w.conn, &w.output
	if o.Len() == 0 {
		return nil
	}
	if err := c.Await(o.Commit); err != nil {
		c.Evict(cmp.Or(c.whyEvicted(), packet.ServerUnavailable.Errorf("could not store the session")))
		return err
	}
	w.noteSent(int64(o.Len()+len(o.Tail)) + o.File.Size)
	if err := c.socket.Out.Write(o.Packets.B); err != nil {
		return err
	}
	if o.File.File != nil {
		return w.writeFile()
	}
	return c.socket.Out.Write(o.Tail)
}

func (w *writer) writeFile() error {
	file, buffer := &w.output.File, buffers.Get(fileCopyBytes)
	defer buffer.Release()
	body := io.NewSectionReader(file.File, file.Position, file.Size)
	for left := file.Size; left > 0; left -= fileCopyBytes {
		part := buffer.B[:min(left, fileCopyBytes)]
		if _, err := io.ReadFull(body, part); err != nil {
			return fmt.Errorf("%w: %w", wire.ErrUnreadableFile, err)
		}
		if err := w.conn.socket.Out.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) noteSent(bytes int64) {
	w.conn.sentBytes.Add(bytes)
	w.conn.server.sentBytes.Add(bytes)
}

// finishWrite reports whether there is more to write at once. After a failure of the socket
// the reader goes on, since the client's last words may still be unread.
func (w *writer) finishWrite(err error) (more bool) {
	more, w.gathered = w.output.More && err == nil, false
	w.output.Release()
	// Only a client that keeps up gets a large write.
	if more {
		w.size.Enlarge()
	} else {
		w.size.Release()
	}
	if err != nil {
		w.mu.Lock()
		w.broken = true
		w.noteCrowding()
		w.mu.Unlock()
	}
	if errors.Is(err, wire.ErrUnreadableFile) {
		w.conn.logger().Warn("closing a connection", "reason", err)
		w.conn.Evict(err)
	}
	select {
	case w.progress <- struct{}{}:
	default:
	}
	return more
}

// The rest is for the reader.

func (w *writer) queue(packets []byte) {
	if w.replies == nil {
		w.replies = buffers.Get(len(packets))
	}
	w.replies.Grow(len(packets))
	w.replies.B = append(w.replies.B, packets...)
	w.noteCrowding()
}

func (w *writer) noteCrowding() {
	crowded := len(w.answers) >= maxAnswers || w.replies != nil && len(w.replies.B) > w.conn.server.config.Limits.ReplyBytes()
	w.crowded.Store(crowded && !w.broken)
}

// reply adds packets to the output. The caller wakes the writer, as after acknowledged.
func (w *writer) reply(packets []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue(packets)
}

// acknowledged is for after [mqttstore.Client.Acknowledge].
func (w *writer) acknowledged(replies []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(replies) > 0 {
		w.queue(replies)
	}
	// A write that is stuck must not keep them from the journal for long.
	if w.unsaved {
		w.conn.client.Save()
	}
	w.unsaved = !w.unsaved
}

// expect takes the answers of a batch, and reports whether one may be ready without any confirm.
func (w *writer) expect(answers []answer) (ready bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answers = append(w.answers, answers...)
	w.noteCrowding()
	return answers[0].skipped || w.confirms.Unanswered() > 0 && len(w.answers) == len(answers) || w.decided >= answers[0].tag
}

func (w *writer) pause(paused bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paused = paused
}

func (w *writer) ping() {
	w.mu.Lock()
	if w.replies == nil {
		w.queue(packet.AppendPingresp(nil))
	}
	w.mu.Unlock()
	w.Wake()
}

func (w *writer) isBroken() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.broken
}

// awaitRoom waits while too much has piled up. No keep-alive is heard meanwhile, so the writes get a deadline.
func (w *writer) awaitRoom() error {
	if !w.crowded.Load() {
		return nil
	}
	defer func() { _ = w.conn.socket.SetWriteDeadline(time.Time{}) }()
	w.Wake()
	for w.crowded.Load() {
		_ = w.conn.socket.SetWriteDeadline(time.Now().Add(stallTimeout))
		if err := w.conn.wait(w.progress); err != nil {
			return err
		}
	}
	if w.isBroken() {
		return cmp.Or(w.conn.whyEvicted(), errStalled)
	}
	return nil
}

func (w *writer) awaitConfirms(giveUp <-chan time.Time) {
	for progress := w.confirms.Progress(); progress != nil; progress = w.confirms.Progress() {
		select {
		case <-progress:
		case <-giveUp:
			return
		}
	}
}

// finish writes the answers that are known and then the goodbye, which may be nil.
func (w *writer) finish(goodbye []byte) {
	_ = w.conn.socket.SetWriteDeadline(time.Now().Add(closeGrace))
	w.mu.Lock()
	w.queue(goodbye)
	w.ending = true
	w.mu.Unlock()
	w.Wake()
	<-w.done
}
