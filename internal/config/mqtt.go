package config

import (
	"time"

	"runnel/internal/units"
)

// MQTT is the [mqtt] section.
type MQTT struct {
	Addr, TLSAddr string        // "" turns each off
	AnonymousUser string        // "" refuses clients with no login
	SessionExpiry time.Duration // for versions before 5; 0 is never
}

func (m *MQTT) settings() []setting {
	return []setting{
		{"mqtt.addr", optionalAddrField(&m.Addr, "1883")},
		{"mqtt.tls_addr", optionalAddrField(&m.TLSAddr, "8883")},
		{"mqtt.anonymous_user", orEmpty(&m.AnonymousUser, nameField(&m.AnonymousUser))},
		{"mqtt.session_expiry", orZero(&m.SessionExpiry, secondsField(&m.SessionExpiry, 100*units.Year))},
	}
}
