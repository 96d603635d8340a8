package manage

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/order"
)

var limitedUserOption = command.Option{Name: "user", Placeholder: "NAME", Summary: "limit this user, and not a virtual host"}

var LimitsCommand = command.Command{
	Name:    "limits",
	Summary: "Limit the connections, channels and queues of users and virtual hosts",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls", "show"}, Summary: "List the limits", Options: local.Options(), Run: local.WithBroker(listLimits)},
		{Name: "set", Aliases: []string{"clear", "delete"}, Arguments: "LIMIT N", Summary: `Set a limit; "none" removes it`,
			Details: `Sets max-connections or max-queues for a virtual host, or max-connections or
max-channels for a user. 0 allows none, and "none" removes the limit. What is
open already stays so.

  runnel limits set max-connections 2 --user sensor`,
			Options: local.Options(local.VHostOption, limitedUserOption), Run: local.WithBroker(setLimit)},
	},
}

func listLimits(s local.Session) error {
	all := []api.LimitsOf{}
	for _, route := range [...]api.Route{api.RouteVHostLimits, api.RouteUserLimits} {
		var some []api.LimitsOf
		if err := s.Get(route.Path(), &some); err != nil {
			return err
		}
		all = append(all, some...)
	}
	return s.Print(all, func(w io.Writer) {
		t := command.NewTable("OF", "LIMIT", "VALUE")
		for _, of := range all {
			for _, name := range order.Keys(of.Value) {
				t.Add(describeLimited(of), name, of.Value[name])
			}
		}
		t.Write(w, "No limits but those of the config.")
	})
}

func describeLimited(of api.LimitsOf) string {
	if of.User != "" {
		return fmt.Sprintf("user %q", of.User)
	}
	return fmt.Sprintf("virtual host %q", of.VHost)
}

func setLimit(s local.Session) error {
	name, text := s.Args[0], s.Args[1]
	of := api.LimitsOf{VHost: local.VHost(s.Call)}
	path := api.RouteVHostLimit.Path(of.VHost, name)
	if s.Has(limitedUserOption) {
		if of = (api.LimitsOf{User: s.Value(limitedUserOption)}); of.User == "" || s.Has(local.VHostOption) {
			return command.UsageErrorf("give the name of one user or of one virtual host; a user's limits hold for all virtual hosts together")
		}
		path = api.RouteUserLimit.Path(of.User, name)
	}
	if text == noLimit {
		if err := s.Send(http.MethodDelete, path, nil, nil); err != nil {
			return err
		}
		return s.Done(of, "The %s has no %s.", describeLimited(of), name)
	}
	value, err := parseCount(text)
	if err != nil {
		return command.UsageErrorf(`bad value %.80q: want a whole number, or "none"`, text)
	}
	if err := s.Send(http.MethodPut, path, api.Limit{Value: json.Number(strconv.FormatInt(value, 10))}, nil); err != nil {
		return err
	}
	of.Value = api.NamedLimits{name: value}
	return s.Done(of, "The %s has %s %d.", describeLimited(of), name, value)
}
