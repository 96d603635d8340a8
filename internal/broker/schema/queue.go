package schema

import (
	"cmp"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/settings"
)

// QueueSpec describes a queue to declare.
type QueueSpec struct {
	// Name is empty for the broker to choose one.
	Name                           string
	Durable, Exclusive, AutoDelete bool
	// Arguments are stored as they are, and copied. See [settings.ResolveQueue].
	Arguments amqp.Table
	// Classic keeps the virtual host's default type from applying.
	Classic bool
}

// WithType gives the virtual host's default type to a spec that has none and can have that.
// A classic queue that exists may be older than the default, and can still be declared.
func (spec *QueueSpec) WithType(byDefault string, existing *settings.Queue) *QueueSpec {
	if byDefault == "" || spec.Classic || args.Lookup(spec.Arguments, settings.ArgQueueType).Given() || spec.checkLasting(byDefault) != nil ||
		existing != nil && existing.Type == settings.TypeClassic {
		return spec
	}
	typed := *spec
	typed.Arguments = args.Without(spec.Arguments, settings.ArgQueueType).With(settings.ArgQueueType, amqp.String(byDefault))
	return &typed
}

// Parse checks all that does not depend on what exists, or on who asks.
func (spec *QueueSpec) Parse(vhost string) (*Queue, *settings.Queue, error) {
	resolved, err := settings.ResolveQueue(settings.Sources{Declared: spec.Arguments})
	if err != nil {
		return nil, nil, err
	}
	d := Declared{VHost: vhost, Name: spec.Name, Durable: spec.Durable, AutoDelete: spec.AutoDelete, Arguments: slices.Clone(spec.Arguments)}
	return &Queue{Declared: d}, resolved, cmp.Or(resolved.Unusable, spec.checkLasting(resolved.Type))
}

// checkLasting refuses what a stream or a quorum queue cannot be.
func (spec *QueueSpec) checkLasting(queueType string) error {
	kind := "a stream"
	if queueType == settings.TypeQuorum {
		kind = "a quorum queue"
	}
	switch {
	case queueType == settings.TypeClassic:
	case !spec.Durable:
		return errs.Invalid.Errorf("durable is false; %s must be durable", kind)
	case spec.Exclusive:
		return errs.Invalid.Errorf("exclusive is true; %s must not be exclusive", kind)
	case spec.AutoDelete:
		return errs.Invalid.Errorf("auto-delete is true; %s must not be auto-delete", kind)
	case spec.Name == "":
		return errs.Invalid.Errorf("the queue name is empty; %s must have a name", kind)
	}
	return nil
}

// Queue is what was declared about a queue.
type Queue struct {
	Declared
	// HasBookmarks says that a stream's bookmark file was made, so that its loss can
	// be told. Unlike the rest it changes, under the catalogue's lock.
	HasBookmarks bool
	// Changes are the arguments that an operator has changed, likewise.
	Changes amqp.Table
	// Deleted says that the queue lives on only to send its dead letters, likewise.
	Deleted bool
	// Temporary says that it is a front end's own, to which no policy and no max-queues applies.
	Temporary bool
	// Paused says that an operator has stopped its deliveries, likewise.
	Paused bool
	// Delays says that it is not stored, but follows from that of a delayed exchange.
	Delays bool
}

// Difference compares a declare with the queue. Each comes with its settings.
func (d *Queue) Difference(has *settings.Queue, wanted *Queue, wants *settings.Queue) Difference {
	if name := has.Difference(wants); name != "" {
		return argumentDifference(name, &wanted.Declared, &d.Declared)
	}
	return d.difference(&wanted.Declared)
}

// Weakness names a setting by which the queue keeps less than wanted would, or "".
func (d *Queue) Weakness(has *settings.Queue, wanted *Queue, wants *settings.Queue) string {
	return cmp.Or(has.Weakness(wants), d.weakerFlag(&wanted.Declared))
}
