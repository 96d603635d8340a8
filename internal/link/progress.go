package link

import (
	"errors"
	"fmt"
	"time"
)

func (t *transfer) noteBlocked() {
	reason := t.conn.blockedBy.Load()
	if (reason != nil) == t.blocked {
		return
	}
	t.blocked = reason != nil
	if t.blocked {
		t.report.stalled(Blocked, errors.New("the far side blocks publishers: "+*reason))
		return
	}
	t.window.oldestSince, t.idleSince = time.Now(), time.Time{}
	t.report.connecting(false)
}

// checkProgress notices a far side that is alive but does not confirm, and a source that gives nothing.
func (t *transfer) checkProgress() error {
	w := &t.window
	switch {
	case t.blocked:
	case len(w.inFlight) == 0:
		t.checkSource()
	default:
		wrote := t.conn.socket.lastWrite()
		if t.sending && w.removed+1 >= t.sendingFrom && wrote.After(w.oldestSince) {
			w.oldestSince = wrote // it is still being written
		}
		limit := t.timing.confirmTimeout(max(w.inFlight[0].bytes, w.inFlight[0].writtenWith), t.timeouts)
		if time.Since(w.oldestSince) > limit {
			t.timeouts++
			err := fmt.Errorf("%w the message at offset %d within %v", errUnconfirmed, w.inFlight[0].offset, limit.Round(time.Second))
			t.conn.socket.abort(err)
			return err
		}
	}
	return nil
}

func (t *transfer) checkSource() {
	lag := t.source.Lag()
	switch {
	case lag.Messages == 0 || lag.Bookmark != t.idleLag.Bookmark || t.idleSince.IsZero():
		t.idleLag, t.idleSince = lag, time.Now()
		if time.Since(t.began) > t.timing.lastRetry {
			t.failures = 0 // a link that lasts has recovered, even with nothing to send
		}
	case time.Since(t.idleSince) <= t.timing.answer+t.config.Linger:
	case t.source.Paused():
		t.report.stalled(Waiting, errors.New("its queue is paused; resume it with: runnel queues resume"))
	case t.source.WaitsForMemory():
		t.report.stalled(Waiting, errors.New("its next message is large, and other uplinks are using the memory for such messages (limits.memory)"))
	default:
		t.report.stalled(Waiting, errors.New("the queue holds messages but gives the uplink none: it cannot be read (see the log), or another consumer is the active one"))
	}
}
