package manage

import (
	"cmp"
	"io"
	"net/http"
	"slices"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
)

const defaultTopicExchange = "amq.topic"

var (
	topicExchangeOption = command.Option{Name: "exchange", Placeholder: "NAME", Summary: `the topic exchange (default "` + defaultTopicExchange + `")`}
	writeKeysOption     = command.Option{Name: writeOption.Name, Placeholder: "PATTERN", Summary: "the routing keys that it may publish with"}
	readKeysOption      = command.Option{Name: readOption.Name, Placeholder: "PATTERN", Summary: "the routing keys that it may bind with"}
)

var (
	topicsCommand = command.Command{Name: "topics", Aliases: []string{"topic-permissions"}, Arguments: "[NAME]", Summary: "List the limits on users' routing keys",
		Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listTopicPermissions)}
	setTopicsCommand = command.Command{Name: "set-topics", Arguments: "NAME", Summary: "Limit a user's routing keys on a topic exchange",
		Details: `Replaces a user's topic permission for an exchange. A PATTERN is a regular
expression that is sought in routing keys, and in which {username} and {vhost}
stand for those names. One that is left out allows nothing.

  runnel users set-topics meter --write '^meters\.{username}\.'`,
		Options: local.Options(local.VHostOption, topicExchangeOption, writeKeysOption, readKeysOption), Run: local.WithBroker(setTopicPermission)}
	clearTopicsCommand = command.Command{Name: "clear-topics", Arguments: "NAME", Summary: "Let a user use every routing key of an exchange again",
		Options: local.Options(local.VHostOption, topicExchangeOption), Run: local.WithBroker(clearTopicPermission)}
)

func listTopicPermissions(s local.Session) error {
	path := local.Scoped(s.Call, api.RouteTopicPermissions, api.RouteVHostTopicPermissions)
	if len(s.Args) > 0 {
		path = api.RouteUserTopicPermissions.Path(s.Args[0])
	}
	permissions := []api.TopicPermission{}
	if err := s.Get(path, &permissions); err != nil {
		return err
	}
	permissions = slices.DeleteFunc(permissions, func(p api.TopicPermission) bool { return s.Has(local.VHostOption) && p.VHost != local.VHost(s.Call) })
	return s.Print(permissions, func(w io.Writer) {
		t := command.NewTable("USER", command.VHostHeading, "EXCHANGE", "WRITE", "READ")
		for _, p := range permissions {
			t.Add(p.User, p.VHost, p.Exchange, p.Write, p.Read)
		}
		t.Write(w, "No topic permissions.")
	})
}

func topicExchange(c command.Call) (string, error) {
	exchange := c.ValueOr(topicExchangeOption, defaultTopicExchange)
	if exchange == "" {
		return "", command.UsageErrorf("--exchange is empty; the default exchange is no topic exchange")
	}
	return exchange, nil
}

func setTopicPermission(s local.Session) error {
	if !s.Has(writeKeysOption) && !s.Has(readKeysOption) {
		return command.UsageErrorf("give --write, --read or both; the one that is left out allows nothing")
	}
	exchange, err := topicExchange(s.Call)
	p := api.TopicPermission{User: s.Args[0], VHost: local.VHost(s.Call), Exchange: exchange, Write: s.Value(writeKeysOption), Read: s.Value(readKeysOption)}
	if err := cmp.Or(err, asUsageError(access.TopicPermission(p).Validate())); err != nil {
		return err
	}
	// A misspelt name, or another type, would limit nothing.
	var x api.Exchange
	missing := s.Get(api.RouteExchange.Path(p.VHost, p.Exchange), &x)
	if missing == nil && x.Type != "topic" {
		return command.UsageErrorf("%q is a %s exchange; only a topic exchange limits routing keys", x.Name, x.Type)
	}
	if err := s.Send(http.MethodPut, api.RouteTopicPermissionsOf.Path(p.VHost, p.User), p, nil); err != nil {
		return err
	}
	if local.IsRefusal(missing, http.StatusNotFound) {
		s.Note("warning: there is no exchange %q yet", p.Exchange)
	}
	return s.Done(p, "On the exchange %q in the virtual host %q, %q may publish %s and bind %s.",
		p.Exchange, p.VHost, p.User, describePattern(p.Write), describePattern(p.Read))
}

func clearTopicPermission(s local.Session) error {
	exchange, err := topicExchange(s.Call)
	if err != nil {
		return err
	}
	var cleared [1]api.TopicPermission
	path := api.RouteTopicPermission.Path(local.VHost(s.Call), s.Args[0], exchange)
	if err := s.Get(path, &cleared); err != nil {
		return err
	}
	if err := s.Send(http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.Done(cleared[0], "The routing keys of %q on the exchange %q are no longer limited.", s.Args[0], exchange)
}
