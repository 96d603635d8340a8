// Package policy holds a broker's policies and runtime parameters: what is valid, how
// they are stored, and which policies apply to a queue or an exchange. How a policy's
// keys rank against a queue's arguments is for [settings.ResolveQueue] to say.
//
// Keys, matching and precedence are RabbitMQ's.
package policy
