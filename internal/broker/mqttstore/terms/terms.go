// Package terms is what an MQTT subscription asks for, and what those of a session make of a message.
package terms

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

const (
	SharePrefix, StreamPrefix = "$share/", "$stream/"
	// maxFilterBytes leaves room for the longest topic after either prefix and a name.
	maxFilterBytes = 1024
)

// Kind says where a subscription's messages come from.
type Kind byte

const (
	Plain Kind = iota
	Shared
	Replaying
)

// Terms are those of one subscription.
type Terms struct {
	packet.Subscription
	Kind Kind
	// ID is its subscription identifier, or 0.
	ID uint32
	// Pattern is empty for all of a stream.
	Pattern topic.Pattern
	// Since is the first offset that it can match. Below StoredUntil its QoS was not 0.
	Since, StoredUntil int64
}

// Place is what a filter says of the stream that it reads.
type Place struct {
	// Position may be "". Topic is for the messages whose routing key is none.
	Stream, Position, Topic string
}

// Parse checks a filter, and finds out what kind it is.
func Parse(wanted packet.Subscription) (sub Terms, in Place, err error) {
	sub.Subscription = wanted
	filter := wanted.Filter
	if len(filter) > maxFilterBytes {
		return sub, in, packet.BadFilter.Errorf("the filter has %d bytes; the limit is %d", len(filter), maxFilterBytes)
	}
	if rest, isShared := strings.CutPrefix(filter, SharePrefix); isShared {
		var name string
		name, filter, _ = strings.Cut(rest, "/")
		switch {
		case name == "" || topic.HasWildcard(name) || filter == "":
			return sub, in, packet.BadFilter.Errorf("a shared subscription must be $share/NAME/FILTER, unlike %.80q", wanted.Filter)
		case strings.HasPrefix(filter, StreamPrefix):
			return sub, in, packet.BadFilter.Errorf("a subscription to a stream cannot be shared")
		}
		sub.Kind = Shared
	} else if rest, isStream := strings.CutPrefix(filter, StreamPrefix); isStream {
		place, rest, hasFilter := strings.Cut(rest, "/")
		name, position, _ := strings.Cut(place, "@")
		unescaped, _ := url.PathUnescape(name)
		sub.Kind, in, filter = Replaying, Place{cmp.Or(unescaped, name), position, StreamPrefix + name}, rest
		if name == "" || topic.HasWildcard(name) {
			return sub, in, packet.BadFilter.Errorf("a subscription to a stream must be $stream/NAME or $stream/NAME/FILTER, unlike %.80q", wanted.Filter)
		}
		if !hasFilter {
			return sub, in, nil
		}
	}
	if !topic.ValidFilter(filter) {
		return sub, in, packet.BadFilter.Errorf("%.80q is no filter: + and # must each be a whole level, and # the last", filter)
	}
	sub.Pattern = topic.PatternOf(filter)
	return sub, in, nil
}

// Match makes it a [queue.KeyMatcher].
func (sub *Terms) Match(key []byte) bool { return sub.Pattern == "" || sub.Pattern.Matches(key) }

// MayMatch spares a subscribe the reading of most retained messages.
func (sub *Terms) MayMatch(has func(level []byte) bool) bool {
	return sub.Pattern == "" || sub.Pattern.MayMatch(has)
}

// Grant is how a session gets a message, by all its subscriptions that match.
type Grant struct {
	Matched, Stored, RetainAsPublished bool
	QoS                                byte
	// IDs are the subscription identifiers.
	IDs packet.Properties
}

func (g *Grant) Reset() { *g = Grant{IDs: g.IDs[:0]} }

func (g *Grant) Add(sub *Terms) {
	g.Matched, g.QoS, g.RetainAsPublished = true, max(g.QoS, sub.QoS), g.RetainAsPublished || sub.RetainAsPublished
	if sub.ID != 0 {
		g.IDs = g.IDs.WithNumber(packet.SubscriptionID, sub.ID)
	}
}

// maxListedSubscriptions is how many are matched one by one, and not through a tree.
const maxListedSubscriptions = 8

// Set is the plain subscriptions of one session.
type Set struct {
	list []*Terms
	tree *topic.Tree[Terms]
}

func (set *Set) Add(sub *Terms) {
	if set.tree == nil && len(set.list) < maxListedSubscriptions {
		set.list = append(set.list, sub)
		return
	}
	if set.tree == nil {
		set.tree = new(topic.Tree[Terms])
	}
	set.tree.Put(sub.Pattern, sub)
}

func (set *Set) Remove(sub *Terms) {
	if set.tree != nil {
		set.tree.Put(sub.Pattern, nil)
	}
	set.list = slices.DeleteFunc(set.list, func(listed *Terms) bool { return listed == sub })
}

// Match sets g to what they make of the message at an offset. own says that the session published it.
func (set *Set) Match(g *Grant, key []byte, offset int64, own bool) {
	g.Reset()
	take := func(sub *Terms) {
		if offset >= sub.Since && (!own || !sub.NoLocal) {
			g.Add(sub)
			g.Stored = g.Stored || sub.QoS > 0 || offset < sub.StoredUntil
		}
	}
	for _, sub := range set.list {
		if sub.Pattern.Matches(key) {
			take(sub)
		}
	}
	if set.tree != nil {
		var found [16]*Terms
		for _, sub := range set.tree.Match(found[:0], key) {
			take(sub)
		}
	}
}
