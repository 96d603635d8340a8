package cli

import (
	"io"
	"net/http"

	"runnel/internal/api"
)

var descriptionOption = option{name: "description", placeholder: "TEXT", summary: "a note on what it is for"}

var vhostsCommand = command{
	name:    "vhosts",
	summary: "List, create and delete virtual hosts",
	subcommands: []command{
		{name: "list", aliases: []string{"ls", "show"}, summary: "List the virtual hosts", options: adminOptions(), run: withBroker(listVHosts)},
		{name: "create", aliases: []string{"add"}, arguments: "NAME", summary: "Create a virtual host",
			details: `Creates a virtual host. Nobody may use it until "runnel users add" or
"runnel users grant" names it with --vhost.`,
			options: adminOptions(descriptionOption), run: withBroker(createVHost)},
		{name: "delete", aliases: deleteAliases, arguments: "NAME", summary: "Delete a virtual host with all its queues and messages",
			options: adminOptions(yesOption), run: withBroker(deleteVHost)},
	},
}

func listVHosts(s session) error {
	vhosts := []api.VHost{}
	if err := s.get(api.RouteVHosts.Path(), &vhosts); err != nil {
		return err
	}
	return s.print(vhosts, func(w io.Writer) {
		t := newTable("NAME", "MESSAGES", "DESCRIPTION")
		for _, v := range vhosts {
			t.add(v.Name, v.Messages, v.Description)
		}
		t.write(w, "No virtual hosts.")
	})
}

func createVHost(s session) error {
	v := api.VHost{Name: s.args[0]}
	path := api.RouteVHost.Path(v.Name)
	err := s.get(path, &v)
	existed := err == nil
	if !existed && !isRefusal(err, http.StatusNotFound) {
		return err
	}
	v.Description = s.valueOr(descriptionOption, v.Description)
	if err := s.send(http.MethodPut, path, v.VHostSettings, nil); err != nil {
		return err
	}
	if existed {
		return s.done(v, "The virtual host %q exists already.", v.Name)
	}
	return s.done(v, `Created the virtual host %q. "runnel users grant" with --vhost lets a user in.`, v.Name)
}

func deleteVHost(s session) error {
	var v api.VHost
	path := api.RouteVHost.Path(s.args[0])
	if err := s.get(path, &v); err != nil {
		return err
	}
	messages := count(v.Messages, "message")
	if err := s.confirm("Delete the virtual host %q with all its queues and %s?", v.Name, messages); err != nil {
		return err
	}
	if err := s.send(http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.done(v, "Deleted the virtual host %q, which held %s.", v.Name, messages)
}
