package cli

import (
	"cmp"
	"io"
	"net/http"
	"slices"

	"runnel/internal/access"
	"runnel/internal/api"
)

const defaultTopicExchange = "amq.topic"

var (
	topicExchangeOption = option{name: "exchange", placeholder: "NAME", summary: `the topic exchange (default "` + defaultTopicExchange + `")`}
	writeKeysOption     = option{name: writeOption.name, placeholder: "PATTERN", summary: "the routing keys that it may publish with"}
	readKeysOption      = option{name: readOption.name, placeholder: "PATTERN", summary: "the routing keys that it may bind with"}
)

var (
	topicsCommand = command{name: "topics", aliases: []string{"topic-permissions"}, arguments: "[NAME]", summary: "List the limits on users' routing keys",
		options: adminOptions(onlyVHostOption), run: withBroker(listTopicPermissions)}
	setTopicsCommand = command{name: "set-topics", arguments: "NAME", summary: "Limit a user's routing keys on a topic exchange",
		details: `Replaces a user's topic permission for an exchange. A PATTERN is a regular
expression that is sought in routing keys, and in which {username} and {vhost}
stand for those names. One that is left out allows nothing.

  runnel users set-topics meter --write '^meters\.{username}\.'`,
		options: adminOptions(vhostOption, topicExchangeOption, writeKeysOption, readKeysOption), run: withBroker(setTopicPermission)}
	clearTopicsCommand = command{name: "clear-topics", arguments: "NAME", summary: "Let a user use every routing key of an exchange again",
		options: adminOptions(vhostOption, topicExchangeOption), run: withBroker(clearTopicPermission)}
)

func listTopicPermissions(s session) error {
	path := s.scoped(api.RouteTopicPermissions, api.RouteVHostTopicPermissions)
	if len(s.args) > 0 {
		path = api.RouteUserTopicPermissions.Path(s.args[0])
	}
	permissions := []api.TopicPermission{}
	if err := s.get(path, &permissions); err != nil {
		return err
	}
	permissions = slices.DeleteFunc(permissions, func(p api.TopicPermission) bool { return s.has(vhostOption) && p.VHost != s.vhost() })
	return s.print(permissions, func(w io.Writer) {
		t := newTable("USER", vhostHeading, "EXCHANGE", "WRITE", "READ")
		for _, p := range permissions {
			t.add(p.User, p.VHost, p.Exchange, p.Write, p.Read)
		}
		t.write(w, "No topic permissions.")
	})
}

func (c call) topicExchange() (string, error) {
	exchange := c.valueOr(topicExchangeOption, defaultTopicExchange)
	if exchange == "" {
		return "", usageErrorf("--exchange is empty; the default exchange is no topic exchange")
	}
	return exchange, nil
}

func setTopicPermission(s session) error {
	if !s.has(writeKeysOption) && !s.has(readKeysOption) {
		return usageErrorf("give --write, --read or both; the one that is left out allows nothing")
	}
	exchange, err := s.topicExchange()
	p := api.TopicPermission{User: s.args[0], VHost: s.vhost(), Exchange: exchange, Write: s.value(writeKeysOption), Read: s.value(readKeysOption)}
	if err := cmp.Or(err, asUsageError(access.TopicPermission(p).Validate())); err != nil {
		return err
	}
	// A misspelt name, or another type, would limit nothing.
	var x api.Exchange
	missing := s.get(api.RouteExchange.Path(p.VHost, p.Exchange), &x)
	if missing == nil && x.Type != "topic" {
		return usageErrorf("%q is a %s exchange; only a topic exchange limits routing keys", x.Name, x.Type)
	}
	if err := s.send(http.MethodPut, api.RouteTopicPermissionsOf.Path(p.VHost, p.User), p, nil); err != nil {
		return err
	}
	if isRefusal(missing, http.StatusNotFound) {
		s.note("warning: there is no exchange %q yet", p.Exchange)
	}
	return s.done(p, "On the exchange %q in the virtual host %q, %q may publish %s and bind %s.",
		p.Exchange, p.VHost, p.User, describePattern(p.Write), describePattern(p.Read))
}

func clearTopicPermission(s session) error {
	exchange, err := s.topicExchange()
	if err != nil {
		return err
	}
	var cleared [1]api.TopicPermission
	path := api.RouteTopicPermission.Path(s.vhost(), s.args[0], exchange)
	if err := s.get(path, &cleared); err != nil {
		return err
	}
	if err := s.send(http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.done(cleared[0], "The routing keys of %q on the exchange %q are no longer limited.", s.args[0], exchange)
}
