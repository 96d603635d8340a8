package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/units"
)

// mostBehindShown keeps the status to one screen. JSON has them all.
const mostBehindShown = 10

var statusCommand = command{
	name:    "status",
	aliases: []string{"health", "info", "stats", "overview"},
	summary: "Show the broker's health, and who is behind and why",
	details: `Shows the health, disk, uplinks and replication of the broker on this machine,
and which consumers are behind and why.

The exit status is 0 if all is well, and 3 if the broker cannot be reached. It is
1 if there is a problem: publishers are blocked, damage was found, a queue is
down, an uplink is not running, or a follower is out of sync. Lag is no problem.`,
	options: adminOptions(),
	run:     withBroker(showStatus),
}

type statusReport struct {
	api.Status
	Problems []string  `json:"problems"`
	Behind   []laggard `json:"behind"`
}

func showStatus(s session) error {
	report := statusReport{Behind: []laggard{}}
	if err := s.get(api.RouteStatus.Path(), &report.Status); err != nil {
		return err
	}
	var queues []api.Queue
	var consumers []api.Consumer
	var bookmarks []api.Bookmark
	if !isFollower(report.Status) {
		err := cmp.Or(s.get(api.RouteQueues.Path(), &queues), s.get(api.RouteConsumers.Path(), &consumers), s.get(api.RouteBookmarks.Path(), &bookmarks))
		// A broker that is starting, or has just stopped leading, still has a status to show.
		if err != nil && !isRefusal(err, http.StatusServiceUnavailable) {
			return err
		}
		report.Behind = whoIsBehind(queues, consumers, bookmarks)
	}
	report.Problems = findProblems(report.Status, queues)
	if err := s.print(report, report.write); err != nil || len(report.Problems) == 0 {
		return err
	}
	return withStatus(exitFailure, nil)
}

func isFollower(status api.Status) bool {
	return status.Replication != nil && status.Replication.Role != api.RoleLeader
}

func findProblems(status api.Status, queues []api.Queue) []string {
	problems := []string{}
	add := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	for _, alarm := range status.Alarms {
		add("publishers are blocked: %s", alarm.Reason)
	}
	if !status.Healthy && !slices.ContainsFunc(status.Alarms, func(a api.Alarm) bool { return strings.Contains(status.Problem, a.Reason) }) {
		add("%s", status.Problem)
	}
	for _, d := range status.Damage {
		if d.Queue == "" {
			add("damage was found %s", d.Detail)
		} else {
			add("damage was found in %s: %s", qualified(d.VHost, d.Queue), d.Detail)
		}
	}
	for _, q := range queues {
		if q.Problem != "" {
			add("%s is %s: %s", qualified(q.VHost, q.Name), q.State, q.Problem)
		}
	}
	for _, u := range status.Uplinks {
		if isStalled(u) {
			add("the uplink %q is %s", u.Name, strings.TrimSuffix(u.State+": "+u.LastError, ": "))
		}
	}
	if r := status.Replication; r != nil {
		if r.Role == api.RoleLeader && r.LastError != "" {
			add("%s", r.LastError)
		}
		for _, f := range r.Followers {
			if !f.InSync {
				add("the follower %q is not in sync: %s", f.Name, f.State)
			}
		}
	}
	return problems
}

func qualified(vhost, queue string) string {
	if vhost == defaultVHost {
		return fmt.Sprintf("%q", queue)
	}
	return fmt.Sprintf("%q in %q", queue, vhost)
}

