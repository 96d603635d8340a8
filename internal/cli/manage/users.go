package manage

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/link/client"
)

const noRole = "none"

// roles are the tags that mean something over HTTP, from the least to the most.
var roles = []string{"management", "policymaker", access.TagMonitoring, access.TagAdministrator}

var (
	roleOption       = command.Option{Name: "role", Placeholder: "ROLE", Summary: "for HTTP: none (default), management, policymaker, monitoring or administrator"}
	noPasswordOption = command.Option{Name: "no-password", Summary: "accept only a client certificate"}
)

const newPasswordHelp = `The password comes from --password-file, ` + command.PasswordVariable + `, a pipe into
standard input, or a prompt. It is never an argument, which other users could see.`

var UsersCommand = command.Command{
	Name:    "users",
	Summary: "Manage users, their passwords, roles and permissions",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls", "show"}, Summary: "List the users", Options: local.Options(), Run: local.WithBroker(listUsers)},
		{Name: "add", Aliases: []string{"create", "new"}, Arguments: "NAME", Summary: "Add a user who can connect at once",
			Details: "Adds a user, lets it use a virtual host, and prints the URL to connect to.\n" +
				"With --role monitoring it gets no permission, unless --vhost or a pattern is given.\n\n" + newPasswordHelp + "\n\n" + patternHelp,
			Options: local.Options(command.PasswordFileOption, noPasswordOption, roleOption, local.VHostOption, configureOption, writeOption, readOption),
			Run:     local.WithBroker(addUser)},
		{Name: "password", Aliases: []string{"passwd"}, Arguments: "NAME", Summary: "Change a user's password",
			Details: "Changes a user's password.\n\n" + newPasswordHelp,
			Options: local.Options(command.PasswordFileOption, noPasswordOption), Run: local.WithBroker(changePassword)},
		{Name: "role", Aliases: []string{"tags"}, Arguments: "NAME ROLE", Summary: "Set what a user may do over HTTP",
			Details: "Sets what a user may do over HTTP and on the status page. ROLE is none,\n" +
				"management (work within its permissions), policymaker (also set policies there),\n" +
				"monitoring (look at everything) or administrator (change everything).",
			Options: local.Options(), Run: local.WithBroker(changeRole)},
		hashCommand,
		permissionsCommand,
		grantCommand,
		revokeCommand,
		topicsCommand,
		setTopicsCommand,
		clearTopicsCommand,
		{Name: "delete", Aliases: deleteAliases, Arguments: "NAME", Summary: "Delete a user with its MQTT sessions, and close its connections",
			Options: local.Options(), Run: local.WithBroker(deleteUser)},
	},
}

// A userSummary is a user without its password's hash.
type userSummary struct {
	Name        string           `json:"name"`
	Role        string           `json:"role"`
	Tags        api.Tags         `json:"tags"`
	HasPassword bool             `json:"has_password"`
	Permissions []api.Permission `json:"permissions"`
	// URL is given only for a new user.
	URL string `json:"url,omitempty"`
}

func summarize(u api.User, permissions []api.Permission) userSummary {
	summary := userSummary{Name: u.Name, Role: noRole, Tags: u.Tags, HasPassword: u.PasswordHash != "",
		Permissions: append([]api.Permission{}, permissions...)}
	for _, role := range roles {
		if slices.Contains(u.Tags, role) {
			summary.Role = role
		}
	}
	return summary
}

func userPath(s local.Session) string { return api.RouteUser.Path(s.Args[0]) }

// fetchUser returns the one that the first argument names.
func fetchUser(s local.Session) (userSummary, error) {
	var u api.User
	var permissions []api.Permission
	err := s.Get(userPath(s), &u)
	if err == nil {
		err = s.Get(api.RouteUserPermissions.Path(u.Name), &permissions)
	}
	return summarize(u, permissions), err
}

func listUsers(s local.Session) error {
	var users []api.User
	var permissions []api.Permission
	if err := s.Get(api.RouteUsers.Path(), &users); err != nil {
		return err
	}
	if err := s.Get(api.RoutePermissions.Path(), &permissions); err != nil {
		return err
	}
	byUser := map[string][]api.Permission{}
	for _, p := range permissions {
		byUser[p.User] = append(byUser[p.User], p)
	}
	summaries := []userSummary{}
	for _, u := range users {
		summaries = append(summaries, summarize(u, byUser[u.Name]))
	}
	return s.Print(summaries, func(w io.Writer) {
		t := command.NewTable("NAME", "ROLE", "PASSWORD", "VHOSTS")
		for _, u := range summaries {
			var vhosts []string
			for _, p := range u.Permissions {
				vhosts = append(vhosts, p.VHost)
			}
			t.Add(u.Name, u.Role, command.YesOrNo(u.HasPassword), strings.Join(vhosts, ", "))
		}
		t.Write(w, "No users.")
	})
}

