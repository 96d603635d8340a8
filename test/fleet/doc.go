// Package fleet runs the fleet of docs/uplink.md: sites that push readings to one centre and
// pull commands from it, through a long outage. The centre is the built binary in a control
// group of 128 MiB, and the sites are brokers in the test's own process, on disks in memory.
//
// "make fleet" runs it at full size and prints its figures.
package fleet
