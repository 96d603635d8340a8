// Package segstore keeps an append-only log of records in a folder of
// checksummed segment files. It knows nothing of what the records mean.
//
// It is the log that runnel keeps messages in, with the part of its interface
// that other programs can rely on. Use it for folders of your own: those in a
// broker's data folder are for the broker alone.
//
// # Promises
//
//   - A record survives a power cut once [Log.Append] has returned its offset,
//     and readers see it only then.
//   - Offsets start at 1 and rise. One that a reader has seen never names
//     another record. Gaps follow only a crash, a failed sync or damage.
//   - A record whose checksum is wrong is never returned. Damage costs only the
//     batches, of up to 64 KiB, whose own bytes were hit.
//   - An idle log writes nothing.
//   - Every later release opens the files. docs/formats.md describes them.
package segstore
