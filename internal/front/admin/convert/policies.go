package convert

import (
	"encoding/json"

	"runnel/internal/api"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/settings"
)

// PolicySpec leaves most checks to [policy.New].
func PolicySpec(operator bool, vhost, name string, given *api.PolicySettings) (policy.Spec, error) {
	if given.Pattern == nil {
		return policy.Spec{}, errs.Invalid.Errorf(`pattern must be given; ".*" matches every name`)
	}
	definition, err := TableToAMQP(given.Definition)
	return policy.Spec{
		Operator: operator, VHost: vhost, Name: name, Pattern: *given.Pattern, ApplyTo: given.ApplyTo,
		Priority: given.Priority, Definition: definition, Dialect: given.Dialect,
	}, err
}

func DescribePolicy(p *policy.Policy) api.Policy {
	return api.Policy{VHost: p.VHost, Name: p.Name, PolicySettings: api.PolicySettings{
		Pattern: new(p.Pattern), ApplyTo: p.ApplyTo, Definition: TableToJSON(p.Definition), Priority: p.Priority, Dialect: p.Dialect,
	}}
}

func AppliedPolicies(policies settings.Policies) (applied api.AppliedPolicies) {
	if policies.Regular != nil {
		applied.Policy = policies.Regular.Name
	}
	if policies.Operator != nil {
		applied.OperatorPolicy = policies.Operator.Name
	}
	if definition := policies.Definition(); definition != nil {
		applied.EffectivePolicyDefinition = TableToJSON(definition)
	}
	return applied
}

// DescribeSettings says where each of a queue's settings came from.
func DescribeSettings(resolved *settings.Queue) []api.Setting {
	described := []api.Setting{}
	for _, origin := range resolved.Origins() {
		described = append(described, api.Setting{Name: origin.Name, Value: MustMarshal(decodeValue(origin.Value)), Source: origin.Source})
	}
	return described
}

func DescribeParameter(p policy.Parameter) api.Parameter {
	return api.Parameter{VHost: p.VHost, Component: p.Component, Name: p.Name, Value: json.RawMessage(p.Value)}
}
