// Package soak keeps the built runnel under mixed clients and churn for a long
// time, and fails unless its memory, goroutines, threads, descriptors and disk
// level off. "make soak" runs it, on Linux, with the build tag soak. Without the
// tag only the verdict is tested.
//
// A leader, its follower and the broker that its uplink sends to each run in a
// control group of 64 MiB, which takes root to make.
//
// The load is paced, to about a third of one core in all. Every confirmed
// message must arrive, and once the clients have left the broker must be back
// at the goroutines and sockets that it began with.
package soak
