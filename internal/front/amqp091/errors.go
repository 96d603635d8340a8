package amqp091

import (
	"errors"

	"runnel/amqp"
	"runnel/internal/broker/errs"
)

// replyCodes has the code for each kind of error that the broker returns.
var replyCodes = map[errs.Kind]amqp.ReplyCode{
	errs.Invalid:     amqp.PreconditionFailed,
	errs.Malformed:   amqp.SyntaxError,
	errs.NotFound:    amqp.NotFound,
	errs.Forbidden:   amqp.AccessRefused,
	errs.NoEntry:     amqp.NotAllowed,
	errs.Locked:      amqp.ResourceLocked,
	errs.Exhausted:   amqp.ResourceError,
	errs.Unavailable: amqp.ConnectionForced,
	errs.Internal:    amqp.InternalError,
}

// asFault returns what to tell the client of an error, if it is meant for one.
func asFault(err error) (*amqp.Error, bool) {
	if refusal, ok := errors.AsType[*errs.Error](err); ok {
		return &amqp.Error{Code: replyCodes[refusal.Kind], Text: refusal.Text}, true
	}
	return errors.AsType[*amqp.Error](err)
}
