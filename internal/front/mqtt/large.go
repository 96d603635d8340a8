package mqtt

import (
	"cmp"
	"time"

	"runnel/internal/mqtt/packet"
)

const (
	// maxBufferedBytes is the largest PUBLISH for which a read buffer grows.
	maxBufferedBytes = 64 << 10
	// A publisher looks for room every roomInterval, and gives up after roomTimeout in which none of those that wait got any.
	roomInterval, roomTimeout = 20 * time.Millisecond, 30 * time.Second
)

// assemble reads and handles a large PUBLISH, whose start is all that the input holds.
// Its memory grows with the bytes that have come, never with the length that it claims.
func (r *reader) assemble(size int) error {
	if r.mustWait() || len(r.blocking.held) > 0 {
		r.blocking.stalled = true
		return nil
	}
	if err := r.finishRead(); err != nil {
		return err
	}
	var whole []byte
	defer func() { r.conn.server.limits.Incoming.Release(int64(cap(whole))) }()
	for {
		part := r.in.Pending()
		part = part[:min(len(part), size-len(whole))]
		if needed := len(whole) + len(part); needed > cap(whole) {
			taken, err := r.takeRoom(min(4*needed, size)-cap(whole), size-cap(whole))
			if err != nil {
				return err
			}
			whole = append(make([]byte, 0, cap(whole)+taken), whole...)
		}
		whole = append(whole, part...)
		r.in.Consume(len(part))
		if len(whole) == size {
			break
		}
		if err := r.conn.fillInTime(); err != nil {
			return err
		}
	}
	// It was let in before any alarm that has been raised since.
	r.blocking.admitted = true
	defer func() { r.blocking.admitted = false }()
	p, _, _ := packet.Parse(whole, size)
	return cmp.Or(r.handle(p, whole), r.finishRead())
}

// takeRoom waits for the next part of a packet to fit, or all the rest.
func (r *reader) takeRoom(part, rest int) (int, error) {
	incoming := &r.conn.server.limits.Incoming
	since, served := time.Now(), incoming.Served.Load()
	for waited := false; ; waited = true {
		if taken := incoming.TakePart(int64(part), int64(rest)); taken > 0 {
			if waited {
				incoming.Served.Add(1)
			}
			return int(taken), nil
		}
		if now := incoming.Served.Load(); now != served {
			since, served = time.Now(), now
		} else if time.Since(since) >= roomTimeout {
			return 0, incoming.Exhausted()
		}
		select {
		case <-time.After(roomInterval):
		case <-r.conn.evictedSignal:
			return 0, r.conn.whyEvicted()
		}
		if r.conn.socket.HasHungUp() {
			return 0, errLeft
		}
	}
}
