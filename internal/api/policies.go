package api

import "encoding/json"

// The routes of policies and limits.
const (
	RoutePolicies           Route = "/api/policies"                         // GET → []Policy
	RoutePoliciesIn         Route = "/api/policies/{vhost}"                 // GET → []Policy
	RoutePolicy             Route = "/api/policies/{vhost}/{name}"          // GET → Policy; PUT PolicySettings; DELETE
	RouteOperatorPolicies   Route = "/api/operator-policies"                // as for policies
	RouteOperatorPoliciesIn Route = "/api/operator-policies/{vhost}"        // likewise
	RouteOperatorPolicy     Route = "/api/operator-policies/{vhost}/{name}" // likewise

	RouteVHostLimits   Route = "/api/vhost-limits"                // GET → []LimitsOf
	RouteVHostLimitsOf Route = "/api/vhost-limits/{vhost}"        // GET → []LimitsOf
	RouteVHostLimit    Route = "/api/vhost-limits/{vhost}/{name}" // PUT Limit; DELETE
	RouteUserLimits    Route = "/api/user-limits"                 // as for virtual hosts
	RouteUserLimitsOf  Route = "/api/user-limits/{user}"          // likewise
	RouteUserLimit     Route = "/api/user-limits/{user}/{name}"   // likewise
)

// PolicySettings makes or replaces a policy or an operator policy.
type PolicySettings struct {
	// Pattern must be given. An empty one matches every name.
	Pattern    *string `json:"pattern"`
	ApplyTo    string  `json:"apply-to"`
	Definition Table   `json:"definition"`
	Priority   int64   `json:"priority"`
	// Dialect is "lavinmq" for a policy that matches queues as it does there.
	Dialect string `json:"dialect,omitempty"`
}

// Policy gives settings to the queues and exchanges whose names match.
type Policy struct {
	VHost string `json:"vhost,omitempty"`
	Name  string `json:"name"`
	PolicySettings
}

// AppliedPolicies are those of a queue or an exchange.
type AppliedPolicies struct {
	Policy         string `json:"policy,omitempty"`
	OperatorPolicy string `json:"operator_policy,omitempty"`
	// EffectivePolicyDefinition merges the two. Arguments may outrank its keys.
	EffectivePolicyDefinition Table `json:"effective_policy_definition,omitempty"`
}

// Setting is one that is in force in a queue, by the name of its argument. Source is for people.
type Setting struct {
	Name   string          `json:"name"`
	Value  json.RawMessage `json:"value"`
	Source string          `json:"source"`
}

// NamedLimits are by name, such as "max-connections". A negative one is none.
type NamedLimits map[string]int64

// LimitsOf are those of a virtual host or of a user.
type LimitsOf struct {
	VHost string      `json:"vhost,omitempty"`
	User  string      `json:"user,omitempty"`
	Value NamedLimits `json:"value"`
}

// Limit sets one. Its value may be in quotes.
type Limit struct {
	Value json.Number `json:"value"`
}

// Parameter is a runtime parameter of a virtual host.
type Parameter struct {
	VHost     string          `json:"vhost,omitempty"`
	Component string          `json:"component"`
	Name      string          `json:"name"`
	Value     json.RawMessage `json:"value"`
}

// GlobalParameter is one of the whole broker.
type GlobalParameter struct {
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
}
