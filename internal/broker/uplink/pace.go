package uplink

import "math"

const (
	// queueMillis is about how long a new message may have to wait behind those in flight.
	queueMillis = 500

	firstPaceBytes, minPaceBytes, maxPaceBytes = 8 << 10, 2 << 10, 16 << 20
	// framingBytes is about what sending adds to a message.
	framingBytes = 64
)

// pace keeps so little in flight that the link is full and its buffers are not. It judges that
// by how much longer than the quickest one a confirm takes. Times are stamps, in milliseconds.
type pace struct {
	// slack is the delay that is allowed beyond the shortest.
	slack    int64
	window   int64
	inFlight map[int64]flight
	read     int64
	// bytes are those in flight, and liveBytes the part of them that is no backlog.
	bytes, liveBytes int64
	// limited says that the window has held something back since it was adjusted.
	limited bool
	// hasOverfilled says that the window has been too large once, so it is near the right size.
	hasOverfilled bool
	adjustedAt    int64
	shortest      int64
	// answered says that a confirm has come since the last adjust, for a message read at answeredReadAt.
	answered       bool
	answeredReadAt int64
}

// flight is a message. Its number gives the order of reading.
type flight struct{ number, readAt, bytes, liveBytes int64 }

// newPace is for a new connection, which may take another way.
func newPace(slack int64) pace {
	return pace{slack: slack, window: firstPaceBytes, inFlight: make(map[int64]flight), shortest: math.MaxInt64}
}

// allows lets live messages pass a backlog that fills the window.
func (p *pace) allows(live bool) bool {
	if live {
		return p.liveBytes < p.window
	}
	return p.bytes < p.window
}

func (p *pace) noteRead(id int64, bytes int, live bool, now int64) {
	p.read++
	f := flight{number: p.read, readAt: now, bytes: int64(bytes) + framingBytes}
	if live {
		f.liveBytes = f.bytes
	}
	p.inFlight[id], p.bytes, p.liveBytes = f, p.bytes+f.bytes, p.liveBytes+f.liveBytes
	p.limited = p.limited || p.bytes >= p.window
}

func (p *pace) noteConfirmed(id int64) {
	if f, known := p.inFlight[id]; known {
		delete(p.inFlight, id)
		p.bytes, p.liveBytes = p.bytes-f.bytes, p.liveBytes-f.liveBytes
		p.answered, p.answeredReadAt = true, f.readAt
	}
}

// oldest returns the message that has been in flight longest, or the zero value.
func (p *pace) oldest() (oldest flight) {
	for _, f := range p.inFlight {
		if oldest.number == 0 || f.number < oldest.number {
			oldest = f
		}
	}
	return oldest
}

// adjust follows some confirms. It changes the window at most once in a round trip.
func (p *pace) adjust(now int64) {
	if !p.answered {
		return
	}
	delay := max(now-p.answeredReadAt, 0)
	p.answered = false
	// With so little in flight the delay is the link's own, which may have grown.
	if delay < p.shortest || p.window == minPaceBytes {
		p.shortest = delay
	}
	switch allowed := p.shortest + p.slack; {
	case p.answeredReadAt < p.adjustedAt:
		return
	case delay > allowed:
		p.window, p.hasOverfilled = max(p.window*allowed/delay, p.window/4, minPaceBytes), true
	case !p.limited || delay > p.shortest+p.slack/2:
	case p.hasOverfilled && 2*delay > allowed: // on a long link, doubling would mean a long queue
		p.window = min(p.window*allowed/delay, maxPaceBytes)
	default:
		p.window = min(2*p.window, maxPaceBytes)
	}
	p.limited, p.adjustedAt = false, now
}
