package shovels

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/config/shovel"
	"runnel/internal/front/admin/convert"
)

// prepare declares what a shovel needs in this broker, as RabbitMQ does. It needs mu.
func (s *Set) prepare(e *entry) {
	if !e.runs() {
		return
	}
	err := cmp.Or(s.prepareEnd(e, &e.Source), s.prepareEnd(e, &e.Destination))
	if err == nil {
		e.problem.Store(nil)
	} else if old := e.problem.Swap(new(err.Error())); old == nil || *old != err.Error() {
		s.loggerOf(e).Warn("a shovel lacks a queue or a binding", "reason", err)
	}
}

func (s *Set) prepareEnd(e *entry, end *shovel.End) error {
	if !end.Local {
		return nil
	}
	v, exists := s.broker.VHost(end.VHost)
	if !exists {
		return fmt.Errorf("there is no vhost %.255q", end.VHost)
	}
	session := v.NewSession()
	defer session.Close()
	if end == &e.Source && end.Exchange != nil {
		return collect(e, session)
	}
	if _, missing := v.Inspect(end.Queue); missing == nil || end.Queue == "" || end.Predeclared {
		return nil
	}
	settings := api.QueueSettings{Durable: new(true)}
	if end.Arguments != nil {
		if err := settings.Arguments.UnmarshalJSON(end.Arguments); err != nil {
			return err
		}
	}
	spec, err := convert.QueueSpec(end.Queue, &settings)
	if err == nil {
		_, err = session.DeclareQueue(spec)
	}
	if err != nil {
		return fmt.Errorf("cannot declare the queue %q: %w", end.Queue, err)
	}
	return nil
}

// collect binds a queue to a shovel's src-exchange. It is durable, so that nothing is missed while the far side is away.
func collect(e *entry, session *broker.Session) error {
	wanted := schema.Binding{Source: *e.Source.Exchange, Destination: e.Link.Queue, RoutingKey: *cmp.Or(e.Source.Key, new(""))}
	if err := session.DeclareReserved(wanted.Destination); err != nil {
		return fmt.Errorf("cannot declare a queue for src-exchange: %w", err)
	}
	err := session.Bind(&wanted)
	if !e.bound {
		unbound := unbind(session, wanted.Destination, &wanted)
		e.bound, err = unbound == nil, cmp.Or(err, unbound)
	}
	if err != nil {
		return fmt.Errorf("cannot bind to src-exchange: %w", err)
	}
	return nil
}

// unbind removes a queue's bindings but for keep, which may be nil.
func unbind(session *broker.Session, queue string, keep *schema.Binding) (err error) {
	for _, b := range session.VHost().Bindings() {
		if b.Destination == queue && !b.ToExchange && (keep == nil || b.Source != keep.Source || b.RoutingKey != keep.RoutingKey) {
			err = errors.Join(err, session.Unbind(&b))
		}
	}
	return err
}

// dropBookmark is for a shovel that has finished. The next of its name would go on from there, and move nothing.
func (s *Set) dropBookmark(e *entry) {
	v, exists := s.broker.VHost(e.Link.VHost)
	if !exists {
		return
	}
	if q, err := v.Inspect(e.Link.Queue); err == nil && q.IsStream() {
		if err := q.DeleteBookmark(queue.UplinkTagPrefix + e.Link.Name); err != nil && !errs.Is(err, errs.NotFound) {
			s.loggerOf(e).Warn("a shovel has finished, but its bookmark stays", "reason", err)
		}
	}
}

// sweep stops the queues of shovels that have gone from collecting, and deletes them unless
// they hold messages. It reports whether it is done, and needs mu.
func (s *Set) sweep() (done bool) {
	inUse := make(map[api.QueueName]bool)
	for _, e := range *s.entries.Load() {
		if (e.runs() || e.crowdedOut) && e.Source.Local {
			inUse[api.QueueName{VHost: e.Link.VHost, Name: e.Link.Queue}] = true
		}
	}
	done = true
	for _, v := range s.broker.VHosts() {
		for _, name := range v.QueueNames() {
			if strings.HasPrefix(name, shovel.QueuePrefix) && !inUse[api.QueueName{VHost: v.Name(), Name: name}] {
				done = s.dismiss(v, name) == nil && done
			}
		}
	}
	return done
}

func (s *Set) dismiss(v *broker.VHost, name string) error {
	session := v.NewSession()
	defer session.Close()
	if err := unbind(session, name, nil); err != nil {
		return err
	}
	const ifUnused, ifEmpty = true, true
	if _, err := session.DeleteQueue(name, ifUnused, ifEmpty); err != nil {
		s.logger.Warn("keeping the queue of a shovel that has gone", "vhost", v.Name(), "queue", name, "reason", err)
	}
	return nil
}
