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
func (h *Handler) logIn(r *Request) error {
	if r.OnSocket {
		r.User = access.User{Tags: []string{access.TagAdministrator}}
		return nil
	}
	if fromOtherSite(r.Request) {
		return Forbidden("a page from another site may not use this API")
	}
	if r.Directory == nil {
		return api.Errorf(http.StatusServiceUnavailable, "this node does not know the users yet; try again")
	}
	name, password, hasPassword := r.BasicAuth()
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // an invalid address counts as remote
	var err error
	switch {
	case hasPassword:
		ctx, cancel := context.WithTimeout(r.Context(), loginTimeout)
		defer cancel()
		r.User, err = r.Directory.Login(ctx, name, password, from.Addr())
	case access.HasCertificate(r.TLS):
		r.User, err = r.Directory.LoginByCertificate(r.TLS, from.Addr())
	default:
		return r.challenge("log in with a user's name and password (HTTP Basic)")
	}
	if err == nil && r.User.Name == access.Guest {
		err = checkLocal(r.Request)
	}
	if err == nil {
		return nil
	}
	reason := Explain(err).Reason
	h.refusals.note(h.Logger, r.RemoteAddr, reason)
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
	r.Writer.Header().Set("WWW-Authenticate", `Basic realm="runnel", charset="UTF-8"`)
	return api.Errorf(http.StatusUnauthorized, "%s", reason)
}

// checkLocal refuses what comes over loopback on behalf of somebody else: a
// reverse proxy's client, or a web page whose own host name has been pointed
// at this machine (DNS rebinding). Both know guest's password.
func checkLocal(r *http.Request) error {
	if wire.IsForwarded(r.Header) {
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
