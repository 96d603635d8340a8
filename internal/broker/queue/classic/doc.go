// Package classic is the kind of queue from which consuming removes messages. It
// serves the types "classic" and "quorum".
//
// The messages are in a log for each priority level, and memory holds only ranges of
// their IDs. A message is live until it is finished. While it is live it is ready,
// or with a consumer, or dead: on its way to the dead-letter exchange. A durable
// queue records what is finished or dead in a log of acknowledgements.
//
// A delayed exchange keeps its messages in such a queue too; see [delays].
//
// A queue has a goroutine, the reaper, only while it expires or dead-letters messages.
//
// Lock order: ackLog.mu, store.appendMu, store.mu, then the logs' own; losses.damagedMu and levels.closedMu are leaves.
package classic
