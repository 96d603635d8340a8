// Package broker holds virtual hosts with their exchanges, queues, streams and
// consumers. It knows AMQP's arguments and reply codes, but no sockets or
// frames. An error meant for a client is an *amqp.Error.
//
// Messages come in through an [Outbox], which turns the publishes of one read
// into one append for each queue, and [Confirms] says when they are safe. They
// go out through a [Consumer], which is a cursor that its connection pulls
// from. Consumers have no goroutine, and a queue has one only while it expires
// or dead-letters messages.
//
// # Lock order
//
// Broker.vhostChangeMu, a connection's lock (the caller's), Broker.definitionsMu or
// Broker.deadLetterMu, Queue.storeMu, diskGuard.mu, VHost.mu; then ackLog.mu, classic.appendMu, classic.mu,
// or else stream.limitsMu, stream.appendMu, dropLedger.mu, tracker.mu; then the locks of
// segstore and offsets. Broker.sessionsMu comes before the locks of package access;
// Queue.membersMu, Broker.mu and Broker.vhostsMu are leaves, but for what a [Waker] takes.
package broker
