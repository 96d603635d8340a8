package definitions

import (
	"fmt"
	"slices"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/plan"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/schema"
	"runnel/internal/config/shovel"
	"runnel/internal/front/admin/convert"
)

// removal is made once all that the file adds is in place, so that no message lacks a route meanwhile.
type removal struct {
	subject
	detail string
	// remove is nil for what goes with the import's own write.
	remove func() error
}

// bindingName tells one binding from all others.
type bindingName struct {
	source, key, arguments string
	destination            subject
}

func nameOfBinding(vhost string, b *schema.Binding) bindingName {
	kind := convert.KindQueue
	if b.ToExchange {
		kind = convert.KindExchange
	}
	return bindingName{b.Source, b.RoutingKey, string(args.Sorted(b.Arguments)), subject{kind, vhost, b.Destination}}
}

func describeBinding(b *schema.Binding) string {
	detail := fmt.Sprintf("routing key %q", b.RoutingKey)
	if len(b.Arguments) > 0 {
		detail += fmt.Sprintf(", arguments %.200s", convert.MustMarshal(convert.TableToJSON(b.Arguments)))
	}
	return detail
}

// prunes reports whether what a list lacks is to go. A file without the list says nothing of its kind.
func (im *importer) prunes(section string) bool { return im.Prune && im.lists[section] }

// planRemovals finds what the file lacks, but for virtual hosts. It changes nothing but the plan.
func (im *importer) planRemovals(draft *plan.Draft) {
	covered := im.coveredVHosts()
	im.planShovels(covered)
	for _, v := range im.broker.VHosts() {
		if covered[v.Name()] {
			im.planTopology(v)
		}
	}
	im.planPolicies(draft, covered)
	if im.VHost == "" {
		im.planAccess(covered)
	}
}

// coveredVHosts returns those that the file speaks of.
func (im *importer) coveredVHosts() map[string]bool {
	if im.VHost != "" {
		return map[string]bool{im.VHost: true}
	}
	covered := make(map[string]bool)
	for named := range im.named {
		if named.kind == kindVHost {
			covered[named.name] = true
		} else if named.vhost != "" {
			covered[named.vhost] = true
		}
	}
	if len(covered) == 0 {
		covered[access.DefaultVHost] = true
	}
	return covered
}

func (im *importer) remove(what subject, detail string, remove func() error) {
	im.removals = append(im.removals, removal{what, detail, remove})
}

const removeAnyway = "; --delete-messages, or ?delete-messages, removes it"

// mayLose reports whether something that holds so many messages may go, and describes that.
func (im *importer) mayLose(what subject, messages int64) (detail string, may bool) {
	if messages == 0 {
		return "", true
	}
	if !im.DeleteMessages {
		im.unsupported(what, fmt.Sprintf("the file lacks it, but it holds messages (%d)%s", messages, removeAnyway))
	}
	return fmt.Sprintf("with its messages (%d)", messages), im.DeleteMessages
}

// heldBy counts one for a queue that could not be opened, and so may hold any.
func heldBy(q *broker.Queue) int64 {
	info := q.Info()
	switch {
	case info.Fault != "":
		return 1
	case q.IsStream():
		return max(info.Messages, info.Keys)
	}
	return info.Messages + info.Unacked + info.DeadLetters.Count
}

// delayedIn is heldBy for an exchange.
func delayedIn(v *broker.VHost, name string) int64 {
	x, _ := v.Exchange(name)
	if x.DelayedHeld != "" {
		return max(x.Delayed, 1)
	}
	return x.Delayed
}

// awaitedIn returns the queues and exchanges that delayed messages may be on their way to, each with an exchange that holds some.
func awaitedIn(v *broker.VHost) map[subject]string {
	awaited := make(map[subject]string)
	for _, x := range v.Exchanges() {
		if x.Delayed == 0 && x.DelayedHeld == "" {
			continue
		}
		for sources := []string{x.Name}; len(sources) > 0; sources = sources[1:] {
			for _, b := range v.ExchangeBindings(sources[0]) {
				if to := nameOfBinding(v.Name(), &b).destination; b.Source == sources[0] && awaited[to] == "" {
					awaited[to] = x.Name
					if b.ToExchange {
						sources = append(sources, b.Destination)
					}
				}
			}
		}
	}
	return awaited
}

