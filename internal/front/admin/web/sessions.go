package web

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"slices"
	"sync"
	"time"

	"runnel/internal/broker/access"
)

// SessionHeader carries the page's token. A cookie would not do: browsers send one to every
// port of a host, and add it to requests that other pages make.
const SessionHeader = "X-Runnel-Session"

const (
	maxSessions, maxSessionsOfUser = 256, 16
	// sessionIdleLimit outlasts a night, in which a hidden tab asks for nothing.
	sessionIdleLimit = 24 * time.Hour
)

var (
	errNoSession   = errors.New("your session has ended: the broker has restarted, or it was unused for a day, or you logged out")
	errUserChanged = errors.New("your session has ended, since your password or role has changed, or your user was deleted")
)

// session is one login to the page.
type session struct {
	// digest is of the token, so that the time of a comparison says nothing of that.
	digest [sha256.Size]byte
	// user and revision are as they were at the login.
	user     access.User
	revision uint64
	// usedAt is only ever subtracted, which goes by the clock that never steps.
	usedAt time.Time
}

// sessions are kept in memory alone.
type sessions struct {
	mu sync.Mutex
	// all are in the order of their last use.
	all []session
}

// begin returns the token of a new session.
func (s *sessions) begin(directory *access.Directory, user access.User) string {
	token := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(each session) bool { return each.check(directory) != nil })
	s.makeRoom(user.Name)
	s.all = append(s.all, session{sha256.Sum256([]byte(token)), user, directory.Revision(user.Name), time.Now()})
	return token
}

// makeRoom takes from whoever has most, so that one user's logins do not end everybody's.
func (s *sessions) makeRoom(newcomer string) {
	held, most := map[string]int{}, 0
	for i := range s.all {
		name := s.all[i].user.Name
		held[name]++
		most = max(most, held[name])
	}
	oldest := -1
	switch {
	case held[newcomer] >= maxSessionsOfUser, len(s.all) >= maxSessions && held[newcomer] == most:
		oldest = slices.IndexFunc(s.all, func(each session) bool { return each.user.Name == newcomer })
	case len(s.all) >= maxSessions:
		oldest = slices.IndexFunc(s.all, func(each session) bool { return held[each.user.Name] == most })
	}
	if oldest >= 0 {
		s.all = slices.Delete(s.all, oldest, oldest+1)
	}
}

// use returns the token's user.
func (s *sessions) use(directory *access.Directory, token string) (access.User, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, exists := s.take(token)
	if !exists {
		return access.User{}, errNoSession
	}
	if err := found.check(directory); err != nil {
		return access.User{}, err
	}
	found.usedAt = time.Now()
	s.all = append(s.all, found)
	return found.user, nil
}

func (s *sessions) end(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.take(token)
}

// take removes the token's session. The caller holds mu.
func (s *sessions) take(token string) (found session, exists bool) {
	digest := sha256.Sum256([]byte(token))
	i := slices.IndexFunc(s.all, func(each session) bool { return each.digest == digest })
	if i >= 0 {
		found = s.all[i]
		s.all = slices.Delete(s.all, i, i+1)
	}
	return found, i >= 0
}

// check says why the session is over. The revision shows a change that has been undone since,
// and the rest one that came with a whole new directory, as on a follower.
func (s *session) check(directory *access.Directory) error {
	now, exists := directory.User(s.user.Name)
	switch {
	case time.Since(s.usedAt) > sessionIdleLimit:
		return errNoSession
	case !exists, now.Password != s.user.Password, !slices.Equal(now.Tags, s.user.Tags), directory.Revision(s.user.Name) != s.revision:
		return errUserChanged
	}
	return nil
}
