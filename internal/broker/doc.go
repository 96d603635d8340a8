// Package broker holds virtual hosts, their queues and their consumers. It
// knows AMQP's arguments and reply codes, but no sockets or frames. An error
// meant for a client is an *amqp.Error.
//
// Messages come in through an [Outbox], which turns the publishes of one read
// into one append for each queue, and [Confirms] says when they are safe. They
// go out through a [Consumer], which is a cursor that its connection pulls
// from: neither queues nor consumers have a goroutine.
//
// # Lock order
//
// A connection's lock (the caller's), Broker.definitionsMu, VHost.mu, Queue.mu,
// tracker.mu, then the locks of segstore and offsets. diskGuard.mu, Broker.mu
// and anything that a segstore.Waker takes are leaves.
package broker
