// Package keylog keeps the newest record of each key of a log, however much retention
// drops. A record with an empty body ends its key.
//
// A [Store] has an index in memory, from the hash of each key to the offset of its newest
// record, and a second log, the copies. Before the main log may drop a stretch, the
// records in it that are still the newest are carried to the copies, with their offsets
// and times. That is also done early once most of the rest of the main log is stale, so that
// reading all keys, as [Open] does, costs in proportion to them. When half of the copies
// are stale, a compaction writes the others again and drops the oldest segments. So a
// record is carried at most once, and each byte compacted is paid for by a stale one.
//
// # Copies
//
// Each copy covers a range of the main log's offsets, in which nothing else was worth
// keeping. It overrides what earlier copies said of that range. Its Exchange is
//
//	kind u8 | from | length | time | stamp | the original's Exchange
//
// and docs/formats.md has the details. The lowest offset of the main log that no copy
// covers is the watermark.
//
// # Invariants
//
//   - The index holds only what readers of the main log can see, so a record is never
//     given up for one that a power cut can take.
//   - A key's last record lies at or past the watermark, or has a copy. An ended key
//     may have neither, once no older copy is left.
//   - The copy that ends a key comes after those of its values, and segments of copies go
//     oldest first.
//   - Nothing is dropped until what replaces it is durable, on followers too.
//
// # Lock order
//
// summaries.mu or Store.followMu, then Store.mu. The caller keeps [Store.Maintain], [Store.CarryNow] and
// [Store.Purge] from running at once.
package keylog
