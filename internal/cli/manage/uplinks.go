package manage

import (
	"fmt"
	"io"
	"slices"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/config"
	"runnel/internal/link"
	"runnel/internal/units"
)

var UplinksCommand = command.Command{
	Name:      "uplinks",
	Aliases:   []string{"forward", "shovels"},
	Arguments: "[NAME]",
	Summary:   "Show what each [[forward]] is doing",
	Details: `Shows each uplink's state, lag, traffic, last success and last error. The exit
status is 1 if one that is shown is not running.`,
	Options: local.Options(),
	Run:     local.WithBroker(listUplinks),
}

func listUplinks(s local.Session) error {
	var status api.Status
	if err := s.Get(api.RouteStatus.Path(), &status); err != nil {
		return err
	}
	if isFollower(status) {
		return fmt.Errorf("this node is a follower, and uplinks run on the leader, %s", describeLeader(status.Replication))
	}
	uplinks := append([]api.Uplink{}, status.Uplinks...)
	if len(s.Args) > 0 {
		named := slices.DeleteFunc(slices.Clone(uplinks), func(u api.Uplink) bool { return u.Name != s.Args[0] })
		if len(named) > 0 {
			uplinks = named
		} else if s.Args[0] != "list" { // which the other commands have taught
			return command.WithStatus(command.ExitNotFound, fmt.Errorf("there is no uplink named %q", s.Args[0]))
		}
	}
	err := s.Print(uplinks, func(w io.Writer) { uplinkTable(uplinks).Write(w, "No uplinks. A [[forward]] in the config makes one.") })
	if err == nil && slices.ContainsFunc(uplinks, isStalled) {
		return command.WithStatus(command.ExitFailure, nil)
	}
	return err
}

func isStalled(u api.Uplink) bool { return u.State != string(link.Running) }

func uplinkTable(uplinks []api.Uplink) *command.Table {
	t := command.NewTable("NAME", command.VHostHeading, "QUEUE", "FAR SIDE", "STATE", "LAG", "MESSAGES", "BYTES OUT", "BYTES IN", "LAST SUCCESS", "LAST ERROR")
	for _, u := range uplinks {
		lastError := u.LastError
		if lastError != "" {
			lastError = command.FormatAgo(u.LastErrorAt) + ": " + lastError
		}
		farSide, lag, messages := u.URL, fmt.Sprint(u.Lag), fmt.Sprint(u.Forwarded)
		if u.Direction == config.Pull {
			farSide = "from " + farSide
		}
		if u.BacklogLag > 0 {
			lag = fmt.Sprintf("%d live + %d", u.LiveLag, u.BacklogLag)
		}
		if u.DeadLettered > 0 {
			messages = fmt.Sprintf("%d + %d dead", u.Forwarded, u.DeadLettered)
		}
		t.Add(u.Name, u.VHost, u.Queue, farSide, u.State, lag, messages,
			units.FormatBytes(u.SentBytes), units.FormatBytes(u.ReceivedBytes), command.FormatAgo(u.LastSuccess), lastError)
	}
	return t
}
