package schema

import "runnel/amqp"

// Binding describes a binding by its names.
type Binding struct {
	Source, Destination string
	// ToExchange says that Destination is an exchange and not a queue.
	ToExchange bool
	RoutingKey string
	Arguments  amqp.Table
}

// TouchesDefault reports whether one of its ends is the default exchange.
func (b *Binding) TouchesDefault() bool { return b.Source == "" || b.ToExchange && b.Destination == "" }

// Bound is a binding whose ends have been found. Two with the same fields are one binding.
type Bound struct {
	Source      *Exchange
	Destination *Declared
	ToExchange  bool
	RoutingKey  string
	// Arguments is an [amqp.Table] with its entries sorted.
	Arguments string
}

// Stored reports whether it outlives the broker.
func (b Bound) Stored() bool { return b.Source.Stored() && b.Destination.Stored() }
