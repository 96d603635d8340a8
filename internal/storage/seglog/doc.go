// Package seglog keeps append-only logs of records in checksummed segment
// files. It knows nothing of what the records mean. Other programs get a part of
// it through runnel/segstore, so the errors that they can meet begin with "segstore:".
//
// A [Store] holds what its logs share: one goroutine that syncs, a bounded set
// of open files and a small cache of verified bytes. A [Log] is one folder. A
// [Feed] keeps a [Mirror] of it up to date, in another store or on another machine.
//
// # Promises
//
//   - A record survives a power cut once its [Commit] is done without error.
//   - Readers see a record only then, unless [Options].ReadUnsynced is set.
//   - Offsets start at 1 and rise. One that a reader has seen never names
//     another record. Gaps follow only a crash, a failed sync or damage.
//   - A batch whose checksum is wrong is never returned. Damage to any one file
//     costs only the batches whose own bytes were hit, or in a compressed segment
//     the blocks of 64 KiB.
//   - An idle log writes nothing, and neither does opening a sound one.
//
// # Files
//
//	00000000000000000001.seg   a segment, named by its first offset
//	00000000000000000001.segz  the same after [Log.Compress]
//	00000000000000000001.idx   its index, once it is sealed; can be rebuilt
//	manifest                   the segments, the reserved offsets and the producers
//	damaged/                   copies of bytes that failed their checksum
//
// A segment is a header, a run of batches and, while it is being written, an
// end mark that the next write overwrites:
//
//	header | batch | batch | ... | end mark | zeros
//
//	batch     length u32 | guard u16 | CRC-32C u32 | payload
//	payload   count u16 | offset | time | drift | unsynced | attributes | records
//	record    body length and 3 flags | [exchange] | [key] | [header] | body
//	end mark  a batch with no payload
//
// The guard and the CRC are seeded with the segment's random salt, the batch's
// position and its length, so neither a body nor a stale block can pass for a
// batch. docs/formats.md describes every field.
//
// # Invariants
//
// Only the newest segment can hold unsynced bytes: a segment is synced before
// its successor is made. A segment is in the manifest before it holds a
// record, and so is a reservation of the offsets about to be used. A segment
// that was torn, damaged or failed to sync is sealed, never appended to, and so
// is one that has an index file.
//
// With a commit log, "synced" also means "in the commit log". A round puts the small
// writes of several logs there, and a new log's first files go there before they are
// written. [Redo] puts them back after a crash, before any log is opened.
//
// # Lock order
//
// Log.compressMu, Log.writeMu, loggedFiles.syncMu, Log.mu, syncer.mu. The locks of the two caches are leaves.
// Log.mu is never held during I/O, so a slow disk does not stall readers.
package seglog
