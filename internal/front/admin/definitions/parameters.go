package definitions

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/plan"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/internal/config/shovel"
	"runnel/internal/front/admin/convert"
	"runnel/internal/order"
)

// bookkeeping names the global parameters that RabbitMQ makes for itself.
var bookkeeping = []string{"internal_cluster_id", "cluster_tags", "imported_definition_hash_value"}

func (im *importer) readPolicy(e *entry, item []byte) error {
	var given api.Policy
	unknown, err := decodeEntry(item, &given)
	if err = cmp.Or(err, im.place(e, given.VHost, given.Name)); err != nil {
		return withoutPolicy(err)
	}
	im.noteUnknown(e, unknown)
	return im.addPolicy(e, false, &given.PolicySettings)
}

// withoutPolicy is for any fault in a policy. Another, which keeps less, might apply in its place.
func withoutPolicy(err error) error { return plan.Unsafe(err.Error()) }

func (im *importer) addPolicy(e *entry, operator bool, resolved *api.PolicySettings) error {
	if im.fromLavinMQ {
		resolved.Dialect = policy.DialectLavinMQ
	}
	spec, err := convert.PolicySpec(operator, e.vhost, e.name, resolved)
	if err != nil {
		return withoutPolicy(err)
	}
	// LavinMQ takes any key, and RabbitMQ's plugins have their own.
	if unknown := policy.UnknownKeys(spec.Definition, operator); len(unknown) > 0 {
		why := plan.Skipped(fmt.Sprintf("these keys are not known, and were left out: %.200s", strings.Join(unknown, ", ")))
		if spec.Definition = args.Without(spec.Definition, unknown...); len(spec.Definition) == 0 {
			return why
		}
		im.note(e.subject, why)
	}
	p, err := policy.New(spec)
	if err != nil {
		return withoutPolicy(err)
	}
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) {
		effect, err := draft.Policy(p)
		if err != nil {
			return 0, withoutPolicy(err)
		}
		im.noteIdle(e, "keys", p.IdleKeys())
		return effect, nil
	})
	for _, key := range [...]string{"dead-letter-exchange", settings.ArgAlternate} {
		im.checkTargetLater(e, resolved.Definition, key)
	}
	return nil
}

// readParameter never shows a value, which may hold a password.
func (im *importer) readParameter(e *entry, item []byte) error {
	var given api.Parameter
	err := convert.DecodeJSON(item, &given)
	err = cmp.Or(err, im.place(e, given.VHost, given.Name))
	switch given.Component {
	case policy.ComponentPolicy, policy.ComponentOperatorPolicy:
		var resolved api.PolicySettings
		operator := given.Component == policy.ComponentOperatorPolicy
		e.kind, e.counts = (&policy.Spec{Operator: operator}).Kind(), &im.report.Policies
		if err = cmp.Or(err, convert.DecodeJSON(given.Value, &resolved)); err != nil {
			return withoutPolicy(err)
		}
		return im.addPolicy(e, operator, &resolved)
	case policy.ComponentVHostLimits:
		if err != nil {
			return plan.Unsafe(err.Error())
		}
		return im.addVHostLimits(e, given.Value)
	}
	if err != nil {
		return plan.Skipped(err.Error())
	}
	e.kind = parameterKind(given.Component)
	return im.addParameter(e, policy.Parameter{VHost: e.vhost, Component: given.Component, Name: e.name, Value: string(given.Value)})
}

func parameterKind(component string) string {
	return fmt.Sprintf("%.255s parameter", cmp.Or(component, "global"))
}

func (im *importer) readGlobalParameter(e *entry, item []byte) error {
	var given api.GlobalParameter
	if err := cmp.Or(convert.DecodeJSON(item, &given), im.placeGlobal(e, "", given.Name)); err != nil {
		return plan.Skipped(err.Error())
	}
	if slices.Contains(bookkeeping, e.name) {
		return nil
	}
	return im.addParameter(e, policy.Parameter{Name: e.name, Value: string(given.Value)})
}

func (im *importer) addParameter(e *entry, p policy.Parameter) error {
	if err := im.judgeParameter(e, p); err != nil {
		return err
	}
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) {
		effect, err := draft.Parameter(p)
		if err != nil {
			return 0, plan.Skipped(err.Error())
		}
		return effect, nil
	})
	return nil
}

// judgeParameter returns nil for one that is to be stored.
func (im *importer) judgeParameter(e *entry, p policy.Parameter) error {
	switch {
	case p.Global():
		return nil
	case p.Component == shovel.Component:
		return im.judgeShovel(e, p)
	case strings.HasPrefix(p.Component, "federation"):
		return plan.Skipped("there is no federation; use [[forward]] in the config")
	}
	return plan.Skipped("nothing here reads the parameters of that component")
}

// judgeShovel keeps one that is well formed, even if it cannot run, so that it can be mended here.
func (im *importer) judgeShovel(e *entry, p policy.Parameter) error {
	cfg := new(config.Default())
	if im.broker != nil {
		cfg = im.broker.Config()
	}
	idle := func(reason string) error {
		if exchange, _ := fieldsOf([]byte(p.Value))["src-exchange"].(string); exchange != "" {
			return plan.Unsafe("nothing keeps the messages of its src-exchange, since " + reason)
		}
		return plan.Skipped(reason)
	}
	parsed, err := shovel.Parse(p.VHost, p.Name, p.Value, cfg)
	if err != nil {
		return idle("it is malformed: " + err.Error())
	}
	im.keepQueuesOf(parsed)
	switch {
	case parsed.Unsupported != "":
		im.note(e.subject, idle("it is stored, but does not run: "+parsed.Unsupported))
	case len(parsed.Ignored) > 0:
		im.remark(e.subject, plan.Skipped("it runs without "+strings.Join(parsed.Ignored, ", ")))
	}
	return nil
}

// addVHostLimits takes the parameter in which RabbitMQ and LavinMQ keep them.
func (im *importer) addVHostLimits(e *entry, value json.RawMessage) error {
	limits := im.readLimits(e.subject, value, access.VHostLimits)
	im.vhostLimits[e.vhost] = limits
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) {
		info, exists := im.currentVHost(e.vhost)
		switch {
		case im.named[subject{kind: kindVHost, name: e.vhost}]: // its entry has taken them
		case !exists:
			return 0, plan.Unsafe("there is no such vhost")
		default:
			info.Limits = limits
			return draft.VHost(info)
		}
		switch {
		case maps.Equal(info.Limits, limits):
			return plan.Unchanged, nil
		case len(info.Limits) == 0:
			return plan.Created, nil
		}
		return plan.Updated, nil
	})
	return nil
}

// readLimits returns nil if none are given, not even as {}. It reports those that it leaves out.
func (im *importer) readLimits(of subject, given json.RawMessage, known []string) access.Limits {
	if len(given) == 0 || string(given) == "null" {
		return nil
	}
	limits, fields := access.Limits{}, fieldsOf(given)
	if len(fields) == 0 && !convert.IsEmpty(given) {
		im.note(of, plan.Unsafe("its limits must be an object of names and numbers"))
	}
	for _, name := range order.Keys(fields) {
		value, isNumber := fields[name].(float64)
		switch err := (access.Limits{name: 0}).Check(known); {
		case err != nil:
			im.note(of, plan.Unsafe(err.Error()))
		case !isNumber || value != math.Trunc(value) || math.Abs(value) > 1<<53:
			im.note(of, plan.Unsafe(name+" must be a whole number"))
		default:
			limits[name] = int64(value)
		}
	}
	return limits
}
