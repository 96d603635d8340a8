package settings

import (
	"runnel/amqp"
	"runnel/internal/broker/args"
)

// ArgAlternate is both an exchange's argument and a policy's key.
const ArgAlternate = "alternate-exchange"

// LavinAlternate is LavinMQ's other name for that argument.
const LavinAlternate = "x-" + ArgAlternate

// Exchange is those settings of an exchange that can change while it exists. They are replaced whole.
type Exchange struct {
	// Arguments are those declared, with an operator's Changes applied.
	Arguments, Changes amqp.Table
	Policies           Policies
	// Alternate gets the messages that no binding matches. OwnAlternate is that of the arguments, which wins.
	Alternate, OwnAlternate args.Name
}

// ResolveExchange returns the settings that the sources make, and the first fault in the arguments.
func ResolveExchange(declared, changes amqp.Table, policies Policies) (*Exchange, error) {
	x := &Exchange{Arguments: args.Changed(declared, changes), Changes: changes, Policies: policies}
	if _, changed := changes.Lookup(ArgAlternate); changed {
		x.Arguments = args.Without(x.Arguments, LavinAlternate)
	}
	p := args.NewParser(x.Arguments)
	x.OwnAlternate = p.Name(ArgAlternate)
	// An earlier release has stored any value under this name, so none is a fault.
	if !x.OwnAlternate.Given {
		x.OwnAlternate.Text, x.OwnAlternate.Given = args.Lookup(x.Arguments, LavinAlternate).Text()
	}
	x.Alternate = x.OwnAlternate
	if !x.Alternate.Given {
		offered, _ := policies.Lookup(ArgAlternate)
		x.Alternate.Text, x.Alternate.Given = offered.Text()
	}
	return x, p.Err
}
