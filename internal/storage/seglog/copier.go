package seglog

import "slices"

// Copier keeps copies of a log elsewhere, by way of a [Feed] for each.
type Copier interface {
	// Changed says that a feed has something new to send, of about so many bytes.
	// It must return at once, and must not call into the log.
	Changed(bytes int64)
	// Await calls copied once all that is written now is durable in the copies, or
	// with an error if it never will be. Until then the [Commit] is not done.
	Await(copied func(error))
}

func (l *Log) noteChange(bytes int64) {
	if l.copier != nil {
		l.copier.Changed(bytes)
	}
}

// awaitCopies has a commit's records copied while they are being synced here.
func (l *Log) awaitCopies(c *Commit) {
	if l.copier == nil {
		return
	}
	l.copier.Await(func(err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		c.copied, c.copyErr = true, err
		l.finishCopied()
	})
}

// finishCopied finishes, in order, the held commits that wait no longer. One that
// failed stays, to hide its records and all later ones. The caller holds mu.
func (l *Log) finishCopied() {
	passed := 0
	var err error
	for _, c := range l.held {
		if err == nil && !c.copied {
			break
		}
		if err == nil {
			err = c.copyErr
		}
		if err == nil {
			passed++
		}
		if !c.done.Load() {
			c.finish(err)
		}
	}
	l.held = slices.Delete(l.held, 0, passed)
	if passed > 0 && !l.readUnsynced {
		l.wakeReaders()
	}
}

// highWaterMark is how far readers see: offsets below next, which in the given
// segment are the bytes below position.
type highWaterMark struct {
	segment        *segment
	next, position int64
}

// highWaterMark needs mu.
func (l *Log) highWaterMark() highWaterMark {
	if len(l.held) > 0 && !l.readUnsynced {
		return l.held[0].from
	}
	return highWaterMark{l.active, l.visibleNext, l.visibleSize}
}
