package mqttstore

import (
	"runnel/amqp"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/ranges"
)

// subscription belongs to its session. What the dispatcher reads changes under its appendMu too.
type subscription struct {
	terms.Terms
	session *session
	// slot names it in the journal.
	slot uint32
	// retained holds the offsets of the retained messages that it is yet to be sent.
	retained ranges.Range
	// at is its place in its filter's list.
	at int

	member *member // if it is shared
	replay *replay // if it reads a stream
}

func parseSubscription(wanted packet.Subscription) (*subscription, error) {
	parsed, place, err := terms.Parse(wanted)
	if err != nil {
		return nil, err
	}
	sub := &subscription{Terms: parsed}
	switch sub.Kind {
	case terms.Shared:
		sub.member = new(member)
	case terms.Replaying:
		sub.replay = &replay{stream: place.Stream, topic: place.Topic}
		err = sub.replay.setStart(place.Position)
	}
	return sub, err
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
	return subscriptionBytes + 2*int64(len(sub.Filter)) + levelBytes*int64(max(sub.Pattern.Levels()-sharedLevels, 0))
}
