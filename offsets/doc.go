// Package offsets keeps bookmarks in one small file: for each tag, the offset at
// which a reader resumes.
//
// # Bytes
//
// The file is a row of 32-byte cells, 4 KiB to begin with: a header, a record
// for each bookmark, and blank cells as spare room.
//
//	| header | tag | entry | entry | entry | tag | next record ... | blank ... |
//	         └─────────── one record ────────────┘
//
// Numbers are little-endian. A cell's CRC-32C starts from the cell's number, so
// that it is valid in one place only, and covers the 28 bytes after it.
//
//	        0     4   5        6        7   8        12          20    28  32
//	header  | CRC | H | version | zeros     | cells  | "runnel bookmarks"  |
//	tag     | CRC | T | length | part   | 0 | record | 20 bytes of the tag |
//	entry   | CRC | E | length | flags  | p | record | offset    | use | p |
//	blank   | CRC | - | zeros                                              |
//
// A tag takes one cell for every 20 bytes of its length. It is written when the
// bookmark is made, on both sides of the entries so that one bad cell loses
// nothing. "record" is the number of the record's first cell. The flags are 1
// for pinned, 2 for deleted and 4 for acknowledged. "use" rises with every
// change to the file: a tag's entry with the highest use counts, and orders the
// bookmarks. "p" is the provisional count: its highest byte, and its lowest four.
//
// Put overwrites one entry, and after each Sync moves on to the next of the
// three. That spares the entry that is being synced and the one synced before
// it. So moving a bookmark, however often, needs no new space, changes no
// metadata and works on a full disk.
//
// Only new tags use up room. When it runs out, or far too much is unused, the
// live records are compacted into a new file of a fitting size, which is synced
// and renamed into place. At most 1 MiB is ever kept beyond the live records.
//
// # Crashes and damage
//
// A change survives the end of the process as soon as it returns, and a power
// cut once Sync has returned. After a cut, a bookmark has a value that was Put,
// no older than the last one synced.
//
// A program with many files can instead put [File.TakeMoves] in a log of its own.
// A move there is an entry's cell, and then the tag.
//
// Every cell has a checksum from the start, and a disk writes a sector whole or
// not at all. So a power cut may leave a new record incomplete, which is not
// reported, but a bad cell or a wrong file size is always damage. A bookmark
// whose newest entry is hit falls back to its value at an earlier Sync. It is
// lost only with all three entries, or with both copies of a part of its tag.
//
// # Locks
//
// File.syncMu is taken before File.mu.
package offsets
