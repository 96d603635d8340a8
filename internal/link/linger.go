package link

import "time"

// linger holds messages back so that they share a batch. They wait in their queue, unread.
type linger struct {
	longest time.Duration
	// due is when those that wait must go, or zero. The timer wakes the transfer then.
	due   time.Time
	timer *time.Timer
	// quota is how many are yet to be read of those that were due.
	quota int64
}

// newLinger lets what is there already go at once.
func newLinger(longest time.Duration, wake signal) *linger {
	return &linger{longest: longest, due: time.Now(), timer: time.AfterFunc(longest, wake.Wake)}
}

// allowsRead takes the number of messages that have yet to be sent.
func (l *linger) allowsRead(unsent int64) bool {
	switch {
	case l.quota > 0:
	case unsent >= maxBatch, !l.due.IsZero() && !time.Now().Before(l.due):
		l.quota, l.due = max(unsent, 1), time.Time{}
	case unsent > 0 && l.due.IsZero():
		l.start()
	}
	return l.quota > 0
}

// noteRead takes what a read gave, and whether the source holds back one more.
func (l *linger) noteRead(count int, withheld bool) {
	l.quota -= int64(count)
	switch {
	case withheld:
		l.quota = max(l.quota, 1)
	case count == 0:
		l.quota = 0
	case l.quota <= 0:
		l.start() // only after an empty read does a source tell of new messages
	}
}

func (l *linger) start() {
	l.due = time.Now().Add(l.longest)
	l.timer.Reset(l.longest)
}
