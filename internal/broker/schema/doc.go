// Package schema is what can be defined in a broker: virtual hosts, queues, exchanges and
// bindings, as plain values. It checks a spec, compares it with what exists, says what it
// takes of the memory, and has the stored form of each. It does no I/O and takes no lock.
package schema
