// Package journal keeps a small append-only file of checksummed entries. Its
// owner replays the entries at start-up, and supplies a snapshot of its state
// whenever the file has to be rewritten.
//
// # Bytes
//
// A file is a whole number of 4 KiB blocks, with room to spare, so that most
// appends change no size: they sync faster, and work on a full disk.
//
//	| header | entries of the snapshot | appended entries | F6 | zeros |
//
// The header is little-endian. Its CRC-32C covers the 16 bytes before it.
//
//	0        4         8      12             16    20
//	| "RNLJ" | version | salt | snapshot end | CRC |
//
// An entry lies between two marks:
//
//	| F5 | salt (4) | escaped payload | CRC (5) | F6 |
//
// Salt and CRC have seven bits to a byte, lowest first. In the payload, F5, F6
// and F7 (none occurs in UTF-8) are written as F7 and the byte less 0x80. So no
// payload holds a mark or can pass for an entry, and a reader finds the entry
// after damage by looking for F5, even without the header. The CRC-32C starts
// from the entry's position and covers the salt and the escaped payload. The
// salt is drawn at each rewrite, and exposes stale blocks of an earlier file.
//
// The lone F6 after the last entry is the seal, which the next append
// overwrites. Without it, zeroed entries would look like spare room.
//
// # Power cuts
//
// An entry survives once Append has returned nil. A cut before that leaves it
// whole, absent or torn, and harms no other. A rewrite is atomic.
//
// Damage that hits only the end of the appended entries cannot be told from a
// torn append. It is reported as Torn, never as a clean file.
package journal
