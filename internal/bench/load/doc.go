// Package load measures AMQP 0-9-1 and MQTT brokers. [Run] runs one workload against one
// broker; [Compare] runs many against several, taking turns, and reports medians.
//
// # Method
//
// Messages are persistent and go through the default exchange, but for the varied
// ones (varied.go), which each have their own key and properties. A publisher uses
// confirms, with at most 10,000 messages or 8 MiB in flight. A consumer has a
// prefetch of 5,000 and acknowledges every 500th delivery with multiple. A
// workload's description says where it differs. Every publisher and consumer has
// a connection of its own, and connecting, declaring and filling are not timed.
//
// A workload uses only queues and exchanges that it declares, named
// load.RANDOM.NUMBER, and deletes them even after a failure or a cancellation.
// Bodies are numbered and compared whole, and a message that a consumer finds
// missing, repeated, out of order or damaged fails the run. Workloads that only
// publish read everything back once they have been timed. Package mqttload has the
// method of the MQTT workloads.
//
// # Workloads
//
// A workload is a function that takes a round, and lists its steps: make queues,
// publishers and consumers (round.go), then measure (measure.go). A step that
// fails ends the round, as package task describes, so none returns an error.
//
// # Limits
//
// A workload's limit is what the machine does with no broker in the way: a sync,
// a round trip, the disk, or the same client against a bare peer that only
// parses, checksums, appends and syncs, or reads, verifies and frames.
//
// # Cost
//
// The generator often shares a small machine with the broker, and a client
// library would be the bottleneck. So it speaks raw frames: a publisher
// renumbers and resends one prepared buffer, a consumer checks bodies where they
// were read, and neither allocates or makes a system call per message. Only the
// ordinary workloads use a library, since they measure what its users get.
package load
