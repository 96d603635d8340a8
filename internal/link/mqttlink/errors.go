package mqttlink

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"runnel/internal/mqtt/packet"
)

// Refusal is a login or a subscription that the far side does not allow.
type Refusal struct {
	Reason packet.Reason
	text   string
}

func (r *Refusal) Error() string { return r.text }

// Lasting reports whether somebody must change something before another try can work.
func (r *Refusal) Lasting() bool {
	switch r.Reason {
	case packet.Unspecified, packet.ServerUnavailable, packet.ServerBusy, packet.QuotaExceeded:
		return false
	}
	return true
}

// VersionError is a login that may have failed over the version of MQTT.
type VersionError struct {
	// Certain says that the far side has said so.
	Certain bool
	cause   error
}

func (e *VersionError) Error() string { return e.cause.Error() }
func (e *VersionError) Unwrap() error { return e.cause }

// Goodbye is the far side's DISCONNECT.
type Goodbye struct {
	// Why is the reason in words.
	Why string
	// OverMessage says that a message may be the cause, and Lasting that it will be again.
	OverMessage, Lasting bool
}

func (g *Goodbye) Error() string { return "the far side closed the connection: " + g.Why }

func goodbyeOf(last *packet.Disconnect) *Goodbye {
	g := &Goodbye{Why: explain(last.Reason, last.Properties), Lasting: isForGood(last.Reason)}
	g.OverMessage = g.Lasting || last.Reason == packet.Unspecified || last.Reason == packet.QuotaExceeded
	if last.Reason == packet.SessionTakenOver {
		g.Why += "; another client has this client ID, and each link needs its own (client_id)"
	}
	return g
}

// isForGood reports whether a message that is refused with that code would be refused again.
func isForGood(reason packet.Reason) bool {
	switch reason {
	case packet.Malformed, packet.ProtocolError, packet.ImplementationSpecific, packet.NotAuthorized,
		packet.BadTopic, packet.PacketTooLarge, packet.BadPayloadFormat, packet.RetainUnsupported:
		return true
	}
	return false
}

// explain quotes what the far side adds in words.
func explain(reason packet.Reason, properties packet.Properties) string {
	text := reason.Describe()
	if said, found := properties.Find(packet.ReasonString); found {
		text += fmt.Sprintf(": %.300q", said.Data)
	}
	if other, found := properties.Find(packet.ServerReference); found {
		text += fmt.Sprintf(", naming the server %.300q", other.Data)
	}
	return text
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

var errHungUp = errors.New("the connection was closed, with no reason given")

func lost(err error) error {
	if isHangUp(err) {
		return errHungUp
	}
	return fmt.Errorf("the connection was lost: %w", err)
}

// ErrMalformed is in the error for a far side that breaks the protocol.
var ErrMalformed = errors.New("the far side breaks the rules of MQTT")

func malformed(err error) error { return fmt.Errorf("%w: %w", ErrMalformed, err) }

func unasked(kind packet.Type) error { return malformed(fmt.Errorf("it has sent %s unasked", kind)) }
