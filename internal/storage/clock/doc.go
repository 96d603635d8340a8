// Package clock measures ages that survive restarts and wrong clocks.
//
// Messages are stamped with the run clock: milliseconds that only rise, and
// never faster than true time. Within a boot it follows the time since boot,
// whether or not the broker is running. After a reboot it resumes just past the
// highest value known. So the difference of two stamps is never too long.
//
// That leaves out the time switched off. While the wall clock is trusted, the
// skew, wall clock minus run clock, is noted. It stays the same during a boot and
// grows from one boot to the next by the time that the run clock missed:
//
//	true time  ├── boot 1 ──┤  off  ├── boot 2 ──┤  off  ├── boot 3 ──▶
//	wall clock     trusted              in 1970              trusted
//	run clock  1          900       901        1500      1501
//	skew           s1                   unknown              s3
//
// Messages of boot 1 are s3 - s1 older than their stamps say, and those of boots
// 2 and 3 are not. If a trusted clock is stepped, both skews are remembered, and
// each calculation takes the one that makes messages younger.
//
// # Bytes
//
// The file is a journal whose last entry is the whole state. After the flags
// (1 running, 2 this boot was trusted, 4 some boot was) all numbers are signed
// varints, in milliseconds:
//
//	| flags | run | run less time since boot | lowest skew | highest skew |
//	| count | count × (last stamp, highest skew) | boot ID |
//
// The pairs are earlier trusted boots. An entry is written at the start, at the
// close, and when the wall clock becomes trusted or is stepped while trusted.
// Losing any of the file forgets time switched off, and nothing else.
//
// # Locks
//
// Only Start, Tick and Close take the lock, so nothing else waits for the disk.
package clock
