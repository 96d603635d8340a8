// Package stream is the kind of queue that reading leaves as it is: one log, which
// retention shortens by whole segments, and a file of bookmarks for its tracked consumers.
//
// Lock order: store.retentionMu, store.appendMu, dropLedger.mu, tracker.mu, then the
// log's and the file's own; untracked.mu is a leaf.
package stream
