package manage

import (
	"cmp"
	"fmt"
	"io"
	"net/http"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
)

var (
	toExchangeOption      = command.Option{Name: "to-exchange", Summary: "DESTINATION is an exchange, and not a queue"}
	bindingArgumentOption = command.Option{Name: argumentOption.Name, Placeholder: "NAME=TEXT", Summary: "an argument of the binding; NAME:=JSON gives another type; may be repeated"}
)

var BindingsCommand = command.Command{
	Name:    "bindings",
	Aliases: []string{"bind", "unbind"},
	Summary: "List, add and delete bindings",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls", "show"}, Summary: "List the bindings, but for the default exchange's",
			Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listBindings)},
		{Name: "add", Aliases: []string{"create", "declare"}, Arguments: "EXCHANGE DESTINATION [KEY]", TakesEmpty: true, Summary: "Bind a queue, a stream or an exchange",
			Details: `Binds a queue, a stream or an exchange to an exchange.

  runnel bindings add amq.topic history 'hall.#'
  runnel bindings add amq.headers alarms --argument level=alarm`,
			Options: local.Options(toExchangeOption, bindingArgumentOption, local.VHostOption), Run: local.WithBroker(addBinding)},
		{Name: "delete", Aliases: deleteAliases, Arguments: "EXCHANGE DESTINATION [KEY]", TakesEmpty: true, Summary: "Delete the binding with that key and those arguments",
			Options: local.Options(toExchangeOption, bindingArgumentOption, local.VHostOption), Run: local.WithBroker(deleteBinding)},
	},
}

func bindingTable(bindings []api.Binding) *command.Table {
	t := command.NewTable(command.VHostHeading, "EXCHANGE", "TO", "DESTINATION", "ROUTING KEY", "ARGUMENTS")
	for _, b := range bindings {
		t.Add(b.VHost, cmp.Or(b.Source, api.DefaultExchange), b.DestinationType, b.Destination, b.RoutingKey, describeArguments(b.Arguments))
	}
	return t
}

func listBindings(s local.Session) error {
	var all []api.Binding
	if err := s.Get(local.Scoped(s.Call, api.RouteBindings, api.RouteBindingsIn), &all); err != nil {
		return err
	}
	made := []api.Binding{}
	for _, b := range all {
		if b.Source != "" {
			made = append(made, b)
		}
	}
	return s.Print(made, func(w io.Writer) { bindingTable(made).Write(w, "No bindings.") })
}

// namedBinding returns what the command line describes, and the names for its routes.
func namedBinding(s local.Session) (b api.Binding, names []string, err error) {
	b = api.Binding{VHost: local.VHost(s.Call), Source: s.Args[0], Destination: s.Args[1], DestinationType: "queue"}
	if b.Source == "" || b.Destination == "" {
		return b, nil, command.UsageErrorf("EXCHANGE and DESTINATION must not be empty; the default exchange takes no bindings")
	}
	if len(s.Args) > 2 {
		b.RoutingKey = s.Args[2]
	}
	if s.Has(toExchangeOption) {
		b.DestinationType = "exchange"
	}
	arguments, err := s.Fields(bindingArgumentOption)
	b.Arguments = api.Table(arguments)
	return b, []string{b.VHost, b.Source, b.DestinationType[:1], b.Destination}, err
}

func describeBinding(b api.Binding) string {
	text := fmt.Sprintf("from %q to the %s %q with the key %q", b.Source, b.DestinationType, b.Destination, b.RoutingKey)
	if len(b.Arguments) > 0 {
		text += " and " + describeArguments(b.Arguments)
	}
	return text
}

func addBinding(s local.Session) error {
	b, names, err := namedBinding(s)
	if err == nil {
		err = s.Send(http.MethodPost, api.RouteBindingsBetween.Path(names...), api.BindingSettings{RoutingKey: b.RoutingKey, Arguments: b.Arguments}, nil)
	}
	if err != nil {
		return err
	}
	return s.Done(b, "There is a binding %s.", describeBinding(b))
}

func deleteBinding(s local.Session) error {
	wanted, names, err := namedBinding(s)
	var between []api.Binding
	if err == nil {
		err = s.Get(api.RouteBindingsBetween.Path(names...), &between)
	}
	if err != nil {
		return err
	}
	for _, b := range between {
		if b.RoutingKey == wanted.RoutingKey && describeArguments(b.Arguments) == describeArguments(wanted.Arguments) {
			if err := s.Send(http.MethodDelete, api.RouteBinding.Path(append(names, b.PropertiesKey)...), nil, nil); err != nil {
				return err
			}
			return s.Done(b, "Deleted the binding %s.", describeBinding(b))
		}
	}
	return command.WithStatus(command.ExitNotFound, fmt.Errorf(`there is no binding %s; "runnel bindings" lists them`, describeBinding(wanted)))
}
