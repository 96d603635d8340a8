// Package route matches messages against the bindings of one exchange. It does not
// know what a binding leads to: the type D stands for that, and prints as a lasting name.
//
// To add a type of exchange, write a file with its [Table] and name it in [types].
package route

import (
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/errs"
)

type exchangeType[D comparable] struct {
	name     string
	newTable func() Table[D]
}

// types lists the types of exchange. Their names are stored.
func types[D comparable]() []exchangeType[D] {
	return []exchangeType[D]{
		{"direct", newDirect[D]},
		{"fanout", newFanout[D]},
		{"topic", newTopic[D]},
		{"headers", newHeaders[D]},
		{"x-consistent-hash", newHash[D]},
	}
}

// Table holds the bindings of one exchange. Match may run in many goroutines at
// once, but not together with Add or Remove.
type Table[D comparable] interface {
	// Check says why a binding makes no sense in this type of exchange.
	Check(b Binding[D]) error
	// Add takes a binding that has passed Check and is not there, and Remove one that is.
	Add(b Binding[D])
	Remove(b Binding[D])
	// Match appends to m.Found the destination of each binding that matches. It
	// runs for each message, and so should not allocate.
	Match(m *Match[D])
}

// Binding is a value: two with the same fields are one binding.
type Binding[D comparable] struct {
	Destination D
	Key         string
	// Arguments is an [amqp.Table] with its entries sorted.
	Arguments string
}

// Match is one message's question to a table, and the answer. It keeps its memory for the next.
type Match[D comparable] struct {
	Key        []byte
	Properties amqp.Properties
	// HashOn is that of the exchange, and only a consistent-hash one needs it.
	HashOn *HashOn
	// Found may hold a destination several times.
	Found []D

	// These are scratch space for the tables.
	topic      topicWalk[D]
	headerKeys []uint64
}

// NewTable returns an empty table for a type of exchange.
func NewTable[D comparable](typeName string) (Table[D], error) {
	for _, t := range types[D]() {
		if t.name == typeName {
			return t.newTable(), nil
		}
	}
	return nil, errs.Invalid.Errorf("unknown exchange type %s; it must be one of %s", errs.Quote(typeName), strings.Join(Types(), ", "))
}

// Types returns the names of the types of exchange.
func Types() (names []string) {
	for _, t := range types[struct{}]() {
		names = append(names, t.name)
	}
	return names
}
