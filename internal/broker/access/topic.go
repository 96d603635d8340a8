package access

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"runnel/internal/order"
)

// MaxTopicPermissions bounds those of one user in one virtual host.
const MaxTopicPermissions = 256

// TopicPermission narrows a user's permission for one topic exchange: Write is
// sought in the routing keys that it publishes, and Read in those that it binds.
// In both, {username}, {vhost} and {client_id} stand for those names.
type TopicPermission struct {
	User, VHost, Exchange string
	Write, Read           string
}

// Validate says what is at fault, if anything.
func (p TopicPermission) Validate() error {
	if len(p.Exchange) > maxNameBytes {
		return refusal("the exchange's name takes %d bytes; the limit is %d", len(p.Exchange), maxNameBytes)
	}
	return cmp.Or(checkPattern(Write.String(), p.Write, p.expand(p.Write, "")), checkPattern(Read.String(), p.Read, p.expand(p.Read, "")))
}

const variableNames = `\{(?:username|vhost|client_id)\}`

var (
	variable = regexp.MustCompile(variableNames)
	// A variable means something else after a backslash, and between \Q and \E.
	variableOrEscape = regexp.MustCompile(`(?s)\\Q.*?(?:\\E|$)|\\.|` + variableNames)
)

// expand fills in a pattern's variables. With no client ID, as over AMQP,
// {client_id} stands for itself, as in RabbitMQ.
func (p TopicPermission) expand(text, clientID string) string {
	values := map[string]string{"{username}": p.User, "{vhost}": p.VHost, "{client_id}": cmp.Or(clientID, "{client_id}")}
	return variableOrEscape.ReplaceAllStringFunc(text, func(found string) string {
		if value, ok := values[found]; ok {
			return literal(value)
		}
		return variable.ReplaceAllStringFunc(found, func(name string) string { return `\E` + literal(values[name]) + `\Q` })
	})
}

// literal spells text so that nothing around it can give it another meaning.
// regexp.QuoteMeta would leave "a-z" a range in a class, and "2" a count in braces.
func literal(text string) string {
	var spelled strings.Builder
	for _, r := range text {
		fmt.Fprintf(&spelled, `\x{%x}`, r)
	}
	return spelled.String()
}

// topicGrant is a topic permission whose patterns are compiled when first needed.
type topicGrant struct {
	TopicPermission
	compiled func() *[3]pattern
}

// topicGrants are those of one scope, by exchange. Guards share the map, so it is replaced, never changed.
type topicGrants map[string]topicGrant

func newTopicGrant(p TopicPermission, clientID string) topicGrant {
	return topicGrant{p, sync.OnceValue(func() *[3]pattern {
		var compiled [3]pattern // one that fails allows nothing
		compiled[Write], _ = compile(p.expand(p.Write, clientID))
		compiled[Read], _ = compile(p.expand(p.Read, clientID))
		return &compiled
	})}
}

func (grants topicGrants) forClient(clientID string) topicGrants {
	if clientID == "" {
		return grants
	}
	own := maps.Clone(grants)
	for exchange, granted := range own {
		own[exchange] = newTopicGrant(granted.TopicPermission, clientID)
	}
	return own
}

// TopicPermissionsOf returns a user's topic permissions in a virtual host, by exchange.
func (d *Directory) TopicPermissionsOf(user, vhost string) []TopicPermission {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.listTopics(slices.Values([]scope{{user, vhost}}))
}

// TopicPermissions returns all topic permissions, by virtual host, user and exchange.
func (d *Directory) TopicPermissions() []TopicPermission {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.listTopics(maps.Keys(d.topics))
}

// listTopics leaves out those whose user was lost to damage. The caller holds mu.
func (d *Directory) listTopics(scopes iter.Seq[scope]) (all []TopicPermission) {
	for s := range scopes {
		if _, ok := d.users[s.user]; ok {
			for _, granted := range d.topics[s] {
				all = append(all, granted.TopicPermission)
			}
		}
	}
	order.Sort(all, func(a, b TopicPermission) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.User, b.User), cmp.Compare(a.Exchange, b.Exchange))
	})
	return all
}

// PutTopicPermission adds or replaces a valid topic permission. It writes nothing if nothing changes.
func (d *Directory) PutTopicPermission(store Store, p TopicPermission) error {
	// Only changes write to the map, and this is the one under way.
	s := scope{p.User, p.VHost}
	if d.topics[s][p.Exchange].TopicPermission == p {
		return nil
	}
	if err := store.Put(s.topicKey(p.Exchange), encodeTopicPermission(p)); err != nil {
		return err
	}
	d.addTopic(p)
	return nil
}

func (d *Directory) addTopic(p TopicPermission) {
	s := scope{p.User, p.VHost}
	changed := make(topicGrants)
	maps.Copy(changed, d.topics[s])
	d.bytes.Add(p.Cost() - changed[p.Exchange].Cost())
	changed[p.Exchange] = newTopicGrant(p, "")
	d.setTopics(s, changed)
}

// DeleteTopicPermission lets a user use every routing key of an exchange again.
func (d *Directory) DeleteTopicPermission(store Store, user, vhost, exchange string) error {
	s := scope{user, vhost}
	if err := store.Delete(s.topicKey(exchange)); err != nil {
		return err
	}
	changed := maps.Clone(d.topics[s])
	d.bytes.Add(-changed[exchange].Cost())
	delete(changed, exchange)
	d.setTopics(s, changed)
	return nil
}

func (d *Directory) setTopics(s scope, grants topicGrants) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.countHeld(s.user, min(len(grants), 1)-min(len(d.topics[s]), 1))
	if len(grants) == 0 {
		delete(d.topics, s)
	} else {
		d.topics[s] = grants
	}
	d.version.Add(1)
}

func (d *Directory) deleteTopics(store Store, chosen func(scope) bool) error {
	for s, grants := range d.topics {
		if !chosen(s) {
			continue
		}
		for exchange := range grants {
			if err := d.DeleteTopicPermission(store, s.user, s.vhost, exchange); err != nil {
				return err
			}
		}
	}
	return nil
}

// IndexOfExchange returns the place of an exchange's permission, or -1.
func IndexOfExchange(permissions []TopicPermission, exchange string) int {
	return slices.IndexFunc(permissions, func(p TopicPermission) bool { return p.Exchange == exchange })
}
