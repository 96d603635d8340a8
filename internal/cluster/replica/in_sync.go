package replica

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/order"
)

const (
	maxFollowers = 15
	// joinRoundTime is how quickly a follower must answer a round to be waited for.
	joinRoundTime = time.Second
)

// peer is one session of a follower. Leader.mu guards all that changes.
type peer struct {
	node, name, address string
	link                link
	// urgent and changed wake the sender, and answers tells it of each answer.
	urgent, changed, answers chan struct{}
	// released is closed once the session has ended and nothing waits for it.
	released chan struct{}

	// These are what the next round takes.
	queues             map[*broker.Queue]struct{}
	keys               map[string]struct{}
	allQueues, allKeys bool
	changedAt          time.Time

	// asked is the ticket of the latest barrier, and answered that of the latest answer.
	asked, answered uint64
	unanswered      []barrier
	// copiedBytes is Leader.written as of the latest answer, less what the first round has yet to bring.
	copiedBytes int64

	// awaited says that tickets wait for it, as they have since joinTicket.
	awaited    bool
	joinTicket uint64
	// inSync says that it is in the stored set.
	inSync bool
	// ended is why the session is over, or nil.
	ended error
}

type barrier struct {
	ticket  uint64
	written int64
	takenAt time.Time
	// changedAt is the time of the round's oldest change, or zero if it has none.
	changedAt time.Time
}

func (p *peer) noteChange() {
	if p.changedAt.IsZero() {
		p.changedAt = time.Now()
		wake(p.changed)
	}
}

func (p *peer) isReleased() bool {
	select {
	case <-p.released:
		return true
	default:
		return false
	}
}

// admit adds a session, once any earlier one of that node has left the stored set.
// losses is Leader.losses as it was when the follower was last compared.
func (l *Leader) admit(k link, follower greeting, losses uint64) (*peer, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		i := slices.IndexFunc(l.peers, func(p *peer) bool { return p.node == follower.Node && !p.isReleased() })
		if i < 0 {
			break
		}
		earlier := l.peers[i]
		alive := earlier.ended == nil
		l.mu.Unlock()
		address := k.RemoteAddr().String()
		if alive && (earlier.name != follower.Name || hostOf(earlier.address) != hostOf(address)) {
			l.Logger.Warn("two followers have one node ID; if this repeats, one's data folder is a file copy of the other's, and must be emptied",
				"follower", follower.Name, "address", address, "other", earlier.name, "other_address", earlier.address)
		}
		earlier.link.Close()
		select {
		case <-earlier.released:
		case <-l.lifetime.Done():
		}
		l.mu.Lock()
		if l.closed {
			return nil, errs.ErrNotLeading
		}
	}
	if l.losses != losses {
		return nil, errRepairing
	}
	l.peers = slices.DeleteFunc(l.peers, func(p *peer) bool {
		return p.isReleased() && (p.node == follower.Node || p.name == follower.Name || len(l.peers) >= maxFollowers)
	})
	if len(l.peers) >= maxFollowers {
		return nil, fmt.Errorf("a leader has at most %d followers", maxFollowers)
	}
	p := &peer{
		node: follower.Node, name: follower.Name, address: k.RemoteAddr().String(), link: k,
		urgent: make(chan struct{}, 1), changed: make(chan struct{}, 1), answers: make(chan struct{}, 1), released: make(chan struct{}),
		queues: make(map[*broker.Queue]struct{}), keys: make(map[string]struct{}), allQueues: true, allKeys: true,
		changedAt: time.Now(), copiedBytes: l.written,
	}
	l.peers = append(l.peers, p)
	return p, nil
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address) // it is a socket's
	return host
}

// noteAnswer returns the time by which the follower must answer again, or zero if it is not awaited.
func (l *Leader) noteAnswer(p *peer) (deadline time.Time, err error) {
	l.mu.Lock()
	defer l.releaseAndUnlock()
	if len(p.unanswered) == 0 {
		return time.Time{}, errMalformed
	}
	passed := p.unanswered[0]
	p.unanswered = slices.Delete(p.unanswered, 0, 1)
	p.answered, p.copiedBytes = passed.ticket, passed.written
	wake(p.answers)
	switch {
	case !p.awaited && time.Since(passed.takenAt) < joinRoundTime:
		l.ticket++
		p.awaited, p.joinTicket, l.allTicket = true, l.ticket, l.ticket
		wake(p.urgent)
	case !p.awaited:
		return time.Time{}, nil
	case !p.inSync:
		wake(l.inSyncChanged)
	}
	// Whatever waits for it now began to after that round was taken.
	return passed.takenAt.Add(stallTimeout), nil
}

