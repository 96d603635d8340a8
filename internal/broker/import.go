package broker

import (
	"maps"
	"slices"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/plan"
	"runnel/internal/broker/settings"
)

// Import makes all that its draft has accepted with one write. Until Commit it changes nothing.
type Import struct {
	*plan.Draft
	broker *Broker
	// Commit fills these in: all virtual hosts, the new queues, and those that change in place.
	vhosts  map[string]*VHost
	queues  []*Queue
	aligned map[*Queue]*settings.Queue
}

// BeginImport holds off all other changes to definitions until End.
func (b *Broker) BeginImport() *Import {
	b.vhosts.changeMu.Lock()
	b.catalog.mu.Lock()
	return &Import{Draft: plan.NewDraft(b.rules(), b.catalog.store, b.Policies()), broker: b}
}

// End ends the import, committed or not.
func (im *Import) End() {
	im.broker.catalog.mu.Unlock()
	im.broker.vhosts.changeMu.Unlock()
}

// Commit makes all that was accepted, or after an error none of it (but see
// [plan.Draft.AtStart]), and ends the import.
func (im *Import) Commit() error {
	var changed []*Queue
	im.findTargets()
	err := im.store()
	if err == nil {
		changed = im.activate()
	} else if im.IsAtStart() {
		im.ApplyAccess() // the file may take rights away, and a full disk must not keep them
	}
	im.End()
	if err != nil {
		im.broker.applySettings(slices.Collect(maps.Keys(im.aligned))) // which ends what BeginKeeping began
		if errs.Is(err, errs.Invalid) {
			return err
		}
		return im.broker.shared.StorageError("import definitions", err)
	}
	im.broker.finishEdit(im.Policies, changed)
	im.broker.sessions.review(func(s *Session) bool { return im.ListsPermission(s.user, s.vhost.name) || s.user == access.Guest })
	return nil
}

func (im *Import) findTargets() {
	b := im.broker
	im.vhosts, im.aligned = maps.Clone(b.vhosts.byName), make(map[*Queue]*settings.Queue)
	for name := range im.VHosts {
		if im.vhosts[name] == nil {
			im.vhosts[name] = newVHost(b, name)
		}
	}
	for d, aligned := range im.AlignedQueues {
		im.aligned[im.vhosts[d.VHost].queues[d.Name]] = aligned
	}
}

func (im *Import) store() error {
	b := im.broker
	if err := b.catalog.repair(); err != nil {
		return err
	}
	changes, err := im.Changes(b.catalog.transientID)
	if err != nil {
		return err
	}
	for q, aligned := range im.aligned {
		if aligned.KeepLast && q.Fault() == nil {
			if err := q.Parts.Keeper.BeginKeeping(); err != nil {
				return err
			}
		}
	}
	policies := im.Policies.Result()
	for _, d := range im.Queues {
		q := b.newQueue(d, im.vhosts[d.VHost])
		resolved, _ := b.resolveUnder(policies, d, nil) // its arguments are valid
		q.SetSettings(resolved)
		im.queues = append(im.queues, q)
	}
	return im.openQueues(func() error { return b.catalog.store.PutAll(changes) })
}

// openQueues leaves the new queues open only if then succeeds too. Opening writes nothing.
func (im *Import) openQueues(then func() error) (err error) {
	opened := 0
	for _, q := range im.queues {
		if err = q.open(); err != nil {
			break
		}
		opened++
	}
	if err == nil {
		err = then()
	}
	if err != nil {
		for _, q := range im.queues[:opened] {
			_ = q.Close() // it has no files
		}
	}
	return err
}

// activate puts what has been stored to work. New limits come once their dead letters have
// a route, and access comes last, so that a new user finds everything in place.
func (im *Import) activate() (changed []*Queue) {
	for _, x := range im.Exchanges {
		im.vhosts[x.VHost].addExchange(x, nil)
	}
	for _, q := range im.queues {
		q.start()
		q.register()
	}
	for _, bound := range im.Bindings {
		im.vhosts[bound.Source.VHost].addBinding(bound)
	}
	for name, info := range im.VHosts {
		im.broker.vhosts.add(im.vhosts[name], info)
	}
	changed = im.activateChanges()
	im.ApplyAccess()
	return changed
}

// activateChanges gives what exists its new arguments and its new policies at once, and
// returns the queues that have yet to apply them.
func (im *Import) activateChanges() []*Queue {
	b := im.broker
	for q, aligned := range im.aligned {
		q.def.Changes = aligned.Sources().Changed
	}
	changed := b.adoptPolicies(im.Policies)
	for x, aligned := range im.AlignedExchanges {
		im.vhosts[x.VHost].exchanges[x.Name].resolve(b.Policies(), aligned.Changes)
	}
	return append(changed, b.resolveAgain(func(q *Queue) bool { return im.aligned[q] != nil })...)
}
