// Package broker is the catalogue of one data folder: its virtual hosts, with their
// exchanges, queues and bindings, and its users. It speaks no protocol. A front end
// opens a [Session] for each client, declares through that, and sends messages through
// its [Publisher]. An error meant for a client is an [errs.Error].
//
// What can be defined is in package schema, and whether it may be in package plan. What a
// queue does with its messages is in package queue, and matching in package route.
//
// Lock order: the uplinks' sources, vhostSet.changeMu, a connection's lock (the caller's),
// catalog.mu or Broker.deadLetterMu, a queue's appendMu, the disk guard, VHost.mu, and then
// a store's locks. sessionSet.mu comes only before those of package access, and
// vhostSet.mu and chores.mu are leaves.
package broker
