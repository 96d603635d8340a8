package manage

import (
	"io"
	"net/http"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
)

var (
	descriptionOption = command.Option{Name: "description", Placeholder: "TEXT", Summary: "a note on what it is for"}
	queueTypeOption   = command.Option{Name: "default-queue-type", Placeholder: "TYPE", Summary: "for queues declared with none: classic (default), quorum or stream"}
)

var VHostsCommand = command.Command{
	Name:    "vhosts",
	Summary: "List, create and delete virtual hosts",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls", "show"}, Summary: "List the virtual hosts", Options: local.Options(), Run: local.WithBroker(listVHosts)},
		{Name: "create", Aliases: []string{"add", "set", "update"}, Arguments: "NAME", Summary: "Create a virtual host, or change its settings",
			Details: `Creates a virtual host. Nobody may use it until "runnel users add" or
"runnel users grant" names it with --vhost.`,
			Options: local.Options(descriptionOption, queueTypeOption), Run: local.WithBroker(createVHost)},
		{Name: "delete", Aliases: deleteAliases, Arguments: "NAME", Summary: "Delete a virtual host with all its queues and messages",
			Options: local.Options(command.YesOption), Run: local.WithBroker(deleteVHost)},
	},
}

func listVHosts(s local.Session) error {
	vhosts := []api.VHost{}
	if err := s.Get(api.RouteVHosts.Path(), &vhosts); err != nil {
		return err
	}
	return s.Print(vhosts, func(w io.Writer) {
		t := command.NewTable("NAME", "MESSAGES", "QUEUE TYPE", "DESCRIPTION")
		for _, v := range vhosts {
			t.Add(v.Name, v.Messages, v.DefaultQueueType, v.Description)
		}
		t.Write(w, "No virtual hosts.")
	})
}

func createVHost(s local.Session) error {
	v := api.VHost{Name: s.Args[0]}
	path := api.RouteVHost.Path(v.Name)
	err := s.Get(path, &v)
	existed := err == nil
	if !existed && !local.IsRefusal(err, http.StatusNotFound) {
		return err
	}
	v.Description, v.DefaultQueueType = s.ValueOr(descriptionOption, v.Description), s.ValueOr(queueTypeOption, v.DefaultQueueType)
	if err := s.Send(http.MethodPut, path, v.VHostSettings, nil); err != nil {
		return err
	}
	if existed && (s.Has(descriptionOption) || s.Has(queueTypeOption)) {
		return s.Done(v, "The virtual host %q exists already, and now has those settings.", v.Name)
	}
	if existed {
		return s.Done(v, "The virtual host %q exists already.", v.Name)
	}
	return s.Done(v, `Created the virtual host %q. "runnel users grant" with --vhost lets a user in.`, v.Name)
}

func deleteVHost(s local.Session) error {
	var v api.VHost
	path := api.RouteVHost.Path(s.Args[0])
	if err := s.Get(path, &v); err != nil {
		return err
	}
	messages := command.Count(v.Messages, "message")
	if err := s.Confirm("Delete the virtual host %q with all its queues and %s?", v.Name, messages); err != nil {
		return err
	}
	if err := s.Send(http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.Done(v, "Deleted the virtual host %q, which held %s.", v.Name, messages)
}