var errFilled = errs.Invalid.Errorf("messages have come meanwhile")

func (im *importer) planTopology(v *broker.VHost) {
	session := v.NewSession() // it declares nothing, and so has nothing to close
	// settled holds the ends whose bindings go with them, or stay with them.
	settled := make(map[subject]bool)
	var ends []removal
	awaited := awaitedIn(v)
	mayLose := func(what subject, messages int64) (detail string, may bool) {
		if messages > 0 || awaited[what] == "" || im.DeleteMessages {
			return im.mayLose(what, messages)
		}
		im.unsupported(what, fmt.Sprintf("the file lacks it, but messages that wait in the exchange %q may go to it%s", awaited[what], removeAnyway))
		return "", false
	}
	for _, name := range v.QueueNames() {
		what := subject{convert.KindQueue, v.Name(), name}
		switch q, err := v.Inspect(name); {
		case err != nil || q.Info().Exclusive || strings.HasPrefix(name, "amq."):
			settled[what] = true
		case !im.named[what] && !im.shovelled[what] && im.prunes("queues"):
			settled[what] = true
			if detail, may := mayLose(what, heldBy(q)); may {
				ends = append(ends, removal{what, detail, func() error {
					if !im.DeleteMessages && heldBy(q) > 0 {
						return errFilled
					}
					return q.Delete(false, !im.DeleteMessages)
				}})
			}
		}
	}
	for _, x := range v.Exchanges() {
		if what := (subject{convert.KindExchange, v.Name(), x.Name}); !x.BuiltIn && !im.named[what] && im.prunes("exchanges") {
			settled[what] = true
			if detail, may := mayLose(what, delayedIn(v, x.Name)); may {
				ends = append(ends, removal{what, detail, func() error {
					if !im.DeleteMessages && delayedIn(v, x.Name) > 0 {
						return errFilled
					}
					return session.DeleteExchange(x.Name, false)
				}})
			}
		}
	}
	for _, b := range v.Bindings() {
		name := nameOfBinding(v.Name(), &b)
		to := name.destination
		replaced := im.lists["bindings"] && (im.Prune || !b.ToExchange && im.named[to])
		if replaced && !im.bindings[name] && !im.lacksBinding[to] && !settled[to] && !settled[subject{convert.KindExchange, v.Name(), b.Source}] {
			im.remove(subject{kindBinding, v.Name(), b.Source + " -> " + b.Destination}, describeBinding(&b), func() error { return session.Unbind(&b) })
		}
	}
	im.removals = append(im.removals, ends...)
}

func (im *importer) planPolicies(draft *plan.Draft, covered map[string]bool) {
	set := im.broker.Policies()
	for _, p := range slices.Concat(set.List(false), set.List(true)) {
		section := "policies"
		if p.Operator {
			section = "parameters"
		}
		if what := (subject{p.Kind(), p.VHost, p.Name}); covered[p.VHost] && im.prunes(section) && !im.named[what] {
			draft.RemovePolicy(p)
			im.remove(what, "", nil)
		}
	}
	for _, p := range set.Parameters() {
		if p.Global() && im.VHost == "" && im.prunes("global_parameters") && !im.named[subjectOf(p)] {
			im.removeParameter(p)
		}
	}
}

// planShovels comes before the queues, since a shovel that is still there declares its own again.
func (im *importer) planShovels(covered map[string]bool) {
	for _, p := range im.broker.Policies().Parameters() {
		switch {
		case p.Global() || im.named[subjectOf(p)]:
		case covered[p.VHost] && im.prunes("parameters"):
			im.removeParameter(p)
		default:
			if parsed, err := shovel.Parse(p.VHost, p.Name, p.Value, im.broker.Config()); err == nil {
				im.keepQueuesOf(parsed)
			}
		}
	}
}

