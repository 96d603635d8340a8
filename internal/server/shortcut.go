package server

// maxShortcutBytes is the longest write that counts as part of a conversation.
// After longer ones the writer has enough to do to be worth its own core.
const maxShortcutBytes = 16 << 10

// shortcut finishes the reader's batch and, if the writer is idle, sends the
// deliveries that its acknowledgements allow. With a small prefetch, waking the
// writer would take longer than all the rest. It never waits for the socket.
func (w *writer) shortcut() error {
	b := &w.batch
	if b.outbox != nil || b.acks.channel == nil && len(b.settled) == 0 {
		return w.finishBatch()
	}
	// A bad acknowledgement closes its channel, which may need the writer.
	if err := w.applyAcks(); err != nil || w.sink.raw == nil || !w.busy.TryLock() {
		w.saveSettled()
		return err
	}
	defer w.busy.Unlock()
	w.mu.Lock()
	chatting := w.outHint <= maxShortcutBytes && w.unwritten == nil
	w.mu.Unlock()
	w.ready.muted.Store(chatting)
	w.saveSettled()
	if !chatting {
		return nil
	}
	// Unmuting first means that whatever take misses has signalled the writer.
	w.ready.muted.Store(false)
	out, _ := w.take(false)
	if out != nil {
		w.active = true
		if w.loans.bytes == 0 && !w.file.pending() {
			out.B = out.B[:copy(out.B, out.B[w.sink.writeAtOnce(out.B):])]
		}
		if len(out.B) > 0 {
			w.unwritten = out
			w.ready.signal()
			return nil
		}
	}
	w.flush(out)
	return nil
}