func (r statusReport) write(w io.Writer) {
	verdict := "healthy"
	if len(r.Problems) > 0 {
		verdict = count(len(r.Problems), "problem")
	}
	fmt.Fprintln(w, printable(fmt.Sprintf("runnel %s on %s, up %s: %s", r.Version, r.Node, formatSpan(time.Duration(r.UptimeSeconds)*time.Second), verdict)))
	for _, problem := range r.Problems {
		fmt.Fprintln(w, "  !", printable(problem))
	}
	fmt.Fprintln(w)
	r.facts().write(w, "")

	behind := newTable(vhostHeading, "QUEUE", "CONSUMER", "LAG", "WHY")
	for _, l := range r.Behind[:min(len(r.Behind), mostBehindShown)] {
		behind.add(l.VHost, l.Queue, l.Consumer, l.Lag, cmp.Or(l.Reason, l.State))
	}
	behind.writeSection(w, "Behind")
	if more := len(r.Behind) - mostBehindShown; more > 0 {
		fmt.Fprintf(w, "  and %d more, which --json lists\n", more)
	}
	uplinkTable(r.Uplinks).writeSection(w, "Uplinks")
	if r.Replication != nil {
		followers := newTable("NAME", "ADDRESS", "STATE", "LAG")
		for _, f := range r.Replication.Followers {
			followers.add(f.Name, f.Address, f.State, fmt.Sprintf("%s, %.1fs", units.FormatBytes(f.LagBytes), f.LagSeconds))
		}
		followers.writeSection(w, "Followers")
	}
}

func (r statusReport) facts() *table {
	facts := newTable()
	var listeners []string
	for _, l := range r.Listeners {
		listeners = append(listeners, strings.Replace(l.Protocol, "/ssl", "s", 1)+" "+listenerAddress(l, "*"))
	}
	facts.add("Listening", strings.Join(listeners, ", "))
	facts.add("Data folder", r.DataDir)
	if r.Disk != (api.Disk{}) {
		facts.add("Disk", describeDisk(r.Disk))
	}
	facts.add("Memory", units.FormatBytes(r.MemoryBytes))
	if r.Replication != nil {
		facts.add("Replication", describeReplication(r.Replication))
	}
	if isFollower(r.Status) {
		return facts
	}
	t := r.Totals
	facts.add("Holding", fmt.Sprintf("%s in %s and %s", count(t.Messages, "message"), count(t.Streams, "stream"), count(t.Queues-t.Streams, "queue")))
	if t.DeadLetters > 0 {
		facts.add("Dead letters", fmt.Sprintf("%d not yet sent; \"runnel queues show\" says why", t.DeadLetters))
	}
	facts.add("Clients", count(t.Connections, "connection")+", "+count(t.Consumers, "consumer"))
	traffic := fmt.Sprintf("%d published, %d delivered", t.Published, t.Delivered)
	if t.DroppedUnread > 0 {
		traffic += fmt.Sprintf(", %d dropped unread", t.DroppedUnread)
	}
	if t.LoopedDeadLetters > 0 {
		traffic += ", " + count(t.LoopedDeadLetters, "dead letter") + " dropped as a loop"
	}
	if t.UnroutableDeadLetters > 0 {
		traffic += ", " + count(t.UnroutableDeadLetters, "dead letter") + " dropped with no route"
	}
	if t.UplinkLoops > 0 {
		traffic += fmt.Sprintf(", %d dropped in a loop of uplinks", t.UplinkLoops)
	}
	facts.add("Since start", traffic)
	return facts
}

func describeDisk(d api.Disk) string {
	used := units.FormatBytes(d.UsedBytes) + " used"
	if d.BudgetBytes > 0 {
		used += " of a budget of " + units.FormatBytes(d.BudgetBytes)
	}
	return fmt.Sprintf("%s; %s free of %s, with a reserve of %s",
		used, units.FormatBytes(d.FreeBytes), units.FormatBytes(d.TotalBytes), units.FormatBytes(d.ReserveBytes))
}

func describeLeader(r *api.Replication) string { return cmp.Or(r.Leader, "(none now)") }

func describeReplication(r *api.Replication) string {
	text := fmt.Sprintf("%s is %s in epoch %d", r.Name, r.Role, r.Epoch)
	if r.Role == api.RoleLeader {
		return fmt.Sprintf("%s, with %s; min_copies is %d", text, count(len(r.Followers), "follower"), r.MinCopies)
	}
	text += "; the leader is " + describeLeader(r)
	if r.InSync {
		return text + "; in sync"
	}
	text += "; not in sync"
	if r.LagBytes > 0 {
		text += ", " + units.FormatBytes(r.LagBytes) + " behind"
	}
	return strings.TrimSuffix(text+": "+r.LastError, ": ")
}
