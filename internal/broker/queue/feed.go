package queue

import "runnel/internal/ranges"

// FeedConsumer is a consumer whose messages go in bundles to a broker that pulls them.
// That broker keeps its own place in a stream, so a bookmark only shows where it is.
type FeedConsumer interface {
	Consumer
	// Progress returns the offset before which Next has returned or passed over every
	// message, or 0 in a classic queue, and how many messages are still to come.
	Progress() (next, lag int64)
	// Unread puts back the message that Next has just returned.
	Unread(id int64)
	// Bundle says that these messages are settled together. It may add the IDs
	// between them, if that saves memory.
	Bundle(ids *ranges.Set)
	// ConfirmBundle acknowledges a bundle of so many messages.
	ConfirmBundle(ids *ranges.Set, count int64)
}
