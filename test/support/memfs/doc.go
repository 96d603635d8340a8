// Package memfs is a file system in memory, for tests. It can lose power, fill
// up, go bad and run out of descriptors, and it keeps no promise beyond those
// of package vfs.
//
// Each file has the bytes that a reader sees, the bytes on the disk, and the
// changes that lie between them:
//
//	disk ──▶ write ──▶ truncate ──▶ write ──▶ what a reader sees
//	         └─────── not yet synced ──────┘
//
// Sync moves the changes to the disk, and a failed Sync forgets them. PowerCut
// applies a random part: each 512-byte sector ends up as it was at some moment
// since the last sync, independently of all others and of the file's size.
// Changes to folders are kept or lost one by one, each as a whole.
//
// Paths are separated by slashes and start at the root, whether or not they
// begin with one. Files and folders take space in blocks of 4 KiB.
package memfs
