// Package plan judges new definitions against what a broker has and against its limits.
// [Rules] do that for one declare. A [Draft] does it for all of an import, and says what is
// to be written. Neither changes the broker, which they know only as a [Catalog].
package plan

import (
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
)

// Catalog is what a broker has. It must not change while [Rules] or a [Draft] use it.
type Catalog interface {
	// VHost does not find one that is being deleted.
	VHost(name string) (_ schema.VHost, exists bool)
	// Exchange and Queue return the zero value for one that clients cannot see.
	Exchange(vhost, name string) Exchange
	Queue(vhost, name string) Queue
	// CheckBinding reports whether a binding exists and, if not, why it makes no sense in its source.
	CheckBinding(b schema.Bound) (exists bool, err error)
	Usage() Usage
}

// Exchange is one that exists, or that a draft has accepted.
type Exchange struct {
	*schema.Exchange
	Settings *settings.Exchange
}

// Queue is likewise.
type Queue struct {
	*schema.Queue
	Settings  *settings.Queue
	Exclusive bool
}

// Usage is what exists, stored or not, and the memory that it takes with the policies.
type Usage struct {
	VHosts, Queues, Exchanges, Bindings int
	Bytes                               int64
}
