package amqp

import (
	"errors"
	"fmt"
	"strconv"
)

// ErrIncomplete reports that a buffer holds only part of a frame. It is never
// wrapped, so == finds it.
var ErrIncomplete = errors.New("amqp: incomplete frame")

// ReplyCode says why a channel or connection closed, or a message came back.
type ReplyCode uint16

// The reply codes of AMQP 0-9-1.
const (
	ReplySuccess       ReplyCode = 200
	ContentTooLarge    ReplyCode = 311
	NoRoute            ReplyCode = 312
	NoConsumers        ReplyCode = 313
	ConnectionForced   ReplyCode = 320
	InvalidPath        ReplyCode = 402
	AccessRefused      ReplyCode = 403
	NotFound           ReplyCode = 404
	ResourceLocked     ReplyCode = 405
	PreconditionFailed ReplyCode = 406
	FrameError         ReplyCode = 501
	SyntaxError        ReplyCode = 502
	CommandInvalid     ReplyCode = 503
	ChannelError       ReplyCode = 504
	UnexpectedFrame    ReplyCode = 505
	ResourceError      ReplyCode = 506
	NotAllowed         ReplyCode = 530
	NotImplemented     ReplyCode = 540
	InternalError      ReplyCode = 541
)

var replyCodeNames = map[ReplyCode]string{
	ReplySuccess:       "REPLY_SUCCESS",
	ContentTooLarge:    "CONTENT_TOO_LARGE",
	NoRoute:            "NO_ROUTE",
	NoConsumers:        "NO_CONSUMERS",
	ConnectionForced:   "CONNECTION_FORCED",
	InvalidPath:        "INVALID_PATH",
	AccessRefused:      "ACCESS_REFUSED",
	NotFound:           "NOT_FOUND",
	ResourceLocked:     "RESOURCE_LOCKED",
	PreconditionFailed: "PRECONDITION_FAILED",
	FrameError:         "FRAME_ERROR",
	SyntaxError:        "SYNTAX_ERROR",
	CommandInvalid:     "COMMAND_INVALID",
	ChannelError:       "CHANNEL_ERROR",
	UnexpectedFrame:    "UNEXPECTED_FRAME",
	ResourceError:      "RESOURCE_ERROR",
	NotAllowed:         "NOT_ALLOWED",
	NotImplemented:     "NOT_IMPLEMENTED",
	InternalError:      "INTERNAL_ERROR",
}

// String returns the name that starts a reply text, such as "NOT_FOUND", or the
// number of a code that has none.
func (c ReplyCode) String() string {
	if name, ok := replyCodeNames[c]; ok {
		return name
	}
	return strconv.Itoa(int(c))
}

// ClosesConnection reports whether an error with this code ends the whole
// connection rather than one channel.
func (c ReplyCode) ClosesConnection() bool {
	return c == ConnectionForced || c == InvalidPath || c >= FrameError
}

// Error is a fault to report to the peer in channel.close or connection.close.
type Error struct {
	Code ReplyCode
	Text string // the cause, without the name of the code
}

// Errorf returns an Error whose text is formatted as by [fmt.Sprintf].
func Errorf(code ReplyCode, format string, args ...any) *Error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// Error returns the reply text in the form that clients expect, such as
// "NOT_FOUND - no queue 'q'".
func (e *Error) Error() string {
	return e.Code.String() + " - " + e.Text
}
