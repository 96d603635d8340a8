package shovels

import (
	"cmp"
	"time"

	"runnel/internal/api"
	"runnel/internal/link"
)

// Statuses describes, as links, the shovels that are none: movers, and those that do not run.
func (s *Set) Statuses() (statuses []link.Status) {
	for _, e := range *s.entries.Load() {
		if !e.runs() || e.IsLocal() {
			statuses = append(statuses, e.status(nil))
		}
	}
	return statuses
}

func (e *entry) status(links map[string]link.Status) link.Status {
	status, isLink := links[e.Link.Name]
	switch {
	case !e.runs():
		return link.Status{
			Name: e.Link.Name, VHost: e.VHost, Queue: e.Source.Queue, URL: e.Destination.Shown, Direction: e.Link.Direction, Shovel: true,
			State: link.Down, Since: e.since, LastError: "it does not run: " + e.Unsupported, LastErrorAt: e.since,
		}
	case e.mover != nil:
		status = e.mover.status()
	case !isLink:
		status = link.Status{State: link.Connecting, Since: e.since} // it is just being replaced
	}
	if problem := e.problem.Load(); problem != nil {
		status.State, status.LastError, status.LastErrorAt = link.Waiting, *problem, cmp.Or(status.LastErrorAt, e.since)
	}
	return status
}

// Describe gives every shovel's state in RabbitMQ's terms.
func (s *Set) Describe() (described []api.Shovel) {
	links := make(map[string]link.Status)
	for _, status := range s.links.Statuses() {
		if status.Shovel {
			links[status.Name] = status
		}
	}
	for _, e := range *s.entries.Load() {
		status, from, to := e.status(links), &e.Source, &e.Destination
		shown := api.Shovel{
			Name: e.Name, VHost: e.VHost, Type: "dynamic", Timestamp: status.Since.UTC().Format(time.DateTime),
			Link: e.Link.Name, Forwarded: status.Forwarded, Ignored: e.Ignored,
			SourceURI: from.Shown, SourceProtocol: from.Protocol, SourceQueue: from.Queue, SourceExchange: from.Exchange, SourceKey: from.Key,
			DestinationURI: to.Shown, DestinationProtocol: to.Protocol, DestinationQueue: to.Queue, DestinationExchange: to.Exchange, DestinationKey: to.Key,
		}
		switch status.State {
		case link.Running:
			shown.State, shown.BlockedStatus = "running", "running"
		case link.Blocked:
			shown.State, shown.BlockedStatus, shown.Reason = "running", "blocked", status.LastError
		case link.Connecting:
			shown.State = "starting"
		default:
			shown.State, shown.Reason = "terminated", status.LastError
		}
		described = append(described, shown)
	}
	return described
}
