// Package stream is the kind of queue that reading leaves as it is: one log, which
// retention shortens by whole segments, and a file of bookmarks for its tracked consumers.
// With x-stream-keep-last, package keylog saves the newest message of each key from retention.
//
// Lock order: keeper.switchMu, store.retentionMu, store.appendMu, dropLedger.mu, tracker.mu,
// then the keys', the log's and the file's own; untracked.mu is a leaf.
package stream
