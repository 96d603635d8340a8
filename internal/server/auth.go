package server

import (
	"crypto/subtle"
	"net"
	"strings"

	"runnel/amqp"
)

// guest is the only user, and its password is its name.
const guest = "guest"

// authenticate returns the user that a login proves. Its errors never hold the password.
func authenticate(mechanism, response string, peer net.Addr) (string, error) {
	user, password, err := credentials(mechanism, response)
	if err != nil {
		return "", err
	}
	if user != guest || subtle.ConstantTimeCompare([]byte(password), []byte(guest)) != 1 {
		return "", amqp.Errorf(amqp.AccessRefused, "login was refused for user %.64q: wrong name or password", user)
	}
	if !isLoopback(peer) {
		return "", amqp.Errorf(amqp.AccessRefused, "user 'guest' may connect only from this machine (loopback)")
	}
	return user, nil
}

func isLoopback(peer net.Addr) bool {
	tcp, ok := peer.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

func credentials(mechanism, response string) (user, password string, err error) {
	switch mechanism {
	case "PLAIN":
		// The first part is the identity to act as, which clients leave empty.
		parts := strings.SplitN(response, "\x00", 3)
		if len(parts) != 3 {
			return "", "", amqp.Errorf(amqp.AccessRefused, "the PLAIN response must be a name and a password, each after a zero byte")
		}
		return parts[1], parts[2], nil
	case "AMQPLAIN":
		var fields [2]string
		for i, key := range [...]string{"LOGIN", "PASSWORD"} {
			value, _ := amqp.Table(response).Lookup(key)
			text, ok := value.Bytes()
			if !ok {
				return "", "", amqp.Errorf(amqp.AccessRefused, "the AMQPLAIN response has no string %s", key)
			}
			fields[i] = string(text)
		}
		return fields[0], fields[1], nil
	default:
		return "", "", amqp.Errorf(amqp.AccessRefused, "login mechanism %.64q is not supported; use PLAIN or AMQPLAIN", mechanism)
	}
}
