// Package manage has the commands that administer a running broker through its API.
package manage

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/units"
)

// mostBehindShown keeps the status to one screen. JSON has them all.
const mostBehindShown = 10

var StatusCommand = command.Command{
	Name:    "status",
	Aliases: []string{"health", "info", "stats", "overview"},
	Summary: "Show the broker's health, and who is behind and why",
	Details: `Shows the health, disk, uplinks and replication of the broker on this machine,
and which consumers are behind and why.

The exit status is 0 if all is well, and 3 if the broker cannot be reached. It is
1 if there is a problem: publishers are blocked, damage was found, a queue is
down, an uplink is not running, or a follower is out of sync. Lag is no problem.`,
	Options: local.Options(),
	Run:     local.WithBroker(showStatus),
}

type statusReport struct {
	api.Status
	Problems []string  `json:"problems"`
	Behind   []backlog `json:"behind"`
	// Sessions are those of MQTT that hold the most disk.
	Sessions []api.Session `json:"largest_sessions,omitempty"`
}

func showStatus(s local.Session) error {
	report := statusReport{Behind: []backlog{}}
	if err := s.Get(api.RouteStatus.Path(), &report.Status); err != nil {
		return err
	}
	var queues []api.Queue
	var consumers []api.Consumer
	var bookmarks []api.Bookmark
	if !isFollower(report.Status) {
		err := cmp.Or(s.Get(api.RouteQueues.Path(), &queues), s.Get(api.RouteConsumers.Path(), &consumers), s.Get(api.RouteBookmarks.Path(), &bookmarks))
		if err == nil && report.MQTT != nil {
			report.Sessions, err = largestSessions(s)
		}
		// A broker that is starting, or has just stopped leading, still has a status to show.
		if err != nil && !local.IsRefusal(err, http.StatusServiceUnavailable) {
			return err
		}
		report.Behind = findBacklogs(queues, consumers, bookmarks)
	}
	report.Problems = findProblems(report.Status, queues)
	err := s.Print(report, report.write)
	if err != nil || len(report.Problems) == 0 {
		return err
	}
	return command.WithStatus(command.ExitFailure, nil)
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
			add("damage was found in %s: %s", command.QuoteQueue(d.VHost, d.Queue), d.Detail)
		}
	}
	for _, q := range queues {
		if q.Problem != "" {
			add("%s is %s: %s", command.QuoteQueue(q.VHost, q.Name), q.State, q.Problem)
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

func (r statusReport) write(w io.Writer) {
	verdict := "healthy"
	if len(r.Problems) > 0 {
		verdict = command.Count(len(r.Problems), "problem")
	}
	fmt.Fprintln(w, command.Printable(fmt.Sprintf("runnel %s on %s, up %s: %s", r.Version, r.Node, command.FormatSpan(time.Duration(r.UptimeSeconds)*time.Second), verdict)))
	for _, problem := range r.Problems {
		fmt.Fprintln(w, "  !", command.Printable(problem))
	}
	fmt.Fprintln(w)
	r.facts().Write(w, "")

	behind := command.NewTable(command.VHostHeading, "QUEUE", "CONSUMER", "LAG", "WHY")
	for _, l := range r.Behind[:min(len(r.Behind), mostBehindShown)] {
		behind.Add(l.VHost, l.Queue, l.Consumer, l.Lag, cmp.Or(l.Reason, l.State))
	}
	behind.WriteSection(w, "Behind")
	more := len(r.Behind) - mostBehindShown
	if more > 0 {
		fmt.Fprintf(w, "  and %d more, which --json lists\n", more)
	}
	sessionTable(r.Sessions).WriteSection(w, "MQTT sessions that hold the most disk")
	uplinkTable(r.Uplinks).WriteSection(w, "Uplinks")
	if r.Replication != nil {
		followers := command.NewTable("NAME", "ADDRESS", "STATE", "LAG")
		for _, f := range r.Replication.Followers {
			followers.Add(f.Name, f.Address, f.State, fmt.Sprintf("%s, %.1fs", units.FormatBytes(f.LagBytes), f.LagSeconds))
		}
		followers.WriteSection(w, "Followers")
	}
}

func (r statusReport) facts() *command.Table {
	facts := command.NewTable()
	var listeners []string
	for _, l := range r.Listeners {
		listeners = append(listeners, strings.Replace(l.Protocol, "/ssl", "s", 1)+" "+local.ListenerAddress(l, "*"))
	}
	facts.Add("Listening", strings.Join(listeners, ", "))
	facts.Add("Data folder", r.DataDir)
	if r.Disk != (api.Disk{}) {
		facts.Add("Disk", describeDisk(r.Disk))
	}
	facts.Add("Memory", units.FormatBytes(r.MemoryBytes)+" used of "+units.FormatBytes(r.Limits.Memory))
	facts.Add("Limits", fmt.Sprintf("messages of %s, %d connections, %d consumers, %d queues, %d bindings",
		units.FormatBytes(r.Limits.MaxMessageSize), r.Limits.MaxConnections, r.Limits.MaxConsumers, r.Limits.MaxQueues, r.Limits.MaxBindings))
	if r.Replication != nil {
		facts.Add("Replication", describeReplication(r.Replication))
	}
	if isFollower(r.Status) {
		return facts
	}
	t := r.Totals
	facts.Add("Holding", fmt.Sprintf("%s in %s and %s", command.Count(t.Messages, "message"), command.Count(t.Streams, "stream"), command.Count(t.Queues-t.Streams, "queue")))
	if t.DeadLetters > 0 {
		facts.Add("Dead letters", fmt.Sprintf("%d not yet sent; \"runnel queues show\" says why", t.DeadLetters))
	}
	facts.Add("Clients", command.Count(t.Connections, "connection")+", "+command.Count(t.Consumers, "consumer"))
	traffic := fmt.Sprintf("%d published, %d delivered", t.Published, t.Delivered)
	if t.DroppedUnread > 0 {
		traffic += fmt.Sprintf(", %d dropped unread", t.DroppedUnread)
	}
	if t.LoopedDeadLetters > 0 {
		traffic += ", " + command.Count(t.LoopedDeadLetters, "dead letter") + " dropped as a loop"
	}
	if t.UnroutableDeadLetters > 0 {
		traffic += ", " + command.Count(t.UnroutableDeadLetters, "dead letter") + " dropped with no route"
	}
	if t.UplinkLoops > 0 {
		traffic += fmt.Sprintf(", %d dropped in a loop of uplinks", t.UplinkLoops)
	}
	facts.Add("Since start", traffic)
	if r.MQTT != nil {
		facts.Add("MQTT", describeMQTT(r.MQTT))
		if drops := describeDrops(r.MQTT.Dropped); drops != "" {
			facts.Add("MQTT dropped", drops)
		}
	}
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
		return fmt.Sprintf("%s, with %s; min_copies is %d", text, command.Count(len(r.Followers), "follower"), r.MinCopies)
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
