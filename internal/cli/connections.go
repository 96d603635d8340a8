package cli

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
	"runnel/internal/units"
)

var (
	userOption   = option{name: "user", placeholder: "NAME", summary: "only this user's connections"}
	reasonOption = option{name: "reason", placeholder: "TEXT", summary: "what the client is told"}
	allOption    = option{name: "all", summary: "every connection"}
)

var connectionsCommand = command{
	name:    "connections",
	aliases: []string{"clients"},
	summary: "List and close AMQP connections",
	subcommands: []command{
		{name: "list", aliases: []string{"ls", "show"}, summary: "List the connections",
			options: adminOptions(userOption, onlyVHostOption), run: withBroker(listConnections)},
		{name: "close", aliases: []string{"kill", "delete", "rm"}, arguments: "[CLIENT]", summary: "Close connections",
			details: `Closes the connections that match. CLIENT is an address as the list shows it, a
host alone, or the name that a client gave itself. Most clients connect again.`,
			options: adminOptions(userOption, onlyVHostOption, allOption, reasonOption), run: withBroker(closeConnections)},
	},
}

func peerAddress(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// connections returns those that the flags and the argument select.
func (s session) connections() ([]api.Connection, error) {
	connections := []api.Connection{}
	err := s.get(s.scoped(api.RouteConnections, api.RouteVHostConnections), &connections)
	return slices.DeleteFunc(connections, func(c api.Connection) bool {
		names := []string{c.Name, peerAddress(c.PeerHost, c.PeerPort), c.PeerHost, c.UserProvidedName}
		return s.has(userOption) && c.User != s.value(userOption) || len(s.args) > 0 && !slices.Contains(names, s.args[0])
	}), err
}

func listConnections(s session) error {
	connections, err := s.connections()
	if err != nil {
		return err
	}
	return s.print(connections, func(w io.Writer) {
		t := newTable("CLIENT", "USER", vhostHeading, "STATE", "TLS", "CHANNELS", "RECEIVED", "SENT", "AGE", "NAME")
		for _, c := range connections {
			product, _ := c.ClientProperties["product"].(string)
			t.add(peerAddress(c.PeerHost, c.PeerPort), c.User, c.VHost, c.State, yesOrNo(c.SSL), c.Channels,
				units.FormatBytes(c.RecvOct), units.FormatBytes(c.SendOct), formatSpan(time.Since(time.UnixMilli(c.ConnectedAt))),
				fmt.Sprintf("%.80s", cmp.Or(c.UserProvidedName, product)))
		}
		t.write(w, "No connections.")
	})
}

func closeConnections(s session) error {
	selects := len(s.args) > 0 || s.has(userOption) || s.has(vhostOption)
	if selects == s.has(allOption) {
		return usageErrorf("say which connections to close: give a CLIENT, --user or --vhost, or else --all")
	}
	connections, err := s.connections()
	if err != nil {
		return err
	}
	if len(connections) == 0 && selects {
		return withStatus(exitNotFound, errors.New(`no connection matches; "runnel connections" lists them`))
	}
	query := ""
	if s.has(reasonOption) {
		query = "?reason=" + url.QueryEscape(s.value(reasonOption))
	}
	for _, c := range connections {
		// One that has left meanwhile is as good as closed.
		if err := s.send(http.MethodDelete, api.RouteConnection.Path(c.Name)+query, nil, nil); err != nil && !isRefusal(err, http.StatusNotFound) {
			return err
		}
	}
	return s.done(connections, "Closed %s.", count(len(connections), "connection"))
}
