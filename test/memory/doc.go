// Package memory runs the built binary, with default settings, in a real control
// group of 64 MiB, and gives it all that clients and stored data can multiply. It
// needs Linux, and the right to make a control group. The broker is built without
// the race detector. With -v, each test logs the most that was resident.
package memory
