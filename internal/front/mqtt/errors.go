package mqtt

import (
	"errors"
	"strings"

	"runnel/internal/broker/errs"
	"runnel/internal/mqtt/packet"
)

var (
	errShutdown = packet.ShuttingDown.Errorf("the broker is shutting down")
	// errDisconnected is the client's DISCONNECT.
	errDisconnected = errors.New("the client has disconnected")
	errLeft         = errors.New("the client left while it was kept waiting")
	errStalled      = errors.New("the client does not read what it asks for")
)

var reasons = map[errs.Kind]packet.Reason{
	errs.Invalid:     packet.ImplementationSpecific,
	errs.Malformed:   packet.Malformed,
	errs.NotFound:    packet.ImplementationSpecific,
	errs.Forbidden:   packet.NotAuthorized,
	errs.NoEntry:     packet.NotAuthorized,
	errs.Locked:      packet.ImplementationSpecific,
	errs.Exhausted:   packet.QuotaExceeded,
	errs.Unavailable: packet.ServerUnavailable,
	errs.Internal:    packet.Unspecified,
}

// asFault returns what to tell the client, or nil if the error is none for it.
func asFault(err error) *packet.Error {
	if fault, ok := errors.AsType[*errs.Error](err); ok {
		return &packet.Error{Reason: reasons[fault.Kind], Text: fault.Text}
	}
	fault, _ := errors.AsType[*packet.Error](err)
	return fault
}

// asQuotaFault is for the error of a write. Its messages have passed every check, so a refusal means a limit.
func asQuotaFault(err error) error {
	if fault, ok := errors.AsType[*errs.Error](err); ok && fault.Kind == errs.Invalid {
		return packet.QuotaExceeded.Errorf("%s", fault.Text)
	}
	return err
}

// reasonIn returns a code that the standard allows in a type of packet.
func reasonIn(t packet.Type, reason packet.Reason) packet.Reason {
	switch {
	case reason == packet.ShuttingDown && t == packet.TypeConnack:
		return packet.ServerUnavailable
	case t == packet.TypeConnack && (reason == packet.SessionTakenOver || reason == packet.AdministrativeAction):
		return packet.Unspecified
	case reason == packet.ServerUnavailable && t != packet.TypeConnack:
		return packet.Unspecified
	}
	return reason
}

const (
	maxReasonBytes = 512
	// reasonOverheadBytes is the most that a packet has besides its reason string and its list of codes.
	reasonOverheadBytes = 16
)

// explanation returns the reason string for a packet with so many codes, if the client takes one.
func (c *connection) explanation(t packet.Type, text string, codes int) packet.Properties {
	text = strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), maxReasonBytes)], "\x00", ""), "")
	wanted := !c.noProblemInfo || t == packet.TypeConnack || t == packet.TypeDisconnect
	if !wanted || text == "" || c.maxPacketBytes > 0 && len(text)+codes+reasonOverheadBytes > c.maxPacketBytes {
		return nil
	}
	return packet.Properties(nil).WithString(packet.ReasonString, text)
}

// takes reports whether a packet is within the client's limit.
func (c *connection) takes(whole []byte) bool {
	return c.maxPacketBytes == 0 || len(whole) <= c.maxPacketBytes
}

// PlainRefusal is for a client without TLS on a port that needs it, whose first bytes
// do not say its version. All versions read it as a refusal.
func PlainRefusal() []byte {
	return (&packet.Connack{Reason: packet.ServerUnavailable}).Append(nil, packet.V311)
}
