package access

import (
	"context"
	"crypto/tls"
	"net/netip"
	"strings"

	"runnel/internal/broker/errs"
)

var (
	// ErrRemoteGuest refuses guest from another machine, whatever the password.
	ErrRemoteGuest = errs.Forbidden.Errorf("user 'guest' may connect only from the broker's own machine (loopback); add a user there with: runnel users add NAME")
	// ErrBusy says that the password was not checked in time. It may be right.
	ErrBusy = errs.Unavailable.Errorf("too many logins are waiting for their passwords to be checked; try again")
)

// Login returns the user that a name and a password prove. An unknown name and a
// wrong password take the same time and get the same error. from is the client's
// address; an invalid one counts as remote. If ctx ends first it returns ErrBusy.
func (d *Directory) Login(ctx context.Context, name, password string, from netip.Addr) (User, error) {
	if err := checkOrigin(name, from); err != nil {
		return User{}, err
	}
	user, _ := d.User(name)
	right, err := processVerifier().verify(ctx, from.Unmap().String(), name, user.Password, password)
	if err != nil {
		return User{}, ErrBusy
	}
	// The user may have changed during the wait.
	if current, _ := d.User(name); right && current.Password == user.Password {
		return current, nil
	}
	return User{}, errs.Forbidden.Errorf("login was refused for user %.64q: wrong name or password", name)
}

// LoginByCertificate returns the user that a verified client certificate names: by
// its whole subject, as RFC 4514 writes it, or else by its common name.
func (d *Directory) LoginByCertificate(state *tls.ConnectionState, from netip.Addr) (User, error) {
	if !HasCertificate(state) {
		return User{}, errs.Forbidden.Errorf("EXTERNAL needs TLS with a client certificate that tls.client_ca_file vouches for")
	}
	subject := state.VerifiedChains[0][0].Subject
	names := []string{subject.String()}
	if !strings.Contains(subject.CommonName, "=") { // it could pass for another's whole subject
		names = append(names, subject.CommonName)
	}
	for _, name := range names {
		if user, ok := d.User(name); ok {
			if err := checkOrigin(name, from); err != nil {
				return User{}, err
			}
			return user, nil
		}
	}
	return User{}, errs.Forbidden.Errorf("no user is named after the certificate %.100q; add its common name with: runnel users add NAME", names[0])
}

// HasCertificate reports whether the client has proved a certificate. state may be nil.
func HasCertificate(state *tls.ConnectionState) bool {
	return state != nil && len(state.VerifiedChains) > 0 && len(state.VerifiedChains[0]) > 0
}

func checkOrigin(name string, from netip.Addr) error {
	if name == Guest && !from.Unmap().IsLoopback() {
		return ErrRemoteGuest
	}
	return nil
}
