package admin

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"runnel/internal/front/admin/web"
)

const snapshot = "GET /page/snapshot"

func anonymous(r *http.Request) { r.Header.Del("Authorization") }

// logIn uses the form. What it returns leaves guest's password in a request, as a browser that remembers it would.
func (r *rig) logIn(user string) func(*http.Request) {
	r.Helper()
	got := r.send("POST /page/session", `{"name":"`+user+`","password":"guest"}`, anonymous)
	if cookie := got.Header().Get("Set-Cookie"); cookie != "" {
		r.Errorf("every port of the host would get %s", cookie)
	}
	return withHeader(web.SessionHeader, decoded[struct{ Token string }](got).Token)
}

func TestTheLoginFormSaysWhyItRefuses(t *testing.T) {
	r := newRig(t)
	r.addUser("sensor", "")
	const asGuest = `{"name":"guest","password":"guest"}`
	for _, refused := range []answer{
		r.send("POST /page/session", `{"name":"guest","password":"wrong"}`).expect(401, "wrong name or password"),
		r.send("POST /page/session", `{"name":"nobody","password":"guest"}`).expect(401, "wrong name or password"),
		r.send("POST /page/session", "").expect(401, "wrong name or password"),
		r.send("POST /page/session", `{"name":"sensor","password":"guest"}`).expect(403, "has no role", "runnel users role"),
		r.send("POST /page/session", asGuest, withHeader("X-Forwarded-For", "192.0.2.7")).expect(401, "own machine"),
		r.send("POST /page/session", asGuest, withHeader("Origin", "http://localhost:8080")).expect(403, "another site"),
		r.send("POST /page/session", strings.Repeat(" ", 17<<10)+asGuest).expect(413),
		r.send(snapshot, "", withHeader(web.SessionHeader, "")).expect(401),
		r.send(snapshot, "", withHeader(web.SessionHeader, "made up")).expect(401, "session has ended"),
	} {
		if challenge := refused.Header().Get("WWW-Authenticate"); strings.Contains(challenge, "Basic") {
			t.Errorf("%s would bring up the browser's own box: %s", refused.Body, challenge)
		}
	}
}

func TestASessionOpensOnlyThePageAndEndsWithALogout(t *testing.T) {
	r := newRig(t)
	r.addUser("ann", "administrator")
	session, other := r.logIn("ann"), r.logIn("ann")
	r.send(snapshot, "", session).expect(200, `"user":"ann"`)
	r.send("PUT /page/queue?vhost=%2F&queue=..", "", session).expect(201)
	for _, to := range routes() {
		if to.Needs&web.Public == 0 && !strings.HasPrefix(string(to.Path), "/page/") {
			r.send(filled(&to), "", session, anonymous).expect(401)
		}
	}
	r.send(snapshot, "", session, withHeader("Sec-Fetch-Site", "same-site")).expect(403, "another site")

	r.send("DELETE /page/session", "", session).expect(204)
	r.send(snapshot, "", session).expect(401, "session has ended")
	r.send(snapshot, "", other).expect(200)
}

func TestACertificateNeedsNoForm(t *testing.T) {
	r := newRig(t)
	r.addUser("panel", "monitoring")
	certificate := func(r *http.Request) {
		r.TLS = &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{Subject: pkix.Name{CommonName: "panel"}}}}}
	}
	r.send(snapshot, "", certificate, withHeader(web.SessionHeader, "")).expect(200, `"user":"panel"`)
	r.send(snapshot, "", certificate, r.logIn("guest")).expect(200, `"user":"guest"`)
}

func TestGuestsSessionIsAsLocalAsItsPassword(t *testing.T) {
	r := newRig(t)
	session := r.logIn("guest")
	r.send(snapshot, "", session, func(r *http.Request) { r.RemoteAddr = "192.0.2.7:1" }).expect(401, "own machine")
	r.send(snapshot, "", session, func(r *http.Request) { r.Host = "rebound.example" }).expect(401, "localhost")
	r.send(snapshot, "", session).expect(200)
}

func TestASessionEndsWhenItsUserChanges(t *testing.T) {
	r := newRig(t)
	r.addUser("ann", "monitoring")
	r.addUser("bob", "monitoring")
	bystander := r.logIn("bob")
	for i, change := range []func(){
		func() {
			r.send("PUT /api/users/ann", `{"tags":"administrator"}`).expect(204)
			r.send("PUT /api/users/ann", `{"tags":"monitoring"}`).expect(204)
		},
		func() {
			r.send("DELETE /api/users/ann", "").expect(204)
			r.addUser("ann", "monitoring")
		},
		func() { r.send("PUT /api/users/ann", `{"password":"another"}`).expect(204) },
	} {
		session := r.logIn("ann")
		r.send("PUT /api/users/ann", `{"tags":"monitoring"}`).expect(204) // as an import of the same file does
		r.send("PUT /api/user-limits/ann/max-channels", fmt.Sprintf(`{"value":%d}`, i+1)).expect(204)
		r.send(snapshot, "", session).expect(200)
		change()
		r.send(snapshot, "", session).expect(401, "password or role has changed")
	}
	r.send(snapshot, "", bystander).expect(200)
}
