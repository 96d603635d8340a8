package amqp091

import (
	"errors"

	"runnel/amqp"
	"runnel/internal/broker/errs"
	"runnel/internal/front/wire"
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

// errNoRoom refuses a message that the budget of half-received ones has no room for.
func errNoRoom(incoming *wire.Incoming) error {
	return amqp.Errorf(amqp.ContentTooLarge, "%s", incoming.Exhausted().Text)
}

// PlainRefusal is the answer to a client that comes to a TLS port without TLS.
func PlainRefusal() []byte {
	fault := amqp.Errorf(amqp.NotAllowed, "this port needs TLS; connect with amqps://")
	return (&amqp.ConnectionClose{Code: fault.Code, Text: fault.Error()}).Append(nil, 0)
}
