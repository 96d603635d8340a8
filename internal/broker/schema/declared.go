package schema

import (
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/storage/datadir"
)

// ReservedPrefix starts the names that are the broker's own.
const ReservedPrefix = "amq."

// CheckNotReserved refuses a client such a name.
func CheckNotReserved(what, name string) error {
	if strings.HasPrefix(name, ReservedPrefix) {
		return errs.Forbidden.Errorf("%s name %s starts with the reserved prefix '%s'", what, errs.Quote(name), ReservedPrefix)
	}
	return nil
}

// Declared is what queues and exchanges have in common. It never changes.
type Declared struct {
	// ID is never used twice in a data folder. The built-in exchanges have none.
	ID                  uint64
	VHost, Name         string
	Durable, AutoDelete bool
	// Arguments are as the client gave them.
	Arguments amqp.Table
}

// Stored reports whether it outlives the broker.
func (d *Declared) Stored() bool { return d.ID&datadir.TransientID == 0 }

// Difference is a field in which a declare differs from what exists. The zero value is none.
type Difference struct {
	Field             string
	received, current amqp.Value
}

func flagDifference(field string, received, current bool) Difference {
	return Difference{field, amqp.Bool(received), amqp.Bool(current)}
}

func argumentDifference(name string, received, current *Declared) Difference {
	return Difference{name, args.Lookup(received.Arguments, name).Value, args.Lookup(current.Arguments, name).Value}
}

func (d *Declared) difference(wanted *Declared) Difference {
	switch {
	case d.Durable != wanted.Durable:
		return flagDifference("durable", wanted.Durable, d.Durable)
	case d.AutoDelete != wanted.AutoDelete:
		return flagDifference("auto_delete", wanted.AutoDelete, d.AutoDelete)
	}
	return Difference{}
}

// Err returns nil if there is no difference.
func (d Difference) Err(subject string) error {
	if d.Field == "" {
		return nil
	}
	return errs.Invalid.Errorf("inequivalent arg '%s' for %s: received %s but current is %s", d.Field, subject, d.received, d.current)
}

// weakerFlag names the flag by which d goes sooner than wanted would, or "".
func (d *Declared) weakerFlag(wanted *Declared) string {
	switch {
	case wanted.Durable && !d.Durable:
		return "durable"
	case d.AutoDelete && !wanted.AutoDelete:
		return "auto_delete"
	}
	return ""
}
