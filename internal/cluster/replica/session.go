package replica

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"
)

const (
	// pingInterval is the longest between two barriers on a link that keeps up.
	pingInterval = 500 * time.Millisecond
	// stallTimeout is the longest that confirms wait for a follower.
	stallTimeout = 3500 * time.Millisecond
	// lazyDelay gathers the changes that nobody waits for, such as acknowledgements.
	lazyDelay = 20 * time.Millisecond
	// silenceTimeout ends a link that is still catching up and moves nothing.
	silenceTimeout = 30 * time.Second
)

var (
	errStalled = errors.New("it has stalled")
	errHungUp  = errors.New("the other node closed the connection")
)

// serveFollower runs a follower's session. It returns when that has ended.
func (l *Leader) serveFollower(k link, follower greeting) {
	l.mu.Lock()
	closed := l.closed
	if !closed {
		l.running.Add(1)
		defer l.running.Done()
	}
	l.mu.Unlock()
	if closed {
		return
	}
	defer context.AfterFunc(l.lifetime, func() { k.Close() })()

	c := &comparison{
		Repairer: l.Repairer, leader: l, link: k, in: newFrameReader(k), out: newFrameWriter(deadlineWriter{k}),
		plan: plan{follower: follower, adopt: l.Repairer.adopts(l.identity, follower)},
	}
	own := greeting{Name: l.Name, Node: l.identity.Node, Cluster: l.identity.Cluster, Epoch: l.identity.Epoch}
	if c.plan.adopt {
		own.Cluster, own.Epoch = follower.Cluster, follower.Epoch
	}
	// A node that will not follow, or only wants to know who leads, hangs up on this.
	err := k.writeGreeting(own)
	if err == nil {
		c.have, err = readHave(k, c.in)
	}
	if err != nil {
		return
	}
	p, err := l.compareAndAdmit(c)
	if err != nil {
		l.reject(c, err)
		return
	}
	_ = c.out.frame(kindAdmitted, nil, nil) // the first round meets the same error
	l.Logger.Info("a follower has connected", "follower", p.name, "address", p.address)
	session, end := context.WithCancelCause(l.lifetime)
	context.AfterFunc(session, func() { k.Close() })
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		end(l.sendRounds(session, p, newSender(l.broker, c.out, c.have)))
	}()
	end(l.readAnswers(p, c.in))
	<-sent
	l.endSession(p, explainLink(context.Cause(session)))
}

func (l *Leader) compareAndAdmit(c *comparison) (*peer, error) {
	l.mu.Lock()
	losses := l.losses
	l.mu.Unlock()
	if err := l.Repairer.compare(l.lifetime, c); err != nil {
		return nil, err
	}
	_ = c.link.SetReadDeadline(time.Time{}) // a closed link fails the next read
	return l.admit(c.link, c.plan.follower, losses)
}

func (l *Leader) reject(c *comparison, reason error) {
	kind := byte(kindRepairing)
	if errors.Is(reason, errCannotRepair) {
		kind = kindRefusal
	}
	if !errors.Is(reason, errRepairing) && l.lifetime.Err() == nil {
		l.Logger.Warn("refusing a follower", "follower", c.plan.follower.Name, "reason", explainLink(reason))
	}
	if errors.Is(reason, errRepairing) || kind == kindRefusal {
		_ = errors.Join(c.out.frame(kind, []byte(reason.Error()), nil), c.out.Flush()) // it may be gone
	}
}

func explainLink(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errStalled
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errHungUp
	}
	return err
}

// deadlineWriter gives up only on a link that takes nothing for long.
type deadlineWriter struct{ link link }

func (w deadlineWriter) Write(data []byte) (int, error) {
	_ = w.link.SetWriteDeadline(time.Now().Add(silenceTimeout)) // a closed link fails below
	return w.link.Write(data)
}

func readHave(k link, in *frameReader) (map[logID][]byte, error) {
	have := make(map[logID][]byte)
	for at := (logID{}); ; {
		_ = k.SetDeadline(time.Now().Add(silenceTimeout)) // a closed link fails below
		kind, p, err := in.next()
		switch {
		case err != nil:
		case kind == kindHaveAll:
			return have, k.SetDeadline(time.Time{})
		case kind == kindHave:
			have[at] = bytes.Clone(p.rest)
		case kind == kindSelect:
			at, err = p.logID()
		default:
			err = errMalformed
		}
		if err != nil {
			return nil, err
		}
	}
}

func (l *Leader) readAnswers(p *peer, in *frameReader) error {
	for {
		kind, _, err := in.next()
		if err != nil {
			return err
		}
		if kind != kindAnswer {
			return errMalformed
		}
		deadline, err := l.noteAnswer(p)
		if err != nil {
			return err
		}
		_ = p.link.SetReadDeadline(deadline) // a closed link fails the next read
	}
}

func (l *Leader) sendRounds(session context.Context, p *peer, s *sender) error {
	timer := time.NewTimer(pingInterval)
	defer timer.Stop()
	var housekeepingAt time.Time
	for {
		if time.Since(housekeepingAt) >= 2*pingInterval {
			housekeepingAt = time.Now()
			s.forgetDeleted()
			if err := s.sendClock(); err != nil {
				return err
			}
		}
		awaited, err := l.sendRound(p, s)
		if err != nil {
			return err
		}
		if awaited {
			err = awaitChange(session, p, timer)
		} else {
			err = awaitAnswer(session, p, timer)
		}
		if err != nil {
			return err
		}
	}
}

func (l *Leader) sendRound(p *peer, s *sender) (awaited bool, err error) {
	r, flags := l.takeRound(p)
	feeds, backlog, err := s.capture(&r)
	if err != nil {
		return false, err
	}
	l.mu.Lock()
	awaited = p.awaited
	if !awaited {
		p.copiedBytes = l.written - backlog
	}
	l.mu.Unlock()
	if !awaited {
		_ = s.out.frame(kindBacklog, numbers(uint64(backlog)), nil) // Flush has the error too
	}
	if err := s.send(&r, feeds); err != nil {
		return false, err
	}
	return awaited, errors.Join(s.out.frame(kindBarrier, numbers(flags), nil), s.out.Flush())
}

// awaitChange returns when it is time for the next round.
func awaitChange(session context.Context, p *peer, timer *time.Timer) error {
	timer.Reset(pingInterval)
	for changed := p.changed; ; {
		select {
		case <-changed:
			changed = nil
			timer.Reset(lazyDelay)
		case <-p.urgent:
			return nil
		case <-timer.C:
			return nil
		case <-session.Done():
			return session.Err()
		}
	}
}

// awaitAnswer keeps a follower that is catching up to one round at a time.
func awaitAnswer(session context.Context, p *peer, timer *time.Timer) error {
	// Buffers on the way may hold much that a slow disk has yet to take.
	timer.Reset(4 * silenceTimeout)
	select {
	case <-p.answers:
		return nil
	case <-timer.C:
		return errStalled
	case <-session.Done():
		return session.Err()
	}
}
