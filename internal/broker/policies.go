package broker

import (
	"runnel/internal/broker/errs"
	"runnel/internal/broker/plan"
	"runnel/internal/broker/policy"
)

// Policies returns the policies and the runtime parameters as they are now. Changes
// go through the broker, and are durable and in effect when they return.
func (b *Broker) Policies() *policy.Set { return b.catalog.policies.Load() }

// WatchParameters has changed called, with no lock held, after each change of the parameters. It replaces an earlier watcher.
func (b *Broker) WatchParameters(changed func()) { b.catalog.onParameters.Store(&changed) }

// PutPolicy adds or replaces a policy.
func (b *Broker) PutPolicy(p *policy.Policy) (created bool, err error) {
	err = b.editPolicies("store a policy", func(edit *policy.Edit) error {
		effect, err := b.rules().PutPolicy(edit, p)
		created = effect == plan.Created
		return err
	})
	return created, err
}

// DeletePolicy removes a policy. What it applied to gets the next that matches.
func (b *Broker) DeletePolicy(operator bool, vhost, name string) error {
	return b.editPolicies("delete a policy", func(edit *policy.Edit) error {
		p := edit.Policy(operator, vhost, name)
		if p == nil {
			return errs.NotFound.Errorf("no %s", &policy.Spec{Operator: operator, VHost: vhost, Name: name})
		}
		edit.Delete(p)
		return nil
	})
}

// PutParameter adds or replaces a runtime parameter.
func (b *Broker) PutParameter(p policy.Parameter) (created bool, err error) {
	err = b.editPolicies("store a parameter", func(edit *policy.Edit) error {
		effect, err := b.rules().PutParameter(edit, p)
		created = effect == plan.Created
		return err
	})
	return created, err
}

// DeleteParameter removes a runtime parameter.
func (b *Broker) DeleteParameter(vhost, component, name string) error {
	return b.editPolicies("delete a parameter", func(edit *policy.Edit) error {
		p, exists := edit.Parameter(vhost, component, name)
		if !exists {
			return errs.NotFound.Errorf("no %s", policy.Parameter{VHost: vhost, Component: component, Name: name})
		}
		edit.DeleteParameter(p)
		return nil
	})
}

// deletePoliciesIn is for a virtual host that has no queue left. It takes the parameters too.
func (b *Broker) deletePoliciesIn(vhost string) (err error) {
	set := b.Policies()
	for _, p := range append(set.List(false), set.List(true)...) {
		if p.VHost == vhost && err == nil {
			err = b.DeletePolicy(p.Operator, vhost, p.Name)
		}
	}
	for _, p := range set.Parameters() {
		if p.VHost == vhost && err == nil {
			err = b.DeleteParameter(vhost, p.Component, p.Name)
		}
	}
	return err
}

// editPolicies makes at most one change.
func (b *Broker) editPolicies(action string, change func(*policy.Edit) error) error {
	b.catalog.mu.Lock()
	edit, store := b.Policies().Edit(), accessStore{b, action}
	err := change(edit)
	switch {
	case err != nil || len(edit.Changes) == 0:
	case edit.Changes[0].Deleted:
		err = store.Delete(edit.Changes[0].Key)
	default:
		err = store.Put(edit.Changes[0].Key, edit.Changes[0].Value)
	}
	if err != nil {
		b.catalog.mu.Unlock()
		return err
	}
	changed := b.adoptPolicies(edit)
	b.catalog.mu.Unlock()
	b.finishEdit(edit, changed)
	return nil
}

// adoptPolicies takes an edit that has been stored. The caller holds catalog.mu, and calls finishEdit without it.
func (b *Broker) adoptPolicies(edit *policy.Edit) (changed []*Queue) {
	b.vhosts.bytes += edit.Bytes() - b.Policies().Bytes()
	b.catalog.policies.Store(edit.Result())
	for _, v := range b.VHosts() {
		for name, x := range v.exchanges {
			if edit.Affects(v.name, name) {
				x.resolve(b.Policies(), x.settings.Load().Changes)
			}
		}
	}
	return b.resolveAgain(func(q *Queue) bool { return edit.Affects(q.def.VHost, q.def.Name) })
}

func (b *Broker) finishEdit(edit *policy.Edit, changed []*Queue) {
	b.applySettings(changed)
	if watcher := b.catalog.onParameters.Load(); watcher != nil && edit.ParametersChanged {
		(*watcher)()
	}
}
