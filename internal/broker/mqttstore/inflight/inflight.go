// Package inflight is the deliveries that an MQTT client has not finished, and their packet IDs.
package inflight

import (
	"math"
	"slices"

	"runnel/internal/ranges"
)

// DeliveryBytes is what a delivery takes of the memory.
const DeliveryBytes = 24

// Origin is where a delivery's message lies.
type Origin byte

const (
	FromBacklog Origin = iota
	FromGroup
	FromRetained
	FromStream
)

// Delivery is a QoS 1 or 2 message that the client has not finished. S is a subscription.
type Delivery[S any] struct {
	// Message is an ID in the log of messages, or an offset in another.
	Message int64
	// Sub is nil for the session's own backlog, and after a restart if it has ended.
	Sub    *S
	ID     uint16
	QoS    byte
	Origin Origin
	Retain bool
	// Released says that PUBREC has come. Due says that the PUBLISH, or then the PUBREL, is to be sent.
	Released, Due bool
	// counted says that it takes up room on this connection.
	counted bool
}

func (d *Delivery[S]) InLog() bool { return !d.Released && d.Origin <= FromGroup }

// Returnable says that another member gets it if this one leaves. It is then not in the journal.
func (d *Delivery[S]) Returnable() bool { return d.Origin == FromGroup && d.QoS == 1 }

// Set is a session's deliveries, in the order in which they were first sent.
type Set[S any] struct {
	// List moves through memory as deliveries come and go.
	List, memory []Delivery[S]
	// Sent counts those that are counted. AnyDue is false if none is due, and AnyDueInStream if none of a stream is.
	Sent                   int
	AnyDue, AnyDueInStream bool
	// The freeIDs after LastID are known to be unused.
	LastID, freeIDs uint16
}

// Find returns -1 if the ID is not in use. Clients mostly answer in order.
func (f *Set[S]) Find(id uint16) int {
	for i := range f.List {
		if f.List[i].ID == id {
			return i
		}
	}
	return -1
}

func (f *Set[S]) Add(d Delivery[S]) {
	if len(f.List) == cap(f.List) {
		if size := 2*len(f.List) + 2; len(f.memory) < size*3/4 {
			f.memory = make([]Delivery[S], size)
		}
		f.List = f.memory[:copy(f.memory, f.List)]
		clear(f.memory[len(f.List):])
	}
	f.List = append(f.List, d)
}

func (f *Set[S]) Remove(at int) {
	if f.List[at].counted {
		f.Sent--
	}
	f.List = ranges.Splice(f.List, at, at+1, nil)
}

// NextID needs fewer than 65,535 in use.
func (f *Set[S]) NextID() uint16 {
	for f.freeIDs == 0 {
		if f.LastID == math.MaxUint16 {
			f.LastID = 0
		}
		f.freeIDs = math.MaxUint16 - f.LastID
		for i := range f.List {
			if id := f.List[i].ID; id > f.LastID {
				f.freeIDs = min(f.freeIDs, id-f.LastID-1)
			}
		}
		if f.freeIDs == 0 {
			f.LastID++
		}
	}
	f.LastID++
	f.freeIDs--
	return f.LastID
}

// MarkSent is for a delivery that was due.
func (f *Set[S]) MarkSent(d *Delivery[S]) {
	if !d.counted {
		f.Sent++
	}
	d.Due, d.counted = false, true
}

// Suspend returns the memory that an absent session's deliveries take.
func (f *Set[S]) Suspend() int64 {
	f.List, f.memory = append([]Delivery[S](nil), f.List...), nil
	return DeliveryBytes * int64(len(f.List))
}

// Resume makes all due for a new connection, and returns what Suspend did.
func (f *Set[S]) Resume() int64 {
	for i := range f.List {
		f.List[i].Due, f.List[i].counted = true, false
	}
	f.Sent, f.AnyDue = 0, len(f.List) > 0
	f.AnyDueInStream = slices.ContainsFunc(f.List, func(d Delivery[S]) bool { return d.Origin == FromStream })
	return DeliveryBytes * int64(len(f.List))
}
