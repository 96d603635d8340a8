// Package replica keeps copies of a data folder: on followers, and as backups.
//
// A [Leader] is told of each change by its broker. For every follower it runs a
// sender, which works in rounds: it takes what has changed, reads it from the
// broker's own files, and ends with a barrier. Nothing is queued, so a slow
// follower costs no memory. A [Follower] runs no broker. It applies the rounds to
// its [Folder], and answers each barrier once what came before it is synced.
//
// # Who is in sync
//
// Whatever waits for copies takes a ticket, and goes on once every awaited
// follower has answered a barrier at or past that ticket. A follower that keeps
// up is first awaited; then, once it has answered the ticket at which that
// began, it is stored as in sync. It leaves the other way round: it stays
// awaited until a set without it is stored. So the stored set never names a node
// that lacks a confirmed message. A follower leaves only by losing its link,
// and nothing is sent to one that comes back until it has left.
//
// # Repairing
//
// A follower drops whatever its leader lacks, so each link begins with a comparison,
// in which the follower changes nothing. The leader names the offsets that it has
// neither a message for nor dropped on purpose, and the follower lends the files
// that hold any. If they bring something, the node closes its broker, the [Repairer]
// puts that back, and the follower calls again. Definitions are repaired the same way,
// and first. Every step can be cut short and run again.
//
// A node from before the leader's [Identity].Since may hold what a failover gave
// up, so it only fills the holes that damage has left within segments.
//
// # Lock order
//
// Leader.mu comes after the locks of the broker and its logs, and nothing is
// called with it held. Repairer.mu is never held with it.
package replica
