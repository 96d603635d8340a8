// Package client is runnel as a client of any AMQP 0-9-1 broker, through
// amqp091-go: connecting, publishing lines, and reading a stream.
//
// No error or string that it makes holds a password.
package client
