// Package queue is what every kind of queue shares. A [Queue] holds the [Parts] that
// its kind has opened, of which the [Store] is the main one. The kinds are the
// packages below this one. They know the broker only through an [Env].
//
// Messages come in through a [Batcher], which turns the publishes of one read into
// one [Batch] for each log, and [Confirms] says when they are safe. They go out
// through a [Consumer], which is a cursor that its connection pulls from.
// Consumers have no goroutine.
//
// Lock order: a batcher's turn, Shared.cachesMu, then Queue.appendMu. That comes before the disk guard and a Store's locks, and
// consumerSet.mu and Confirms.mu are leaves, but for what a [Waker] takes.
package queue
