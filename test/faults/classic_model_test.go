package faults

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// classicModel is what classic queues and exchanges have promised.
type classicModel struct {
	// layouts has one entry, or else the steps of an unanswered request.
	layouts []layout
	letters []*letter // by rising ID
	// stoppedCleanly holds from the end of a clean stop to the end of the next start.
	stoppedCleanly bool
}

// letter is a message that was sent to a classic queue, its home.
type letter struct {
	promise
	// departure and delivery say how lasting it is that it has left its home, and
	// has been delivered from there. They are doubtful until it has.
	departure, delivery fate
	deliveries          int64
	// mayDie says that a client or a limit has given cause to dead-letter or drop it.
	mayDie bool
	// sawCrash lets it be flagged as redelivered, and be dead-lettered twice.
	sawCrash bool
}

// holds reports whether what has this fate outlasts a crash.
func (f fate) holds(cause crash) bool { return f == durable || f == written && cause == kill }

func (m *classicModel) has(name string) bool { return m.layouts[0][name] }

func (m *classicModel) find(id int) *letter {
	if i, found := slices.BinarySearchFunc(m.letters, id, func(l *letter, id int) int { return l.id - id }); found {
		return m.letters[i]
	}
	return nil
}

func (m *classicModel) sentTo(queue string) []*letter {
	return slices.DeleteFunc(slices.Clone(m.letters), func(l *letter) bool { return l.queue != queue })
}

// send notes new messages for one queue, and those that they may push out.
func (m *classicModel) send(spec queueSpec, messages []message, now time.Time) {
	for _, each := range messages {
		m.letters = append(m.letters, &letter{promise: promise{message: each, sentAt: now}, departure: doubtful, delivery: doubtful})
	}
	var count, bytes int64
	for _, l := range slices.Backward(m.sentTo(spec.name)) {
		if l.departure == durable {
			continue
		}
		count, bytes = count+1, bytes+int64(l.bodyBytes)
		surplus := spec.maxLength > 0 && count > spec.maxLength || spec.maxBytes > 0 && bytes > spec.maxBytes
		// Until it is answered, a new message may be one that is refused.
		l.mayDie = l.mayDie || spec.overflow == "" && surplus || spec.overflow != "" && l.id >= messages[0].id
	}
}

func (m *classicModel) settleUnsynced(to fate) {
	for _, l := range m.letters {
		if l.fate == pending {
			l.fate = doubtful
		}
		for _, f := range [...]*fate{&l.fate, &l.departure, &l.delivery} {
			if *f == written {
				*f = to
			}
		}
	}
}

func (m *classicModel) crashed() {
	for _, l := range m.letters {
		l.sawCrash = l.sawCrash || !m.stoppedCleanly
	}
	m.layouts = m.layoutsAfterRestart()
}

func (m *classicModel) layoutsAfterRestart() (all []layout) {
	for _, l := range m.layouts {
		all = append(all, l.afterRestart())
	}
	return all
}

// adopt makes a broker's layout the only one. The messages of a deleted queue have left it.
func (m *classicModel) adopt(found layout) {
	m.layouts = []layout{found}
	for _, l := range m.letters {
		if !found[l.queue] {
			l.departure, l.droppable = durable, true
		}
	}
}

func (l *letter) mayHaveDied(now time.Time) bool {
	ttl := specNamed(l.queue).ttl
	return l.mayDie || ttl > 0 && now.Sub(l.sentAt) >= ttl
}

// holdings are the messages of each queue, in the order of delivery.
type holdings map[string][]receipt

// verdict is the circumstances in which messages are judged.
type verdict struct {
	*classicModel
	// cause is kill for a broker that is still running.
	cause crash
	now   time.Time
	// unclean says that a crash or a failure may have come at this very instant.
	unclean bool
}

// check returns the first promise that a recovered broker breaks.
func (v verdict) check(found holdings) error {
	places := map[int][]string{}
	for queue, receipts := range found {
		if err := v.checkDelivered(queue, receipts); err != nil {
			return err
		}
		for _, r := range receipts {
			places[r.id] = append(places[r.id], queue)
		}
	}
	for _, l := range v.letters {
		_, homeExists := found[l.queue]
		dropped := l.mayHaveDied(v.now) && specNamed(l.queue).deadKey == ""
		switch at := places[l.id]; {
		case len(at) == 0 && l.fate.holds(v.cause) && homeExists && !l.droppable && !dropped:
			return fmt.Errorf("%s: %s message %d is lost; it holds %v", l.queue, l.fate, l.id, idsIn(found[l.queue]))
		case len(at) > 1 && !l.sawCrash && !v.unclean:
			return fmt.Errorf("message %d is doubled without a crash, in %q", l.id, at)
		}
	}
	return nil
}

func (v verdict) checkDelivered(queue string, receipts []receipt) error {
	for i, r := range receipts {
		fault := v.faultIn(queue, r)
		if i > 0 && r.died == "" && compareTurns(specNamed(queue), receipts[i-1].message, r.message) >= 0 {
			fault = "is out of order"
		}
		if fault != "" {
			return fmt.Errorf("%s: message %d %s, in %v", queue, r.id, fault, idsIn(receipts))
		}
	}
	return nil
}

func compareTurns(spec queueSpec, a, b message) int {
	highest := uint8(spec.maxPriority)
	return cmp.Or(cmp.Compare(min(b.priority, highest), min(a.priority, highest)), a.id-b.id)
}

func (v verdict) faultIn(queue string, r receipt) string {
	switch l := v.find(r.id); {
	case l == nil || l.message != r.message || (queue == l.queue) != (r.died == ""):
		return "is not as it was sent"
	case l.fate == gone:
		return "was refused, and is there"
	case queue != l.queue:
		if !l.mayHaveDied(v.now) || !slices.Contains(deadPath(specNamed(l.queue)), queue) {
			return "had no cause to come here"
		}
	case l.departure.holds(v.cause):
		return "was settled, purged or deleted, and is back"
	case !r.redelivered && l.delivery.holds(v.cause):
		return "was delivered before, and is not flagged"
	case r.redelivered && l.deliveries == 0 && !l.sawCrash && !v.unclean:
		return "was never delivered, and is flagged"
	}
	return ""
}
