package broker

import (
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
)

// usage is what a user's connections take of its limits. sessionSet.mu guards it.
type usage struct{ connections, channels int }

// join counts a session against the limits of its user and its virtual host. The caller holds mu.
func (set *sessionSet) join(s *Session) error {
	v, used := s.vhost, set.byUser[s.user]
	user, _ := v.broker.access.User(s.user)
	vhostLimit, vhostFull := v.Info().Limits.Reached(access.MaxConnections, v.connections)
	userLimit, userFull := user.Limits.Reached(access.MaxConnections, used.connections)
	switch {
	case !vhostFull && !userFull:
	case set.takesOver(s) && (!vhostFull || vhostLimit > 0) && (!userFull || userLimit > 0):
	case vhostFull:
		return errs.Exhausted.Errorf("access to vhost %s refused for user %s: connection limit (%d) is reached", errs.Quote(v.name), errs.Quote(s.user), vhostLimit)
	default:
		return errs.Exhausted.Errorf("connection refused for user %s: user connection limit (%d) is reached", errs.Quote(s.user), userLimit)
	}
	used.connections++
	v.connections++
	set.all[s], set.byUser[s.user] = struct{}{}, used
	return nil
}

// takesOver reports whether a session will end an earlier one of its client, which a dead link may have left.
func (set *sessionSet) takesOver(s *Session) bool {
	if s.clientID == "" {
		return false
	}
	for other := range set.all {
		if other.clientID == s.clientID && other.vhost == s.vhost && other.user == s.user {
			return true
		}
	}
	return false
}

// leave undoes join, if the session had joined.
func (set *sessionSet) leave(s *Session) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if _, joined := set.all[s]; !joined {
		return
	}
	delete(set.all, s)
	s.vhost.connections--
	used := set.byUser[s.user]
	set.byUser[s.user] = usage{used.connections - 1, used.channels - s.channels}
	if used.connections == 1 {
		delete(set.byUser, s.user)
	}
}

// OpenChannel counts a channel of a session that has a client, or refuses it for the user's limit.
func (s *Session) OpenChannel() error { return s.countChannels(1) }

// CloseChannel undoes that. Close does so for those that are left.
func (s *Session) CloseChannel() { _ = s.countChannels(-1) }

func (s *Session) countChannels(change int) error {
	b := s.vhost.broker
	b.sessions.mu.Lock()
	defer b.sessions.mu.Unlock()
	used := b.sessions.byUser[s.user]
	user, _ := b.access.User(s.user)
	if limit, reached := user.Limits.Reached(access.MaxChannels, used.channels); reached && change > 0 {
		return errs.NoEntry.Errorf("number of channels opened for user %s has reached the maximum allowed user limit of %d", errs.Quote(s.user), limit)
	}
	s.channels, used.channels = s.channels+change, used.channels+change
	b.sessions.byUser[s.user] = used
	return nil
}

// checkQueueLimit refuses one more queue. The broker's own do not count. The caller holds catalog.mu.
func (v *VHost) checkQueueLimit(name string) error {
	limit, reached := v.Info().Limits.Reached(access.MaxQueues, len(v.queues))
	if !reached {
		return nil
	}
	count := 0
	for _, q := range v.queues {
		if !q.internal && !q.def.Temporary {
			count++
		}
	}
	if int64(count) >= limit {
		return errs.Invalid.Errorf("cannot declare queue %s: queue limit in vhost %s (%d) is reached", errs.Quote(name), errs.Quote(v.name), limit)
	}
	return nil
}
