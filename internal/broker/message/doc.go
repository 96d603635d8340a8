// Package message is the only part of the broker that reads or changes a record's
// properties, which are stored in AMQP's encoding whatever protocol brought them.
//
// [Message.Parse] reads them once as a message comes in, and leaves its [Traits].
// The other functions take properties that have passed it.
package message
