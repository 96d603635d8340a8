// Package link runs uplinks, each of which sends one queue on to another
// AMQP 0-9-1 broker.
//
// An uplink is three loops, one inside the other, on one goroutine:
//
//	uplink    opens the queue as a [uplink.Source], and again whenever that ends
//	link      is one connection, made again after any failure
//	transfer  is one channel, which ends at the first message that is refused
//
// A message leaves the source only when the far side has confirmed it and not
// returned it. All others are put back when the transfer ends and are read from
// the disk again, so an uplink holds no bodies but those that it is writing.
//
// Each message carries the queues that it has passed ([message.PathHeader]). It is the
// far side that drops one which comes round again, since only it knows the routing.
//
// Every wait is measured on the monotonic clock. The wall clock only labels a [Status].
package link
