package mqttlink

import (
	"errors"

	"runnel/internal/mqtt/packet"
)

// Versions finds out which version each far side speaks, and remembers it. The zero value is ready for use.
type Versions struct {
	known map[string]packet.Version
}

// Dial calls login, with version 5 if the far side at that address may take it, and else with 3.1.1.
//
// Some brokers only hang up on version 5, as a bad link does on anything. Version 3.1.1 loses the
// properties and may hide refusals, so it is taken only if 5 fails both before and after it has worked.
func (v *Versions) Dial(addr string, login func(packet.Version) (*Conn, error)) (c *Conn, err error) {
	defer func() {
		if err == nil {
			if v.known == nil {
				v.known = make(map[string]packet.Version)
			}
			v.known[addr] = c.Version
		}
	}()
	if version, known := v.known[addr]; known {
		c, err = login(version)
		if failure, ok := errors.AsType[*VersionError](err); ok && failure.Certain {
			delete(v.known, addr)
		}
		return c, err
	}
	c, err = login(packet.V5)
	failure, mayBeOlder := errors.AsType[*VersionError](err)
	if !mayBeOlder {
		return c, err
	}
	if c, err = login(packet.V311); err != nil || failure.Certain {
		return c, err
	}
	c.Close()
	c, err = login(packet.V5)
	if _, mayBeOlder = errors.AsType[*VersionError](err); mayBeOlder {
		return login(packet.V311)
	}
	return c, err
}
