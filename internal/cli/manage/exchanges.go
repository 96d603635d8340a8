package manage

import (
	"cmp"
	"io"
	"net/http"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
)

var (
	exchangeTypeOption = command.Option{Name: "type", Placeholder: "TYPE", Summary: "direct (default), topic, fanout, headers or another type"}
	internalOption     = command.Option{Name: "internal", Summary: "take messages only from other exchanges"}
	ifUnboundOption    = command.Option{Name: ifUnusedOption.Name, Summary: "only if nothing is bound to it"}
)

var ExchangesCommand = command.Command{
	Name:    "exchanges",
	Summary: "List, show, create and delete exchanges",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls"}, Summary: "List the exchanges", Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listExchanges)},
		{Name: "show", Aliases: []string{"info", "get"}, Arguments: "NAME", Summary: "Show an exchange with its bindings",
			Options: local.Options(local.VHostOption), Run: local.WithBroker(showExchange)},
		{Name: "create", Aliases: []string{"add", "declare"}, Arguments: "NAME", Summary: "Create a durable exchange",
			Details: `Creates a durable exchange, unless the same one exists.

  runnel exchanges create readings --type topic --argument alternate-exchange=unmatched`,
			Options: local.Options(exchangeTypeOption, internalOption, argumentOption, local.VHostOption), Run: local.WithBroker(createExchange)},
		{Name: "delete", Aliases: deleteAliases, Arguments: "NAME", Summary: "Delete an exchange and its bindings",
			Options: local.Options(ifUnboundOption, command.YesOption, local.VHostOption), Run: local.WithBroker(deleteExchange)},
	},
}

func listExchanges(s local.Session) error {
	exchanges := []api.Exchange{}
	if err := s.Get(local.Scoped(s.Call, api.RouteExchanges, api.RouteExchangesIn), &exchanges); err != nil {
		return err
	}
	return s.Print(exchanges, func(w io.Writer) {
		t := command.NewTable(command.VHostHeading, "NAME", "TYPE", "POLICY", "ARGUMENTS")
		for _, x := range exchanges {
			t.Add(x.VHost, cmp.Or(x.Name, api.DefaultExchange), describeExchangeType(x), x.Policy, describeArguments(x.Arguments))
		}
		t.Write(w, "No exchanges.")
	})
}

func describeExchangeType(x api.Exchange) string {
	text := describeType(api.Queue{Type: x.Type, Durable: x.Durable, AutoDelete: x.AutoDelete})
	if x.Internal {
		text += ", internal"
	}
	return text
}

type exchangeDetails struct {
	api.Exchange
	// Bindings lead from it, and then to it.
	Bindings []api.Binding `json:"bindings"`
}

func fetchExchange(s local.Session) (x exchangeDetails, err error) {
	var incoming []api.Binding
	if err = s.Get(queuePath(s, api.RouteExchange), &x.Exchange); err == nil {
		err = s.Get(queuePath(s, api.RouteBindingsFrom), &x.Bindings)
	}
	if err == nil {
		err = s.Get(queuePath(s, api.RouteBindingsTo), &incoming)
	}
	for _, b := range incoming {
		if b.Source != x.Name {
			x.Bindings = append(x.Bindings, b)
		}
	}
	return x, err
}

func showExchange(s local.Session) error {
	x, err := fetchExchange(s)
	if err != nil {
		return err
	}
	return s.Print(x, func(w io.Writer) {
		facts := command.NewTable()
		facts.Add("Name", cmp.Or(x.Name, api.DefaultExchange))
		facts.Add("Virtual host", x.VHost)
		facts.Add("Type", describeExchangeType(x.Exchange))
		facts.Add("Arguments", describeArguments(x.Arguments))
		addPolicyFacts(facts, x.AppliedPolicies)
		if len(x.EffectivePolicyDefinition) > 0 {
			facts.Add("Policy keys", describeArguments(x.EffectivePolicyDefinition))
		}
		facts.Write(w, "")
		bindingTable(x.Bindings).WriteSection(w, "Bindings")
	})
}

func createExchange(s local.Session) error {
	arguments, err := s.Fields(argumentOption)
	if err != nil {
		return err
	}
	var x api.Exchange
	path := queuePath(s, api.RouteExchange)
	existed := s.Get(path, &x) == nil
	settings := api.ExchangeSettings{Type: s.ValueOr(exchangeTypeOption, "direct"), Durable: true, Internal: s.Has(internalOption), Arguments: api.Table(arguments)}
	if err := s.Send(http.MethodPut, path, settings, nil); err != nil {
		return err
	}
	if existed {
		return s.Done(x, "The exchange %q exists already, and is the same.", x.Name)
	}
	if err := s.Get(path, &x); err != nil {
		return err
	}
	return s.Done(x, "Created the %s exchange %q.", x.Type, x.Name)
}

func deleteExchange(s local.Session) error {
	x, err := fetchExchange(s)
	if err != nil {
		return err
	}
	bindings := command.Count(len(x.Bindings), "binding")
	if len(x.Bindings) > 0 && !s.Has(ifUnboundOption) {
		if err := s.Confirm("Delete the exchange %q and its %s?", x.Name, bindings); err != nil {
			return err
		}
	}
	if err := s.Send(http.MethodDelete, queuePath(s, api.RouteExchange)+switches(s.Call, ifUnboundOption), nil, nil); err != nil {
		return err
	}
	return s.Done(x, "Deleted the exchange %q, which had %s.", x.Name, bindings)
}
