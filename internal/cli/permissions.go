package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"runnel/amqp"
	"runnel/internal/access"
	"runnel/internal/api"
)

var (
	configureOption = option{name: "configure", placeholder: "PATTERN", summary: "what it may declare and delete"}
	writeOption     = option{name: "write", placeholder: "PATTERN", summary: "what it may publish to; the default exchange is amq.default"}
	readOption      = option{name: "read", placeholder: "PATTERN", summary: "what it may consume from"}
)

const patternHelp = `A PATTERN is a regular expression that is sought in the names of queues and
exchanges. With no pattern, everything is allowed. With any, those left out
allow nothing.`

var (
	permissionsCommand = command{name: "permissions", arguments: "[NAME]", summary: "List what users may do in virtual hosts",
		options: adminOptions(onlyVHostOption), run: withBroker(listPermissions)}
	grantCommand = command{name: "grant", aliases: []string{"allow", "permit"}, arguments: "NAME", summary: "Set what a user may do in a virtual host",
		details: "Replaces a user's permission in a virtual host.\n\n" + patternHelp + "\n\n  runnel users grant dashboard --read '^meter'",
		options: adminOptions(vhostOption, configureOption, writeOption, readOption), run: withBroker(grant)}
	revokeCommand = command{name: "revoke", aliases: []string{"deny"}, arguments: "NAME", summary: "Shut a user out of a virtual host",
		options: adminOptions(vhostOption), run: withBroker(revoke)}
)

func listPermissions(s session) error {
	path := s.scoped(api.RoutePermissions, api.RouteVHostPermissions)
	if len(s.args) > 0 {
		path = api.RouteUserPermissions.Path(s.args[0])
	}
	permissions := []api.Permission{}
	if err := s.get(path, &permissions); err != nil {
		return err
	}
	permissions = slices.DeleteFunc(permissions, func(p api.Permission) bool { return s.has(vhostOption) && p.VHost != s.vhost() })
	return s.print(permissions, func(w io.Writer) {
		t := newTable("USER", vhostHeading, "CONFIGURE", "WRITE", "READ")
		for _, p := range permissions {
			t.add(p.User, p.VHost, p.Configure, p.Write, p.Read)
		}
		t.write(w, "No permissions.")
	})
}

// permission reads the flags into a permission for the user that the first argument names.
func (c call) permission() (api.Permission, error) {
	unnamed := ".*"
	if slices.ContainsFunc([]option{configureOption, writeOption, readOption}, c.has) {
		unnamed = ""
	}
	p := access.Permission{User: c.args[0], VHost: c.vhost(),
		Configure: c.valueOr(configureOption, unnamed), Write: c.valueOr(writeOption, unnamed), Read: c.valueOr(readOption, unnamed)}
	return api.Permission(p), asUsageError(p.Validate())
}

func asUsageError(err error) error {
	if refusal, ok := errors.AsType[*amqp.Error](err); ok {
		return usageErrorf("%s", refusal.Text)
	}
	return err
}

func (s session) putPermission(p api.Permission) error {
	return s.send(http.MethodPut, api.RoutePermission.Path(p.VHost, p.User), p, nil)
}

func grant(s session) error {
	p, err := s.permission()
	if err == nil {
		err = s.putPermission(p)
	}
	if err != nil {
		return err
	}
	return s.done(p, "In the virtual host %q, %q may configure %s, write to %s and read %s.",
		p.VHost, p.User, describePattern(p.Configure), describePattern(p.Write), describePattern(p.Read))
}

func describePattern(pattern string) string {
	switch pattern {
	case "":
		return "nothing"
	case ".*":
		return "everything"
	}
	return fmt.Sprintf("'%s'", pattern)
}

func revoke(s session) error {
	var p api.Permission
	path := api.RoutePermission.Path(s.vhost(), s.args[0])
	if err := s.get(path, &p); err != nil {
		return err
	}
	if err := s.send(http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.done(p, "%q may no longer use the virtual host %q.", p.User, p.VHost)
}