// withRole replaces the role among tags, and keeps the others.
func withRole(tags api.Tags, role string) (api.Tags, error) {
	isRole := func(tag string) bool { return slices.Contains(roles, tag) }
	tags = slices.DeleteFunc(append(api.Tags{}, tags...), isRole)
	switch {
	case role == noRole:
		return tags, nil
	case isRole(role):
		return append(tags, role), nil
	}
	return nil, command.UsageErrorf("unknown role %.80q; want none, management, policymaker, monitoring or administrator", role)
}

// addUser checks all that it can before it asks for a password or changes anything.
func addUser(s local.Session) error {
	name := s.Args[0]
	tags, err := withRole(nil, s.ValueOr(roleOption, noRole))
	if err != nil {
		return err
	}
	permission, err := permissionFromFlags(s.Call)
	if err != nil {
		return err
	}
	exists := fmt.Errorf(`the user %q exists already; "runnel users password" changes a password`, name)
	if err := s.Get(userPath(s), nil); err == nil {
		return exists
	} else if !local.IsRefusal(err, http.StatusNotFound) {
		return err
	}
	// Over AMQP a role means nothing, so the usual permission would let a scraper delete every queue.
	monitorOnly := slices.Contains(tags, access.TagMonitoring) &&
		!slices.ContainsFunc([]command.Option{local.VHostOption, configureOption, writeOption, readOption}, s.Has)
	if !monitorOnly {
		if err := s.Get(api.RouteVHost.Path(local.VHost(s.Call)), nil); err != nil {
			return err
		}
	}
	password, err := newPassword(s.Call)
	if err != nil {
		return err
	}
	err = s.Send(http.MethodPut, userPath(s)+"?if-absent=true", api.UserSettings{Password: &password, Tags: tags}, nil)
	if local.IsRefusal(err, http.StatusConflict) {
		return exists
	} else if err != nil {
		return err
	}
	if monitorOnly {
		user, err := fetchUser(s)
		if err != nil {
			return err
		}
		return s.Done(user, `Added the user %q, for the status page and /metrics. To use AMQP or see messages, it needs "runnel users grant".`, name)
	}
	if err := putPermission(s, permission); err != nil {
		return fmt.Errorf(`the user was added, but still needs "runnel users grant": %w`, err)
	}
	return reportNewUser(s)
}

func reportNewUser(s local.Session) error {
	user, err := fetchUser(s)
	if err != nil {
		return err
	}
	var status api.Status
	if err := s.Get(api.RouteStatus.Path(), &status); err != nil {
		return err
	}
	user.URL = connectionURL(status.Listeners, user, local.VHost(s.Call))
	return s.Print(user, func(w io.Writer) {
		fmt.Fprintf(w, "Added the user %q, with access to the virtual host %q.\n", user.Name, local.VHost(s.Call))
		if user.URL != "" {
			fmt.Fprintf(w, "Connect to %s\n", command.Printable(user.URL))
		}
	})
}

// connectionURL prefers TLS. It is "" if no listener would take the user.
func connectionURL(listeners []api.Listener, user userSummary, vhost string) (text string) {
	host, err := os.Hostname()
	if err != nil {
		host = "localhost"
	}
	for _, listener := range listeners {
		u := url.URL{Scheme: "amqp", Host: local.ListenerAddress(listener, host)}
		if user.HasPassword {
			u.User = url.User(user.Name)
		}
		if listener.Protocol == "amqp/ssl" {
			u.Scheme = "amqps"
		} else if listener.Protocol != "amqp" || text != "" || !user.HasPassword {
			continue
		}
		text = u.String()
		if vhost != command.DefaultVHost {
			text += "/" + client.EscapeVHost(vhost)
		}
	}
	return text
}

func changeUser(s local.Session, settings api.UserSettings) (userSummary, error) {
	if err := s.Send(http.MethodPut, userPath(s)+"?if-exists=true", settings, nil); err != nil {
		return userSummary{}, err
	}
	return fetchUser(s)
}

func changePassword(s local.Session) error {
	if err := s.Get(userPath(s), nil); err != nil {
		return err
	}
	password, err := newPassword(s.Call)
	if err != nil {
		return err
	}
	user, err := changeUser(s, api.UserSettings{Password: &password})
	switch {
	case err != nil:
		return err
	case !user.HasPassword:
		return s.Done(user, "The user %q has no password now.", user.Name)
	}
	return s.Done(user, "Changed the password of %q.", user.Name)
}

func changeRole(s local.Session) error {
	user, err := fetchUser(s)
	if err != nil {
		return err
	}
	tags, err := withRole(user.Tags, s.Args[1])
	if err != nil {
		return err
	}
	if user, err = changeUser(s, api.UserSettings{Tags: tags}); err != nil {
		return err
	}
	return s.Done(user, "The role of %q is %s.", user.Name, user.Role)
}

func deleteUser(s local.Session) error {
	user, err := fetchUser(s)
	if err != nil {
		return err
	}
	if err := s.Send(http.MethodDelete, userPath(s), nil, nil); err != nil {
		return err
	}
	return s.Done(user, "Deleted the user %q.", user.Name)
}
