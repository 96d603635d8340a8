package manage

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/units"
)

var (
	operatorOption = command.Option{Name: "operator", Summary: "an operator policy, which limits what other policies may allow"}
	applyToOption  = command.Option{Name: "apply-to", Placeholder: "KIND", Summary: "all (default), exchanges, queues, classic_queues, quorum_queues or streams"}
	rankOption     = command.Option{Name: "priority", Placeholder: "N", Summary: "of the policies that match, the highest applies (default 0)"}
)

var PoliciesCommand = command.Command{
	Name:    "policies",
	Aliases: []string{"policy"},
	Summary: "Give settings to all queues, streams and exchanges whose names match",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls", "show"}, Summary: "List the policies and operator policies",
			Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listPolicies)},
		{Name: "set", Aliases: []string{"add", "create", "declare"}, Arguments: "NAME PATTERN KEY=VALUE...", Summary: "Add or replace a policy",
			Details: `Adds or replaces a policy. PATTERN is a regular expression that is sought anywhere
in a name. The policy applies at once, so a lower limit removes messages. One JSON
object may stand in place of the keys.

  runnel policies set retry '^jobs\.' dead-letter-exchange=failed max-length=100000
  runnel policies set history '.*' max-age=30D max-length-bytes=2GB --apply-to streams`,
			Options: local.Options(applyToOption, rankOption, operatorOption, local.VHostOption), Run: local.WithBroker(setPolicy)},
		{Name: "delete", Aliases: append([]string{"clear"}, deleteAliases...), Arguments: "NAME", Summary: "Delete a policy",
			Options: local.Options(operatorOption, local.VHostOption), Run: local.WithBroker(deletePolicy)},
	},
}

type listedPolicy struct {
	api.Policy
	Operator bool `json:"operator"`
}

func listPolicies(s local.Session) error {
	all := []listedPolicy{}
	for i, path := range [...]string{
		local.Scoped(s.Call, api.RoutePolicies, api.RoutePoliciesIn), local.Scoped(s.Call, api.RouteOperatorPolicies, api.RouteOperatorPoliciesIn),
	} {
		var policies []api.Policy
		if err := s.Get(path, &policies); err != nil {
			return err
		}
		for _, p := range policies {
			all = append(all, listedPolicy{p, i > 0})
		}
	}
	return s.Print(all, func(w io.Writer) {
		t := command.NewTable(command.VHostHeading, "NAME", "KIND", "PATTERN", "APPLY TO", "PRIORITY", "DEFINITION")
		for _, p := range all {
			t.Add(p.VHost, p.Name, policyKind(p.Operator), *p.Pattern, p.ApplyTo, p.Priority, describeArguments(p.Definition))
		}
		t.Write(w, "No policies.")
	})
}

func policyKind(operator bool) string {
	if operator {
		return "operator policy"
	}
	return "policy"
}

func policyPath(s local.Session) string {
	if s.Has(operatorOption) {
		return queuePath(s, api.RouteOperatorPolicy)
	}
	return queuePath(s, api.RoutePolicy)
}

// parseDefinition reads KEY=VALUE, or one JSON object as rabbitmqctl takes it.
func parseDefinition(words []string) (api.Table, error) {
	definition := api.Table{}
	if len(words) == 1 && strings.HasPrefix(strings.TrimSpace(words[0]), "{") {
		if err := json.Unmarshal([]byte(words[0]), &definition); err != nil {
			return nil, command.UsageErrorf("the definition is not valid JSON: %w", err)
		}
		return definition, nil
	}
	for _, word := range words {
		key, text, found := strings.Cut(word, "=")
		if _, repeated := definition[key]; !found || repeated {
			return nil, command.UsageErrorf("bad value %.80q: want KEY=VALUE, once for each key", word)
		}
		number, err := strconv.ParseInt(text, 10, 64)
		if strings.HasSuffix(key, "-bytes") {
			number, err = units.ParseBytes(text)
		}
		definition[key] = text
		// A name may be all digits.
		isName := strings.HasSuffix(key, "-exchange") || strings.HasSuffix(key, "-key") || key == "stream-bookmark" || key == "stream-retain-for"
		if err == nil && !isName {
			definition[key] = number
		}
	}
	return definition, nil
}

func setPolicy(s local.Session) (err error) {
	settings := api.PolicySettings{Pattern: &s.Args[1], ApplyTo: s.Value(applyToOption)}
	if settings.Definition, err = parseDefinition(s.Args[2:]); err != nil {
		return err
	}
	if settings.Priority, err = strconv.ParseInt(s.ValueOr(rankOption, "0"), 10, 64); err != nil {
		return command.UsageErrorf("%s: bad value %.80q: want a whole number", rankOption.Flag(), s.Value(rankOption))
	}
	if err := s.Send(http.MethodPut, policyPath(s), settings, nil); err != nil {
		return err
	}
	set := listedPolicy{Operator: s.Has(operatorOption)}
	if err := s.Get(policyPath(s), &set.Policy); err != nil {
		return err
	}
	// A pattern, a key or a priority that keeps it from everything must not pass in silence.
	var counts [2]int
	for i, route := range [...]api.Route{api.RouteQueuesIn, api.RouteExchangesIn} {
		var applied []api.AppliedPolicies
		if err := s.Get(route.Path(set.VHost)+"?columns=policy,operator_policy", &applied); err != nil {
			return err
		}
		for _, a := range applied {
			if set.Operator && a.OperatorPolicy == set.Name || !set.Operator && a.Policy == set.Name {
				counts[i]++
			}
		}
	}
	return s.Done(set, "Set the %s %q, which now applies to %s and %s.", policyKind(set.Operator), set.Name,
		command.Count(counts[0], "queue"), command.Count(counts[1], "exchange"))
}

func deletePolicy(s local.Session) error {
	deleted := listedPolicy{Operator: s.Has(operatorOption)}
	if err := s.Get(policyPath(s), &deleted.Policy); err != nil {
		return err
	}
	if err := s.Send(http.MethodDelete, policyPath(s), nil, nil); err != nil {
		return err
	}
	return s.Done(deleted, "Deleted the %s %q.", policyKind(deleted.Operator), deleted.Name)
}

func addPolicyFacts(facts *command.Table, applied api.AppliedPolicies) {
	if applied.Policy != "" {
		facts.Add("Policy", applied.Policy)
	}
	if applied.OperatorPolicy != "" {
		facts.Add("Operator policy", applied.OperatorPolicy)
	}
}

func writeSettings(w io.Writer, settings []api.Setting) {
	t := command.NewTable("NAME", "VALUE", "FROM")
	for _, setting := range settings {
		t.Add(setting.Name, string(setting.Value), setting.Source)
	}
	t.WriteSection(w, "Settings in force")
}