func (im *importer) keepQueuesOf(s *shovel.Shovel) {
	for _, end := range [...]*shovel.End{&s.Source, &s.Destination} {
		if end.Local {
			im.shovelled[subject{convert.KindQueue, end.VHost, end.Queue}] = true
		}
	}
}

func subjectOf(p policy.Parameter) subject {
	return subject{parameterKind(p.Component), p.VHost, p.Name}
}

func (im *importer) removeParameter(p policy.Parameter) {
	im.remove(subjectOf(p), "", func() error { return im.broker.DeleteParameter(p.VHost, p.Component, p.Name) })
}

// planAccess removes topic permissions last, since a permission is wider without them.
func (im *importer) planAccess(covered map[string]bool) {
	b, gone := im.broker, make(map[string]bool)
	spoken := make(map[string]bool)
	for named := range im.named {
		spoken[named.name] = spoken[named.name] || named.kind == kindUser || named.kind == kindPermission || named.kind == kindTopicPermission
	}
	for _, user := range b.Access().Users() {
		switch what := (subject{kind: kindUser, name: user.Name}); {
		case spoken[user.Name] || !im.prunes("users"):
		case user.Name == im.Caller:
			im.unsupported(what, "the file lacks it, but it is the user that applies the file")
		default:
			gone[user.Name] = true
			im.remove(what, "", func() error { return b.DeleteUser(user.Name) })
		}
	}
	for _, p := range b.Access().Permissions() {
		if what := (subject{kindPermission, p.VHost, p.User}); im.prunes("permissions") && covered[p.VHost] && !gone[p.User] && !im.named[what] {
			im.remove(what, "", func() error { return b.DeletePermission(p.User, p.VHost) })
		}
	}
	for _, p := range b.Access().TopicPermissions() {
		if im.prunes("topic_permissions") && covered[p.VHost] && !gone[p.User] && !im.topics[[...]string{p.User, p.VHost, p.Exchange}] {
			im.remove(subject{kindTopicPermission, p.VHost, p.User}, label(convert.KindExchange, "", p.Exchange),
				func() error { return b.DeleteTopicPermission(p.User, p.VHost, p.Exchange) })
		}
	}
}

// planVHosts comes once the import has ended, since it takes the locks of MQTT sessions.
func (im *importer) planVHosts() {
	if im.VHost != "" || !im.prunes("vhosts") {
		return
	}
	covered := im.coveredVHosts()
	for _, v := range im.broker.VHosts() {
		if covered[v.Name()] {
			continue
		}
		what := subject{kind: kindVHost, name: v.Name()}
		if detail, may := im.mayLose(what, heldIn(v)); may {
			im.remove(what, detail, func() error {
				if !im.DeleteMessages && heldIn(v) > 0 {
					return errFilled
				}
				return im.broker.DeleteVHost(v.Name())
			})
		}
	}
}

func heldIn(v *broker.VHost) (messages int64) {
	for _, name := range v.QueueNames() {
		if q, err := v.Inspect(name); err == nil {
			messages += heldBy(q)
		}
	}
	for _, x := range v.Exchanges() {
		messages += delayedIn(v, x.Name)
	}
	var totals mqttstore.Totals
	if store := v.MQTT(); store != nil {
		store.AddTo(&totals)
	}
	return messages + totals.Backlog + totals.Retained
}

// makeRemovals stops at the first failure of the disk. What is left stays, which is safe.
func (im *importer) makeRemovals() error {
	for _, r := range im.removals {
		var err error
		if !im.DryRun && r.remove != nil {
			err = r.remove()
		}
		switch {
		case err == nil:
			im.change(api.ActionDelete, r.subject, r.detail)
		case errs.Is(err, errs.NotFound):
		case errs.Is(err, errs.Invalid):
			im.unsupported(r.subject, "the file lacks it, but it was not removed: "+err.Error())
		default:
			return err
		}
	}
	return nil
}
