// Package commitlog makes small changes to many files durable with one
// sequential write and one sync.
//
// A change is first made in its own file, without a sync, and then described in
// an [Entry]. A checkpoint later has each entry's [Owner] sync its files. After a
// crash, [Log.Replay] redoes the entries that no checkpoint has reached.
//
// # Files
//
// The log is two files, commit-log.a and commit-log.b. One takes records while
// the other is checkpointed, and a new salt in its header then empties it. They
// are made when first needed, grow by zeros that are written ahead, and are
// removed by [Log.Stop] and after a replay. An empty marker beside each shows its loss.
//
//	file    header page | record | record | ... | zeros or stale records
//	record  length u32 | CRC-32C u32 | number u64 | entries, compressed | zeros to a page
//	entry   kind | path | data
//
// docs/formats.md describes every field.
//
// # Invariants
//
//   - A record is synced before the next is written, and numbers have no gaps.
//     So a bad record before a good one is damage, and not a torn write.
//   - The older file is emptied before the newer one.
//   - Redoing an entry never undoes a later change, whether or not that was
//     logged or synced. Where an owner cannot see to that, it calls [Log.Forget].
//   - The log is only ever a shortcut. If [Log.Append] fails, for want of room or
//     through a fault, the caller syncs its own files.
//
// # Lock order
//
// Log.movesMu, Log.checkpointMu, an owner's locks, Log.mu. Append never waits for a checkpoint.
package commitlog
