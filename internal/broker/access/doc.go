// Package access knows who may log in and what they may do: users, their
// passwords and roles, and their permissions and topic permissions in each
// virtual host.
//
// A [Directory] is built from the entries of the definitions store, and writes
// its changes there. Each value is an AMQP table, under one of these keys:
//
//	"user " name                               name, tags, algorithm, hash
//	"permission " length-of-vhost vhost user   user, vhost, configure, write, read
//	"topic " length vhost length user exchange write, read
//
// The user guest, and its permission in the virtual host "/", exist while their
// keys are absent, so a new folder needs no write. Deleting either stores a table
// that says "deleted". No entry can let guest in from another machine.
//
// An error meant for a client is an *errs.Error, and never holds a secret.
package access
