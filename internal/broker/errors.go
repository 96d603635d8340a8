package broker

import (
	"errors"
	"io/fs"
	"strconv"

	"runnel/amqp"
)

func refusal(format string, args ...any) *amqp.Error {
	return amqp.Errorf(amqp.PreconditionFailed, format, args...)
}

// quoted shortens a name for a reply text, so that the cause after it still fits.
func quoted(name string) string {
	const limit = 80
	if len(name) > limit {
		name = name[:limit] + "..."
	}
	quoted := strconv.Quote(name)
	return "'" + quoted[1:len(quoted)-1] + "'"
}

// storageError logs a failure of the disk, and describes it to a client without the path.
func (b *Broker) storageError(action string, err error) error {
	if errors.Is(err, ErrNotLeading) {
		return amqp.Errorf(amqp.ConnectionForced, "could not %s: %v", action, ErrNotLeading)
	}
	b.counters.diskFailures.Add(1)
	b.logger.Error("could not "+action, "error", err)
	b.disk.checkAfter(err)
	return amqp.Errorf(amqp.InternalError, "could not %s: %s", action, cause(err))
}

// ErrNotLeading is what a Replicator answers once no copies will be made. It is no fault of the disk.
var ErrNotLeading = errors.New("this node is no longer the leader")

func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
