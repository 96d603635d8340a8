package client

import (
	"crypto/tls"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// A Route is an Endpoint worked out, for a client that speaks frames itself.
type Route struct {
	Address string      // HOST:PORT
	TLS     *tls.Config // nil for a plain connection
	VHost   string
	Login   amqp091.Authentication // the first that the URL offers
}

// Route reads the URL and the certificates, without connecting.
func (e Endpoint) Route() (Route, error) {
	uri, err := e.resolve()
	if err != nil {
		return Route{}, err
	}
	offered, err := logins(uri)
	if err != nil {
		return Route{}, err
	}
	secure, err := tlsConfig(uri)
	return Route{Address: address(uri), TLS: secure, VHost: uri.Vhost, Login: offered[0]}, err
}
