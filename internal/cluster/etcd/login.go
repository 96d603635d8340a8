package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	// loginTimeout is long because etcd hashes the password, which can take a small box seconds.
	loginTimeout = 15 * time.Second
	// refusalPause spares etcd that work while the password is wrong.
	refusalPause = 2 * time.Second
)

// login holds the token, which is fetched whenever etcd asks for one.
type login struct {
	user, password string

	mu      sync.Mutex
	token   string
	attempt *loginAttempt // under way, or refused a moment ago
}

type loginAttempt struct {
	done  chan struct{} // closed once the rest is set
	token string
	err   error
}

func needsLogin(err error) bool {
	r, ok := errors.AsType[*statusError](err)
	return ok && (r.code == codeUnauthenticated ||
		strings.Contains(r.message, "user name is empty") ||
		strings.Contains(r.message, "invalid auth token") ||
		strings.Contains(r.message, "revision of auth store is old") ||
		strings.Contains(r.message, "revision in header is old"))
}

func (l *login) current() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.token
}

// renew returns a token to replace one that was refused. Callers share one
// attempt, which goes on when they give up, so that a slow login ends some day.
func (l *login) renew(ctx context.Context, c *Client, refused string) (string, error) {
	l.mu.Lock()
	if token := l.token; token != refused {
		l.mu.Unlock()
		return token, nil
	}
	if l.attempt == nil {
		l.attempt = &loginAttempt{done: make(chan struct{})}
		go l.run(c, l.attempt)
	}
	attempt := l.attempt
	l.mu.Unlock()
	select {
	case <-attempt.done:
		return attempt.token, attempt.err
	case <-ctx.Done():
		return "", fmt.Errorf("cannot log in to etcd as %q: %w", l.user, withoutDetails(ctx.Err()))
	}
}

func (l *login) run(c *Client, attempt *loginAttempt) {
	token, err := l.authenticate(c)
	if err != nil {
		attempt.err = fmt.Errorf("cannot log in to etcd as %q: %w", l.user, err)
		close(attempt.done)
		if isFinal(err) {
			time.Sleep(refusalPause)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.attempt = nil
	if err == nil {
		l.token, attempt.token = token, token
		close(attempt.done)
	}
}

func (l *login) authenticate(c *Client) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), loginTimeout)
	defer cancel()
	body, err := json.Marshal(map[string]string{"name": l.user, "password": l.password})
	if err != nil {
		return "", err
	}
	answer, err := c.askAny(ctx, request{path: "/v3/auth/authenticate", body: body})
	if r, ok := errors.AsType[*statusError](err); ok && strings.Contains(r.message, "authentication is not enabled") {
		return "", nil // it was switched off, and the old token is in the way
	}
	if err != nil {
		return "", err
	}
	var reply struct{ Token string }
	err = json.Unmarshal(answer, &reply)
	return reply.Token, err
}
