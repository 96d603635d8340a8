package packet

import "fmt"

// Reason is a reason code of version 5. In a SUBACK, 0 to 2 are the QoS that was granted.
type Reason byte

const (
	Success                Reason = 0x00
	DisconnectWithWill     Reason = 0x04
	NoMatchingSubscribers  Reason = 0x10
	NoSubscriptionExisted  Reason = 0x11
	Unspecified            Reason = 0x80
	Malformed              Reason = 0x81
	ProtocolError          Reason = 0x82
	ImplementationSpecific Reason = 0x83
	UnsupportedVersion     Reason = 0x84
	BadClientID            Reason = 0x85
	BadLogin               Reason = 0x86
	NotAuthorized          Reason = 0x87
	ServerUnavailable      Reason = 0x88
	ServerBusy             Reason = 0x89
	Banned                 Reason = 0x8A
	ShuttingDown           Reason = 0x8B
	BadAuthMethod          Reason = 0x8C
	KeepAliveTimeout       Reason = 0x8D
	SessionTakenOver       Reason = 0x8E
	BadFilter              Reason = 0x8F
	BadTopic               Reason = 0x90
	IDNotFound             Reason = 0x92
	ReceiveMaximumExceeded Reason = 0x93
	BadTopicAlias          Reason = 0x94
	PacketTooLarge         Reason = 0x95
	QuotaExceeded          Reason = 0x97
	AdministrativeAction   Reason = 0x98
	BadPayloadFormat       Reason = 0x99
	RetainUnsupported      Reason = 0x9A
	QoSUnsupported         Reason = 0x9B
)

// failureNames are those of the codes from [Unspecified] on.
var failureNames = [...]string{
	"unspecified error", "malformed packet", "protocol error", "implementation specific error", "unsupported protocol version",
	"client ID not valid", "bad user name or password", "not authorized", "server unavailable", "server busy", "banned",
	"server shutting down", "bad authentication method", "keep-alive timeout", "session taken over", "topic filter invalid",
	"topic name invalid", "packet ID in use", "packet ID not found", "receive maximum exceeded", "topic alias invalid",
	"packet too large", "message rate too high", "quota exceeded", "administrative action", "payload format invalid",
	"retain not supported", "QoS not supported", "use another server", "server moved", "shared subscriptions not supported",
	"connection rate exceeded", "maximum connect time", "subscription identifiers not supported", "wildcard subscriptions not supported",
}

// Describe gives the code with its meaning, for a person.
func (r Reason) Describe() string {
	if r.Failed() && int(r-Unspecified) < len(failureNames) {
		return fmt.Sprintf("%s (0x%02X)", failureNames[r-Unspecified], byte(r))
	}
	return fmt.Sprintf("reason code 0x%02X", byte(r))
}

// Failed reports whether the code is one of failure.
func (r Reason) Failed() bool { return r >= Unspecified }

// Error is a fault, with the code that tells the other side of it.
type Error struct {
	Reason Reason
	Text   string
}

func (e *Error) Error() string { return e.Text }

// Errorf returns an [*Error] with this code.
func (r Reason) Errorf(format string, args ...any) error {
	return &Error{r, fmt.Sprintf(format, args...)}
}

// returnCodes are the meanings of CONNACK's codes before version 5.
var returnCodes = [...]Reason{Success, UnsupportedVersion, BadClientID, ServerUnavailable, BadLogin, NotAuthorized}

func (r Reason) returnCode() byte {
	for code, meaning := range returnCodes {
		if meaning == r {
			return byte(code)
		}
	}
	return ServerUnavailable.returnCode()
}
