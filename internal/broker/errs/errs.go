// Package errs is how the broker tells a front end that it will not or cannot do
// something. Each front end maps the kinds to its own protocol's codes.
package errs

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
)

// Kind says what sort of thing went wrong.
type Kind int

const (
	// Invalid is a request that makes no sense, conflicts with what exists, or passes a limit.
	Invalid Kind = iota
	// Malformed is a message whose properties cannot be decoded.
	Malformed
	// NotFound names something that is not there.
	NotFound
	// Forbidden is what the user, or anyone, may not do.
	Forbidden
	// NoEntry refuses a session in a virtual host.
	NoEntry
	// Locked is in use by another client.
	Locked
	// Exhausted is a want of room, which may pass.
	Exhausted
	// Unavailable says that the client cannot go on here, and should connect again.
	Unavailable
	// Internal is a failure of the disk.
	Internal
)

// Error is meant for a client. Its text holds no secret and no path.
type Error struct {
	Kind Kind
	Text string
}

func (e *Error) Error() string { return e.Text }

// Errorf returns an [*Error] of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	return &Error{k, fmt.Sprintf(format, args...)}
}

// Is reports whether err is an [*Error] of a kind.
func Is(err error, kind Kind) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Kind == kind
}

// ErrNotLeading is what a replicator answers once no copies will be made. It is no fault of the disk.
var ErrNotLeading = errors.New("this node is no longer the leader")

// Quote shortens a name for an error's text, so that the cause after it still fits.
func Quote(name string) string {
	const limit = 80
	if len(name) > limit {
		name = name[:limit] + "..."
	}
	text := strconv.Quote(name)
	return "'" + text[1:len(text)-1] + "'"
}

// Describe names a queue or an exchange in an error's text.
func Describe(what, name, vhost string) string {
	return what + " " + Quote(name) + " in vhost " + Quote(vhost)
}

// Cause leaves the path out of an error of the file system.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
