package manage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/units"
)

var (
	userOption   = command.Option{Name: "user", Placeholder: "NAME", Summary: "only this user's connections"}
	reasonOption = command.Option{Name: "reason", Placeholder: "TEXT", Summary: "what the client is told"}
	allOption    = command.Option{Name: "all", Summary: "every connection"}
)

var ConnectionsCommand = command.Command{
	Name:    "connections",
	Aliases: []string{"clients"},
	Summary: "List and close connections",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls", "show"}, Summary: "List the connections",
			Options: local.Options(userOption, local.OnlyVHostOption), Run: local.WithBroker(listConnections)},
		{Name: "close", Aliases: []string{"kill", "delete", "rm"}, Arguments: "[CLIENT]", Summary: "Close connections",
			Details: `Closes the connections that match. CLIENT is an address as the list shows it, a
host alone, an MQTT client ID, or the name that a client gave itself. Most
clients connect again.`,
			Options: local.Options(userOption, local.OnlyVHostOption, allOption, reasonOption), Run: local.WithBroker(closeConnections)},
	},
}

func peerAddress(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// selectConnections returns those that the flags and the argument select.
func selectConnections(s local.Session) ([]api.Connection, error) {
	connections := []api.Connection{}
	err := s.Get(local.Scoped(s.Call, api.RouteConnections, api.RouteVHostConnections), &connections)
	return slices.DeleteFunc(connections, func(c api.Connection) bool {
		names := []string{c.Name, peerAddress(c.PeerHost, c.PeerPort), c.PeerHost, cmp.Or(c.ClientID, c.UserProvidedName)}
		return s.Has(userOption) && c.User != s.Value(userOption) || len(s.Args) > 0 && !slices.Contains(names, s.Args[0])
	}), err
}

func listConnections(s local.Session) error {
	connections, err := selectConnections(s)
	if err != nil {
		return err
	}
	return s.Print(connections, func(w io.Writer) {
		t := command.NewTable("CLIENT", "USER", command.VHostHeading, "STATE", "PROTOCOL", "TLS", "CHANNELS", "RECEIVED", "SENT", "AGE", "NAME")
		for _, c := range connections {
			product, _ := c.ClientProperties["product"].(string)
			t.Add(peerAddress(c.PeerHost, c.PeerPort), c.User, c.VHost, c.State, protocolOf(&c), command.YesOrNo(c.SSL), c.Channels,
				units.FormatBytes(c.RecvOct), units.FormatBytes(c.SendOct), command.FormatSpan(time.Since(time.UnixMilli(c.ConnectedAt))),
				fmt.Sprintf("%.80s", cmp.Or(c.ClientID, c.UserProvidedName, product)))
		}
		t.Write(w, "No connections.")
	})
}

func protocolOf(c *api.Connection) string {
	if c.WebSocket {
		return c.Protocol + " (WebSocket)"
	}
	return c.Protocol
}

func closeConnections(s local.Session) error {
	selects := len(s.Args) > 0 || s.Has(userOption) || s.Has(local.VHostOption)
	if selects == s.Has(allOption) {
		return command.UsageErrorf("say which connections to close: give a CLIENT, --user or --vhost, or else --all")
	}
	connections, err := selectConnections(s)
	if err != nil {
		return err
	}
	if len(connections) == 0 && selects {
		return command.WithStatus(command.ExitNotFound, errors.New(`no connection matches; "runnel connections" lists them`))
	}
	query := ""
	if s.Has(reasonOption) {
		query = "?reason=" + url.QueryEscape(s.Value(reasonOption))
	}
	for _, c := range connections {
		// One that has left meanwhile is as good as closed.
		err := s.Send(http.MethodDelete, api.RouteConnection.Path(c.Name)+query, nil, nil)
		if err != nil && !local.IsRefusal(err, http.StatusNotFound) {
			return err
		}
	}
	return s.Done(connections, "Closed %s.", command.Count(len(connections), "connection"))
}