func (l *Leader) endSession(p *peer, reason error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p.ended, p.queues, p.keys = reason, nil, nil
	wake(l.inSyncChanged)
}

// keepInSyncSet stores the set of followers in sync whenever it changes, until Close.
func (l *Leader) keepInSyncSet() {
	var stored []string
	for {
		select {
		case <-l.inSyncChanged:
		case <-l.lifetime.Done():
			return
		}
		var members, leaving []*peer
		var nodes []string
		complete := l.uncopied() == nil
		l.mu.Lock()
		for _, p := range l.peers {
			if p.ended != nil && !p.isReleased() {
				leaving = append(leaving, p)
			} else if p.ended == nil && p.awaited && p.answered >= p.joinTicket && complete {
				members, nodes = append(members, p), append(nodes, p.node)
			}
		}
		closed := l.closed
		l.mu.Unlock()
		if closed {
			return
		}
		if l.Term != nil && !slices.Equal(nodes, stored) {
			if err := l.Term.SetInSync(l.lifetime, nodes); err != nil {
				return // the term is over
			}
		}
		stored = nodes
		l.applyInSyncSet(members, leaving)
	}
}

// uncopied returns a queue that no follower can be in sync with, or nil.
func (l *Leader) uncopied() *broker.Queue {
	if i := slices.IndexFunc(l.unopened, (*broker.Queue).Exists); i >= 0 {
		return l.unopened[i]
	}
	return nil
}

func (l *Leader) applyInSyncSet(members, leaving []*peer) {
	l.holdPublishers(len(members))
	var joined []*peer
	l.mu.Lock()
	for _, p := range members {
		if !p.inSync {
			p.inSync, joined = true, append(joined, p)
			wake(p.urgent)
		}
	}
	for _, p := range leaving {
		p.awaited, p.inSync = false, false
		close(p.released)
	}
	l.releaseAndUnlock()
	for _, p := range joined {
		l.Logger.Info("a follower is in sync", "follower", p.name)
	}
	for _, p := range leaving {
		l.Logger.Warn("going on without a follower", "follower", p.name, "reason", p.ended)
	}
}

func (l *Leader) holdPublishers(followers int) {
	var reason string
	if 1+followers < l.MinCopies {
		reason = fmt.Sprintf("too few copies: %d in sync, and %d are needed (replication.min_copies)", 1+followers, l.MinCopies)
	}
	l.broker.HoldPublishers(reason)
}

// Status describes the leader and its followers.
func (l *Leader) Status() *api.Replication {
	status := &api.Replication{Name: l.Name, Role: api.RoleLeader, Epoch: l.identity.Epoch, Leader: l.Name, InSync: true, MinCopies: l.MinCopies}
	if q := l.uncopied(); q != nil {
		status.LastError = fmt.Sprintf("no follower is in sync, since %s cannot be opened; mend it, or delete it", q)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.peers {
		follower := api.Follower{Name: p.name, Address: p.address, State: p.state(), LagBytes: max(l.written-p.copiedBytes, 0)}
		follower.InSync = p.inSync && p.ended == nil
		oldest := p.changedAt
		for _, b := range slices.Backward(p.unanswered) {
			oldest = cmp.Or(b.changedAt, oldest)
		}
		if !oldest.IsZero() {
			follower.LagSeconds = time.Since(oldest).Round(time.Millisecond).Seconds()
		}
		status.Followers = append(status.Followers, follower)
	}
	order.Stable(status.Followers, func(a, b api.Follower) int { return cmp.Compare(a.Name, b.Name) })
	return status
}

func (p *peer) state() string {
	switch {
	case errors.Is(p.ended, errStalled):
		return "stalled"
	case p.ended != nil:
		return "disconnected"
	case p.inSync:
		return "in sync"
	default:
		return "catching up"
	}
}
