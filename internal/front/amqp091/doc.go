// Package amqp091 speaks AMQP 0-9-1 on sockets, and turns frames into calls of
// package broker.
//
// After its handshake, a connection has two goroutines, which meet in its outbox.
// The reader decodes all that one read returns, in place, and hands each method to
// publishing, consuming or topology. It stores the publishes and acknowledgements
// of one read together. The writer pulls messages for the consumers that are ready,
// frames them in one buffer with the reader's replies, and writes it. Neither holds
// a buffer while idle, and neither waits for the socket with a lock held, so a slow
// client holds up only itself. When a read shows that the client is waiting, the
// reader takes the writer's turn, as far as the socket has room.
//
// The lock order is outbox.mu, then the broker's locks, then readyList.mu, and
// Server.mu is never held with any of them.
package amqp091
