package cli

import "fmt"

// Exit statuses. check gives 1 and 2 its own meanings.
const (
	exitOK          = 0
	exitFailure     = 1
	exitUsage       = 2
	exitUnreachable = 3 // no broker answered, or it would not let us in
	exitNotFound    = 4 // the queue, user or other thing named does not exist
	exitInterrupted = 130
)

// A statusError ends a command with a status other than exitFailure, or without a message.
type statusError struct {
	status int
	cause  error
}

// withStatus sets the exit status. A nil cause prints nothing, for a command that has said it all.
func withStatus(status int, cause error) error { return statusError{status, cause} }

func usageErrorf(format string, args ...any) error {
	return withStatus(exitUsage, fmt.Errorf(format, args...))
}

func (e statusError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e statusError) Unwrap() error { return e.cause }
