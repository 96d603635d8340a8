package cli

import (
	"fmt"
	"io"
	"slices"

	"runnel/internal/api"
	"runnel/internal/forward"
)

var uplinksCommand = command{
	name:      "uplinks",
	aliases:   []string{"forward", "shovels"},
	arguments: "[NAME]",
	summary:   "Show what each [[forward]] is doing",
	details: `Shows each uplink's state, lag, last success and last error. The exit status is
1 if one that is shown is not running.`,
	options: adminOptions(),
	run:     withBroker(listUplinks),
}

func listUplinks(s session) error {
	var status api.Status
	if err := s.get(api.RouteStatus.Path(), &status); err != nil {
		return err
	}
	if isFollower(status) {
		return fmt.Errorf("this node is a follower, and uplinks run on the leader, %s", describeLeader(status.Replication))
	}
	uplinks := append([]api.Uplink{}, status.Uplinks...)
	if len(s.args) > 0 {
		named := slices.DeleteFunc(slices.Clone(uplinks), func(u api.Uplink) bool { return u.Name != s.args[0] })
		if len(named) > 0 {
			uplinks = named
		} else if s.args[0] != "list" { // which the other commands have taught
			return withStatus(exitNotFound, fmt.Errorf("there is no uplink named %q", s.args[0]))
		}
	}
	err := s.print(uplinks, func(w io.Writer) { uplinkTable(uplinks).write(w, "No uplinks. A [[forward]] in the config makes one.") })
	if err == nil && slices.ContainsFunc(uplinks, isStalled) {
		return withStatus(exitFailure, nil)
	}
	return err
}

func isStalled(u api.Uplink) bool { return u.State != string(forward.Running) }

func uplinkTable(uplinks []api.Uplink) *table {
	t := newTable("NAME", vhostHeading, "QUEUE", "TO", "STATE", "LAG", "SENT", "LAST SUCCESS", "LAST ERROR")
	for _, u := range uplinks {
		lastError := u.LastError
		if lastError != "" {
			lastError = formatAgo(u.LastErrorAt) + ": " + lastError
		}
		t.add(u.Name, u.VHost, u.Queue, u.URL, u.State, u.Lag, u.Forwarded, formatAgo(u.LastSuccess), lastError)
	}
	return t
}
