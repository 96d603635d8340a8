package mqttstore

import (
	"cmp"
	"net/url"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
	"runnel/internal/ranges"
)

const (
	sharePrefix, streamPrefix = "$share/", "$stream/"
	// maxFilterBytes leaves room for the longest topic after either prefix and a name.
	maxFilterBytes = 1024
)

type subscriptionKind byte

const (
	plain subscriptionKind = iota
	shared
	replaying
)

// subscription belongs to its session. What the dispatcher reads changes under its appendMu too.
type subscription struct {
	packet.Subscription
	kind    subscriptionKind
	session *session
	// pattern is empty for all of a stream.
	pattern topic.Pattern
	// slot names it in the journal. id is its subscription identifier, or 0.
	slot, id uint32
	// since is the first offset that it can match. Below storedUntil its QoS was not 0.
	since, storedUntil int64
	// retained holds the offsets of the retained messages that it is yet to be sent.
	retained ranges.Range
	// at is its place in its filter's list.
	at int

	member *member // if it is shared
	replay *replay // if it reads a stream
}

// parseSubscription checks a filter, and finds out what kind it is.
func parseSubscription(wanted packet.Subscription) (*subscription, error) {
	sub := &subscription{Subscription: wanted}
	filter := wanted.Filter
	if len(filter) > maxFilterBytes {
		return nil, packet.BadFilter.Errorf("the filter has %d bytes; the limit is %d", len(filter), maxFilterBytes)
	}
	if rest, isShared := strings.CutPrefix(filter, sharePrefix); isShared {
		var name string
		name, filter, _ = strings.Cut(rest, "/")
		switch {
		case name == "" || topic.HasWildcard(name) || filter == "":
			return nil, packet.BadFilter.Errorf("a shared subscription must be $share/NAME/FILTER, unlike %.80q", wanted.Filter)
		case strings.HasPrefix(filter, streamPrefix):
			return nil, packet.BadFilter.Errorf("a subscription to a stream cannot be shared")
		}
		sub.kind, sub.member = shared, new(member)
	} else if rest, isStream := strings.CutPrefix(filter, streamPrefix); isStream {
		place, rest, hasFilter := strings.Cut(rest, "/")
		name, position, _ := strings.Cut(place, "@")
		unescaped, _ := url.PathUnescape(name)
		sub.kind, sub.replay, filter = replaying, &replay{stream: cmp.Or(unescaped, name), topic: streamPrefix + name}, rest
		if name == "" || topic.HasWildcard(name) {
			return nil, packet.BadFilter.Errorf("a subscription to a stream must be $stream/NAME or $stream/NAME/FILTER, unlike %.80q", wanted.Filter)
		}
		if err := sub.replay.setStart(position); err != nil || !hasFilter {
			return sub, err
		}
	}
	if !topic.ValidFilter(filter) {
		return nil, packet.BadFilter.Errorf("%.80q is no filter: + and # must each be a whole level, and # the last", filter)
	}
	sub.pattern = topic.PatternOf(filter)
	return sub, nil
}

// setStart leaves the start as it is if the text is empty.
func (r *replay) setStart(text string) (err error) {
	if text == "" {
		return nil
	}
	if r.start, err = queue.ParsePosition("the start position", amqp.String(text)); err != nil {
		return packet.BadFilter.Errorf("%v", err)
	}
	return nil
}

func (sub *subscription) cost() int64 {
	return subscriptionBytes + 2*int64(len(sub.Filter)) + levelBytes*int64(max(sub.pattern.Levels()-sharedLevels, 0))
}

// Match makes it a [queue.KeyMatcher].
func (sub *subscription) Match(key []byte) bool { return sub.pattern == "" || sub.pattern.Matches(key) }

// MayMatch spares a subscribe the reading of most retained messages.
func (sub *subscription) MayMatch(has func(level []byte) bool) bool {
	return sub.pattern == "" || sub.pattern.MayMatch(has)
}

// grant is how a session gets a message, by all its subscriptions that match.
type grant struct {
	matched, stored, retainAsPublished bool
	qos                                byte
	// ids are the subscription identifiers.
	ids packet.Properties
}

func (g *grant) reset() { *g = grant{ids: g.ids[:0]} }

func (g *grant) add(sub *subscription) {
	g.matched, g.qos, g.retainAsPublished = true, max(g.qos, sub.QoS), g.retainAsPublished || sub.RetainAsPublished
	if sub.id != 0 {
		g.ids = g.ids.WithNumber(packet.SubscriptionID, sub.id)
	}
}

// maxListedSubscriptions is how many are matched one by one, and not through a tree.
const maxListedSubscriptions = 8

// subscriptionSet is the plain subscriptions of one session.
type subscriptionSet struct {
	list []*subscription
	tree *topic.Tree[subscription]
}

func (set *subscriptionSet) add(sub *subscription) {
	if set.tree == nil && len(set.list) < maxListedSubscriptions {
		set.list = append(set.list, sub)
		return
	}
	if set.tree == nil {
		set.tree = new(topic.Tree[subscription])
	}
	set.tree.Put(sub.pattern, sub)
}

func (set *subscriptionSet) remove(sub *subscription) {
	if set.tree != nil {
		set.tree.Put(sub.pattern, nil)
	}
	set.list = without(set.list, sub)
}

// match sets g to what they make of the message at an offset. own says that the session published it.
func (set *subscriptionSet) match(g *grant, key []byte, offset int64, own bool) {
	g.reset()
	take := func(sub *subscription) {
		if offset >= sub.since && (!own || !sub.NoLocal) {
			g.add(sub)
			g.stored = g.stored || sub.QoS > 0 || offset < sub.storedUntil
		}
	}
	for _, sub := range set.list {
		if sub.pattern.Matches(key) {
			take(sub)
		}
	}
	if set.tree != nil {
		var found [16]*subscription
		for _, sub := range set.tree.Match(found[:0], key) {
			take(sub)
		}
	}
}
