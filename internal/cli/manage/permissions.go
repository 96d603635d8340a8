package manage

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
)

var (
	configureOption = command.Option{Name: "configure", Placeholder: "PATTERN", Summary: "what it may declare and delete"}
	writeOption     = command.Option{Name: "write", Placeholder: "PATTERN", Summary: "what it may publish to; the default exchange is amq.default"}
	readOption      = command.Option{Name: "read", Placeholder: "PATTERN", Summary: "what it may consume from"}
)

const patternHelp = `A PATTERN is a regular expression that is sought in the names of queues and
exchanges. With no pattern, everything is allowed. With any, those left out
allow nothing.`

var (
	permissionsCommand = command.Command{Name: "permissions", Arguments: "[NAME]", Summary: "List what users may do in virtual hosts",
		Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listPermissions)}
	grantCommand = command.Command{Name: "grant", Aliases: []string{"allow", "permit"}, Arguments: "NAME", Summary: "Set what a user may do in a virtual host",
		Details: "Replaces a user's permission in a virtual host.\n\n" + patternHelp + "\n\n  runnel users grant dashboard --read '^meter'",
		Options: local.Options(local.VHostOption, configureOption, writeOption, readOption), Run: local.WithBroker(grant)}
	revokeCommand = command.Command{Name: "revoke", Aliases: []string{"deny"}, Arguments: "NAME", Summary: "Shut a user out of a virtual host",
		Options: local.Options(local.VHostOption), Run: local.WithBroker(revoke)}
)

func listPermissions(s local.Session) error {
	path := local.Scoped(s.Call, api.RoutePermissions, api.RouteVHostPermissions)
	if len(s.Args) > 0 {
		path = api.RouteUserPermissions.Path(s.Args[0])
	}
	permissions := []api.Permission{}
	if err := s.Get(path, &permissions); err != nil {
		return err
	}
	permissions = slices.DeleteFunc(permissions, func(p api.Permission) bool { return s.Has(local.VHostOption) && p.VHost != local.VHost(s.Call) })
	return s.Print(permissions, func(w io.Writer) {
		t := command.NewTable("USER", command.VHostHeading, "CONFIGURE", "WRITE", "READ")
		for _, p := range permissions {
			t.Add(p.User, p.VHost, p.Configure, p.Write, p.Read)
		}
		t.Write(w, "No permissions.")
	})
}

// permissionFromFlags reads the flags into a permission for the user that the first argument names.
func permissionFromFlags(c command.Call) (api.Permission, error) {
	unnamed := ".*"
	if slices.ContainsFunc([]command.Option{configureOption, writeOption, readOption}, c.Has) {
		unnamed = ""
	}
	p := access.Permission{User: c.Args[0], VHost: local.VHost(c),
		Configure: c.ValueOr(configureOption, unnamed), Write: c.ValueOr(writeOption, unnamed), Read: c.ValueOr(readOption, unnamed)}
	return api.Permission(p), asUsageError(p.Validate())
}

func asUsageError(err error) error {
	if refusal, ok := errors.AsType[*errs.Error](err); ok {
		return command.UsageErrorf("%s", refusal.Text)
	}
	return err
}

func putPermission(s local.Session, p api.Permission) error {
	return s.Send(http.MethodPut, api.RoutePermission.Path(p.VHost, p.User), p, nil)
}

func grant(s local.Session) error {
	p, err := permissionFromFlags(s.Call)
	if err == nil {
		err = putPermission(s, p)
	}
	if err != nil {
		return err
	}
	return s.Done(p, "In the virtual host %q, %q may configure %s, write to %s and read %s.",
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

func revoke(s local.Session) error {
	var p api.Permission
	path := api.RoutePermission.Path(local.VHost(s.Call), s.Args[0])
	if err := s.Get(path, &p); err != nil {
		return err
	}
	if err := s.Send(http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.Done(p, "%q may no longer use the virtual host %q.", p.User, p.VHost)
}
