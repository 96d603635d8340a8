// Package feed serves a queue to another runnel that pulls it, and defines what the two say.
//
// The site consumes with the argument [Argument], which holds a [Request], beside any
// filters. It then gets ordinary deliveries, and acknowledges them once it has stored them:
//
//	first             no properties; the body is a [Greeting], as a field table
//	a bundle          no properties; the body is a [Progress] and then, unless only
//	                  that is news, a packed batch of messages
//	a large message   as any consumer would get it
//
// Each message has this queue as the last hop of its path, which gives its run and offset.
//
// The place in a stream is kept by the site, with the messages that it has stored. So sites
// may share a login, a name or a disk image, and either end may be put back from a backup.
// A [Place] names runs and not only an offset, since a stream that is restored or made
// again uses its offsets anew.
package feed
