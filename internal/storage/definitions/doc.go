// Package definitions is a durable map from keys to values, for what a broker
// must never forget: its queues, exchanges, bindings and users.
//
// The map is kept twice, in the journals definitions.a and definitions.b, so
// that either may be zeroed, cut, removed or corrupted and nothing is lost. If
// both are damaged, what is intact in each is merged.
//
// # Bytes
//
// A journal begins with a snapshot entry and as many items as that counts, and
// goes on with puts and deletes. Numbers are unsigned varints.
//
//	snapshot  | 'S' | sequence | count |
//	item      | 'I' | sequence | key length | key | value |
//	put       | 'P' | sequence | key length | key | value |
//	delete    | 'D' | sequence | key length | key |
//
// Each change takes the next sequence number, and items have their snapshot's.
// For each key, the entry with the highest number in either file counts.
//
// # Power cuts
//
// A change survives once it has returned nil. A cut before that may leave it in
// one copy only; it then counts, and Repair adds it to the other.
//
// A Put succeeds only when both copies hold it. A Delete needs just one, since
// it may be what frees a full disk. A copy that has missed a change is never
// appended to, so a whole copy lacks nothing up to its last sequence number.
package definitions
