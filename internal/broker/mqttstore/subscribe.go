package mqttstore

import (
	"cmp"
	"slices"
	"strings"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
	"runnel/internal/ranges"
)

// Subscribe returns, once SUBACK may be sent, why each subscription was refused, or nil. An error
// of its own ends the connection. The caller must not pull from before the call until SUBACK is queued.
func (c *Client) Subscribe(request *packet.Subscribe) (refusals []error, err error) {
	var position string
	for p := range request.Properties.All() {
		if p.ID == packet.UserProperty && string(p.Name) == OffsetProperty {
			position = string(p.Data)
		}
	}
	guard := c.store.env.Access.ClientGuard(c.options.User, c.store.env.VHost, c.options.ClientID)
	refusals = make([]error, len(request.Subscriptions))
	for i, wanted := range request.Subscriptions {
		sub, err := parseSubscription(wanted)
		if err == nil && sub.Kind == terms.Replaying && sub.replay.start.Kind == queue.Unspecified {
			err = sub.replay.setStart(position)
		}
		if err == nil {
			sub.session, sub.ID = c.session, request.Properties.Number(packet.SubscriptionID, 0)
			err = c.permit(guard, sub)
		}
		if err == nil {
			err = c.subscribe(sub)
		}
		refusals[i] = err
	}
	// Many clients subscribe again at each connection, and that must work on a full disk too.
	if !c.session.unconfirmed { // only this goroutine changes it
		return refusals, nil
	}
	return refusals, c.Commit()
}

// permit judges a filter as AMQP does a binding key. Each message is then judged by its own topic.
func (c *Client) permit(guard *access.Guard, sub *subscription) error {
	user, vhost := errs.Quote(c.options.User), c.store.env.VHost
	if sub.Kind == terms.Replaying {
		if !guard.Allows(access.Read, sub.replay.stream) {
			return packet.NotAuthorized.Errorf("read access to %s refused for user %s", errs.Describe("queue", sub.replay.stream, vhost), user)
		}
		return nil
	}
	key := topic.BindingKey(topic.Swap(string(sub.Pattern)))
	switch exchange := errs.Describe("exchange", Exchange, vhost); {
	case !guard.Allows(access.Read, Exchange):
		return packet.NotAuthorized.Errorf("read access to %s refused for user %s", exchange, user)
	case !guard.AllowsTopic(access.Read, Exchange, []byte(key)):
		return packet.NotAuthorized.Errorf("read access to topic %s in %s refused for user %s", errs.Quote(key), exchange, user)
	}
	return nil
}

func (c *Client) subscribe(wanted *subscription) (err error) {
	store, s := c.store, c.session
	s.mu.Lock()
	sub := s.subscriptions[wanted.Filter]
	isNew, reads := sub == nil, sub != nil && sub.Kind == terms.Replaying && sub.replay.consumer != nil
	if isNew {
		sub, err = wanted, s.take(store.env.Shares, wanted.cost(), "subscribe")
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	var consumer queue.Consumer
	if sub.Kind == terms.Replaying && !reads {
		consumer, err = c.openReplay(sub, isNew)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil && isNew:
		s.charge(store.env.Shares, -sub.cost())
		return err
	case err != nil:
		return err
	case isNew:
		s.lastSlot++
		sub.slot = s.lastSlot
		store.messages.subscribe(sub)
		s.unconfirmed = true
	case sub.Subscription != wanted.Subscription || sub.ID != wanted.ID:
		store.messages.replace(sub, wanted)
		s.unconfirmed = true
	}
	handling := wanted.RetainHandling
	switch {
	case consumer != nil:
		sub.replay.consumer = consumer
	case sub.Kind == terms.Shared && isNew:
		err = c.joinGroup(sub)
	case sub.Kind == terms.Plain && (handling == packet.SendRetained || handling == packet.SendRetainedIfNew && isNew):
		err = c.findRetained(sub)
	}
	s.logSubscription(sub)
	return err
}

func (c *Client) joinGroup(sub *subscription) error {
	sub.member.attach(c)
	if !c.session.stored {
		return nil
	}
	// It comes before the member in the journal, so the member's sync covers it.
	_, err := c.store.saveGroup(sub.member.group, true)
	return host.StorageFault("store the subscription", err)
}

func (c *Client) findRetained(sub *subscription) error {
	s := c.session
	offsets, err := c.store.retained.Find(sub.Pattern)
	if offsets.Len() > 0 && sub.retained.Len() == 0 {
		s.retaining = append(s.retaining, sub)
	}
	sub.retained = cmp.Or(offsets, sub.retained)
	return host.StorageFault("read the retained messages", err)
}

// Unsubscribe returns, once UNSUBACK may be sent, a reason for each filter. Deliveries in flight
// are completed, and the messages that wait only for these subscriptions are not sent.
func (c *Client) Unsubscribe(filters []string) ([]packet.Reason, error) {
	store, s := c.store, c.session
	if slices.ContainsFunc(filters, func(filter string) bool { return strings.HasPrefix(filter, terms.SharePrefix) }) {
		if err := c.Commit(); err != nil { // for keepShared
			return nil, err
		}
	}
	reasons := make([]packet.Reason, len(filters))
	var bookmarks []bookmark
	var consumers []queue.Consumer
	s.mu.Lock()
	for i, filter := range filters {
		sub := s.subscriptions[filter]
		if sub == nil {
			reasons[i] = packet.NoSubscriptionExisted
			continue
		}
		bookmarks, consumers = s.appendBookmark(bookmarks, sub), slices.Concat(consumers, s.takeConsumers(sub))
		if sub.Kind == terms.Shared {
			store.keepShared(sub)
		}
		store.messages.unsubscribe(sub)
		sub.retained = ranges.Range{}
		s.charge(store.env.Shares, -sub.cost())
		s.log(journal.OpUnsubscribe, int64(sub.slot))
		s.unconfirmed = true
	}
	s.mu.Unlock()
	closeConsumers(consumers)
	if err := c.Commit(); err != nil {
		return nil, err
	}
	store.deleteBookmarks(bookmarks)
	return reasons, nil
}

// Commit returns once all changes of the session are durable.
func (c *Client) Commit() error {
	c.session.mu.Lock()
	commit, err := c.store.save(c.session)
	c.session.mu.Unlock()
	if err != nil {
		return host.StorageFault("store the session", err)
	}
	return c.await(commit)
}
