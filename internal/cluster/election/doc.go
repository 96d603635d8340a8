// Package election decides, with etcd, which node of a cluster leads. It keeps
// these keys under its prefix, each with a JSON value:
//
//	leader         who leads and where; it lasts as long as the leader's lease
//	cluster        the cluster's ID, its latest terms, and the nodes that are in sync
//	candidates/ID  nodes that wait to bootstrap the cluster, each under a lease
//
// # What keeps confirmed messages safe
//
// Only a node of the stored in-sync set can win, in one transaction that also
// raises the epoch, and only the holder of the leader key can change that set. A
// leader confirms what every node of the set has synced. So the winner has every
// confirmed message, and the old leader can confirm no more once the winner has
// stopped copying from it. None of this rests on a clock: Term.Valid is a second
// safeguard, which matters after Force.
//
// # When etcd forgets
//
// Each node keeps the list of terms in a file of its own. If etcd was wiped or
// restored, the node that led last bootstraps the cluster again. A node whose folder
// comes from a term that etcd does not list is never told to follow, since that
// would drop its data. It waits, and Reason says why.
package election
