package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"runnel/internal/access"
	"runnel/internal/api"
	"runnel/internal/client"
)

const noRole = "none"

var (
	roleOption       = option{name: "role", placeholder: "ROLE", summary: "for HTTP: none (default), monitoring or administrator"}
	noPasswordOption = option{name: "no-password", summary: "accept only a client certificate"}
)

const newPasswordHelp = `The password comes from --password-file, ` + passwordVariable + `, a pipe into
standard input, or a prompt. It is never an argument, which other users could see.`

var usersCommand = command{
	name:    "users",
	summary: "Manage users, their passwords, roles and permissions",
	subcommands: []command{
		{name: "list", aliases: []string{"ls", "show"}, summary: "List the users", options: adminOptions(), run: withBroker(listUsers)},
		{name: "add", aliases: []string{"create", "new"}, arguments: "NAME", summary: "Add a user who can connect at once",
			details: "Adds a user, lets it use a virtual host, and prints the URL to connect to.\n" +
				"With --role monitoring it gets no permission, unless --vhost or a pattern is given.\n\n" + newPasswordHelp + "\n\n" + patternHelp,
			options: adminOptions(passwordFileOption, noPasswordOption, roleOption, vhostOption, configureOption, writeOption, readOption),
			run:     withBroker(addUser)},
		{name: "password", aliases: []string{"passwd"}, arguments: "NAME", summary: "Change a user's password",
			details: "Changes a user's password.\n\n" + newPasswordHelp,
			options: adminOptions(passwordFileOption, noPasswordOption), run: withBroker(changePassword)},
		{name: "role", aliases: []string{"tags"}, arguments: "NAME ROLE", summary: "Set what a user may do over HTTP",
			details: "Sets what a user may do over HTTP and on the status page. ROLE is none,\nmonitoring (look) or administrator (look and change).",
			options: adminOptions(), run: withBroker(changeRole)},
		permissionsCommand,
		grantCommand,
		revokeCommand,
		topicsCommand,
		setTopicsCommand,
		clearTopicsCommand,
		{name: "delete", aliases: deleteAliases, arguments: "NAME", summary: "Delete a user, and close its connections",
			options: adminOptions(), run: withBroker(deleteUser)},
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
	for _, role := range []string{access.TagMonitoring, access.TagAdministrator} {
		if slices.Contains(u.Tags, role) {
			summary.Role = role
		}
	}
	return summary
}

func (s session) userPath() string { return api.RouteUser.Path(s.args[0]) }

// user returns the one that the first argument names.
func (s session) user() (userSummary, error) {
	var u api.User
	var permissions []api.Permission
	err := s.get(s.userPath(), &u)
	if err == nil {
		err = s.get(api.RouteUserPermissions.Path(u.Name), &permissions)
	}
	return summarize(u, permissions), err
}

func listUsers(s session) error {
	var users []api.User
	var permissions []api.Permission
	if err := s.get(api.RouteUsers.Path(), &users); err != nil {
		return err
	}
	if err := s.get(api.RoutePermissions.Path(), &permissions); err != nil {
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
	return s.print(summaries, func(w io.Writer) {
		t := newTable("NAME", "ROLE", "PASSWORD", "VHOSTS")
		for _, u := range summaries {
			var vhosts []string
			for _, p := range u.Permissions {
				vhosts = append(vhosts, p.VHost)
			}
			t.add(u.Name, u.Role, yesOrNo(u.HasPassword), strings.Join(vhosts, ", "))
		}
		t.write(w, "No users.")
	})
}

// withRole replaces the role among tags, and keeps the others.
func withRole(tags api.Tags, role string) (api.Tags, error) {
	isRole := func(tag string) bool { return tag == access.TagMonitoring || tag == access.TagAdministrator }
	tags = slices.DeleteFunc(append(api.Tags{}, tags...), isRole)
	switch {
	case role == noRole:
		return tags, nil
	case isRole(role):
		return append(tags, role), nil
	}
	return nil, usageErrorf("unknown role %.80q; want none, monitoring or administrator", role)
}

// addUser checks all that it can before it asks for a password or changes anything.
func addUser(s session) error {
	name := s.args[0]
	tags, err := withRole(nil, s.valueOr(roleOption, noRole))
	if err != nil {
		return err
	}
	permission, err := s.permission()
	if err != nil {
		return err
	}
	exists := fmt.Errorf(`the user %q exists already; "runnel users password" changes a password`, name)
	if err := s.get(s.userPath(), nil); err == nil {
		return exists
	} else if !isRefusal(err, http.StatusNotFound) {
		return err
	}
	// Over AMQP a role means nothing, so the usual permission would let a scraper delete every queue.
	onlyLooks := slices.Contains(tags, access.TagMonitoring) &&
		!slices.ContainsFunc([]option{vhostOption, configureOption, writeOption, readOption}, s.has)
	if !onlyLooks {
		if err := s.get(api.RouteVHost.Path(s.vhost()), nil); err != nil {
			return err
		}
	}
	password, err := s.newPassword()
	if err != nil {
		return err
	}
	err = s.send(http.MethodPut, s.userPath()+"?if-absent=true", api.UserSettings{Password: &password, Tags: tags}, nil)
	if isRefusal(err, http.StatusConflict) {
		return exists
	} else if err != nil {
		return err
	}
	if onlyLooks {
		user, err := s.user()
		if err != nil {
			return err
		}
		return s.done(user, `Added the user %q, for the status page and /metrics. To use AMQP or see messages, it needs "runnel users grant".`, name)
	}
	if err := s.putPermission(permission); err != nil {
		return fmt.Errorf(`the user was added, but still needs "runnel users grant": %w`, err)
	}
	return reportNewUser(s)
}

func reportNewUser(s session) error {
	user, err := s.user()
	if err != nil {
		return err
	}
	var status api.Status
	if err := s.get(api.RouteStatus.Path(), &status); err != nil {
		return err
	}
	user.URL = connectionURL(status.Listeners, user, s.vhost())
	return s.print(user, func(w io.Writer) {
		fmt.Fprintf(w, "Added the user %q, with access to the virtual host %q.\n", user.Name, s.vhost())
		if user.URL != "" {
			fmt.Fprintf(w, "Connect to %s\n", printable(user.URL))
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
		u := url.URL{Scheme: "amqp", Host: listenerAddress(listener, host)}
		if user.HasPassword {
			u.User = url.User(user.Name)
		}
		if listener.Protocol == "amqp/ssl" {
			u.Scheme = "amqps"
		} else if listener.Protocol != "amqp" || text != "" || !user.HasPassword {
			continue
		}
		if text = u.String(); vhost != defaultVHost {
			text += "/" + client.EscapeVHost(vhost)
		}
	}
	return text
}

func (s session) changeUser(settings api.UserSettings) (userSummary, error) {
	if err := s.send(http.MethodPut, s.userPath()+"?if-exists=true", settings, nil); err != nil {
		return userSummary{}, err
	}
	return s.user()
}

func changePassword(s session) error {
	if err := s.get(s.userPath(), nil); err != nil {
		return err
	}
	password, err := s.newPassword()
	if err != nil {
		return err
	}
	user, err := s.changeUser(api.UserSettings{Password: &password})
	switch {
	case err != nil:
		return err
	case !user.HasPassword:
		return s.done(user, "The user %q has no password now.", user.Name)
	}
	return s.done(user, "Changed the password of %q.", user.Name)
}

func changeRole(s session) error {
	user, err := s.user()
	if err != nil {
		return err
	}
	tags, err := withRole(user.Tags, s.args[1])
	if err != nil {
		return err
	}
	if user, err = s.changeUser(api.UserSettings{Tags: tags}); err != nil {
		return err
	}
	return s.done(user, "The role of %q is %s.", user.Name, user.Role)
}

func deleteUser(s session) error {
	user, err := s.user()
	if err != nil {
		return err
	}
	if err := s.send(http.MethodDelete, s.userPath(), nil, nil); err != nil {
		return err
	}
	return s.done(user, "Deleted the user %q.", user.Name)
}
