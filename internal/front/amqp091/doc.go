// Package amqp091 speaks AMQP 0-9-1 on sockets, and turns frames into calls of
// package broker.
//
// A connection has two goroutines. The reader decodes all that one read returns,
// in place, and stores its publishes and acknowledgements together. The writer
// pulls messages for the consumers that are ready, frames them in one buffer
// with the reader's replies, and writes it. Neither holds a buffer while idle,
// and neither waits for the socket with a lock held, so a slow client holds up
// only itself. When a read shows that the client is waiting, the reader takes the
// writer's turn, as far as the socket has room.
//
// # Lock order
//
// connection.mu, then the broker's locks, then readyList.mu. Server.mu is a leaf.
package amqp091
