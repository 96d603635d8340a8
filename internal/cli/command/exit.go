package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Exit statuses. check gives 1 and 2 its own meanings.
const (
	ExitOK          = 0
	ExitFailure     = 1
	ExitUsage       = 2
	ExitUnreachable = 3 // no broker answered, or it would not let us in
	ExitNotFound    = 4 // the queue, user or other thing named does not exist
	ExitInterrupted = 130
)

// A statusError ends a command with a status other than ExitFailure, or without a message.
type statusError struct {
	status int
	cause  error
}

// WithStatus sets the exit status. A nil cause prints nothing, for a command that has said it all.
func WithStatus(status int, cause error) error { return statusError{status, cause} }

// ExitStatus returns the status that a command's error ends the process with.
func ExitStatus(err error) int {
	if coded, ok := errors.AsType[statusError](err); ok {
		return coded.status
	}
	return ExitFailure
}

func UsageErrorf(format string, args ...any) error {
	return WithStatus(ExitUsage, fmt.Errorf(format, args...))
}

func (e statusError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e statusError) Unwrap() error { return e.cause }

var ErrInterrupted = WithStatus(ExitInterrupted, errors.New("interrupted"))

// UntilInterrupted returns a context that Ctrl-C or SIGTERM ends with ErrInterrupted.
func (c Call) UntilInterrupted() (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	c.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		select {
		case <-signals:
			cancel(ErrInterrupted)
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
