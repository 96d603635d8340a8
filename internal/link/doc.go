// Package link runs links, each of which pushes a queue to another broker or pulls one from it.
//
// A runner keeps one link going: it dials the URLs in turn, waits between attempts, and
// reports. A push is three loops, one inside the other, on the runner's goroutine:
//
//	pusher      opens the queue as a [uplink.Source], and again whenever that ends
//	connection  is made again after any failure
//	transfer    ends at the first message that is refused
//
// A transfer rewrites each message once, and hands it to the connection's carrier: compressed
// batches for a runnel, plain AMQP for any other broker. Carriers only send and pass on
// answers. The window, refusals and dead letters are the transfer's.
//
// A message leaves the source only when the far side has confirmed it and not
// returned it. All others are put back when the transfer ends and are read from
// the disk again, so a push holds no bodies but those that it is writing.
//
// A pull reads the far queue with package pull or mqttlink, and stores it with package inbox.
//
// Each message carries the queues that it has passed ([message.PathHeader]). It is the
// far side that drops one which comes round again, since only it knows the routing.
//
// Every wait is measured on the monotonic clock. The wall clock only labels a [Status].
package link
