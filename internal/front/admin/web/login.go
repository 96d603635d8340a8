package web

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/front/wire"
)

const (
	// loginTimeout is how long a password may wait to be checked.
	loginTimeout = 10 * time.Second
	// refusalLogInterval keeps a scraper with an old password from filling the log.
	refusalLogInterval = 10 * time.Second
)

// logIn finds out who is asking.
func (r *Request) logIn(to *Route) error {
	if r.OnSocket {
		r.User = access.User{Tags: []string{access.TagAdministrator}}
		return nil
	}
	if err := r.checkMayLogIn(); err != nil {
		return err
	}
	// The page always sends its header, so a password that the browser remembers cannot undo a logout.
	r.fromPage = to.ForPage && len(r.Header.Values(SessionHeader)) > 0
	token := r.Header.Get(SessionHeader)
	name, password, hasPassword := r.BasicAuth()
	var err error
	switch {
	case r.fromPage && token != "":
		if r.User, err = r.Node.sessions.use(r.Directory, token); err != nil {
			return r.challenge(err.Error())
		}
	case !r.fromPage && hasPassword:
		err = r.checkPassword(name, password)
	case access.HasCertificate(r.TLS):
		r.User, err = r.Directory.LoginByCertificate(r.TLS, r.clientAddr())
	default:
		return r.challenge("log in with a user's name and password (HTTP Basic)")
	}
	return r.concludeLogin(err)
}

// BeginSession checks a password as HTTP Basic does, and returns a token for [SessionHeader].
func (r *Request) BeginSession(name, password string) (token string, err error) {
	r.fromPage = true
	if err := r.checkMayLogIn(); err != nil {
		return "", err
	}
	if err := r.concludeLogin(r.checkPassword(name, password)); err != nil {
		return "", err
	}
	if !r.May(Viewer) {
		return "", Forbidden("user '%s' has no role, which this page needs; give it one on the broker's machine with: runnel users role NAME monitoring", name)
	}
	return r.Node.sessions.begin(r.Directory, r.User), nil
}

// EndSession ends the session that the request names, if there is one.
func (r *Request) EndSession() { r.Node.sessions.end(r.Header.Get(SessionHeader)) }

// May reports whether the user's role is enough for such a route.
func (r *Request) May(n Needs) bool { return r.checkRole(n) == nil }

func (r *Request) checkMayLogIn() error {
	if fromOtherSite(r.Request) {
		return Forbidden("a page from another site may not use this API")
	}
	if r.Directory == nil {
		return api.Errorf(http.StatusServiceUnavailable, "this node does not know the users yet; try again")
	}
	return nil
}

func (r *Request) clientAddr() netip.Addr {
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // an invalid address counts as remote
	return from.Addr()
}

func (r *Request) checkPassword(name, password string) (err error) {
	ctx, cancel := context.WithTimeout(r.Context(), loginTimeout)
	defer cancel()
	r.User, err = r.Directory.Login(ctx, name, password, r.clientAddr())
	return err
}

// concludeLogin adds the rules for guest to a login's outcome, and logs and explains a refusal.
func (r *Request) concludeLogin(err error) error {
	if err == nil && r.User.Name == access.Guest {
		err = r.checkLocal()
	}
	if err == nil {
		return nil
	}
	reason := Explain(err).Reason
	r.Node.refusals.note(r.Node.Logger, r.RemoteAddr, reason)
	if errors.Is(err, access.ErrBusy) {
		return api.Errorf(http.StatusServiceUnavailable, "%s", reason)
	}
	return r.challenge(reason)
}

// fromOtherSite reports whether a browser sends the request for another site's page,
// with any password that it remembers. Only following a link is harmless.
func fromOtherSite(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	if (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document" {
		return true
	}
	return new(http.CrossOriginProtection).Check(r) != nil
}

func (r *Request) challenge(reason string) error {
	scheme := `Basic realm="runnel", charset="UTF-8"`
	if r.fromPage {
		scheme = `Session realm="runnel"` // at Basic, a browser would put its own box over the form
	}
	r.Writer.Header().Set("WWW-Authenticate", scheme)
	return api.Errorf(http.StatusUnauthorized, "%s", reason)
}

// checkLocal refuses what comes over loopback on behalf of somebody else: a
// reverse proxy's client, or a web page whose own host name has been pointed
// at this machine (DNS rebinding). Both know guest's password.
func (r *Request) checkLocal() error {
	if !r.clientAddr().Unmap().IsLoopback() || wire.IsForwarded(r.Header) {
		return access.ErrRemoteGuest
	}
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if _, err := netip.ParseAddr(host); err == nil || host == "" || host == "localhost" {
		return nil
	}
	return errs.Forbidden.Errorf("user 'guest' must ask for localhost or 127.0.0.1, not %.64q; or add a user with: runnel users add NAME", host)
}

// refusalLog logs refused logins, but not each one of a flood.
type refusalLog struct {
	mu       sync.Mutex
	loggedAt time.Time
	unlogged int
}

func (l *refusalLog) note(logger *slog.Logger, client, reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.loggedAt) < refusalLogInterval {
		l.unlogged++
		return
	}
	logger.Warn("refusing an HTTP login", "client", client, "reason", reason, "others_not_logged", l.unlogged)
	l.loggedAt, l.unlogged = time.Now(), 0
}
