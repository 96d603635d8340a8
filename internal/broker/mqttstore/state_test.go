package mqttstore

import (
	"math/rand/v2"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

func TestABacklogKeepsItsMessagesAndTheirCountInFewRanges(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	var b backlog
	var own ranges.Set
	id := originalID(1)
	for range 20000 {
		id += 1 + rng.Int64N(1<<rng.IntN(12))
		b.add(only(id), 16)
		own.Add(only(id))
		if rng.IntN(500) == 0 {
			first, _ := own.Min()
			passed := ranges.Range{To: first + rng.Int64N(id-first+1)}
			b.remove(passed, own.Remove(passed))
		}
		if b.ids.RunCount() > 16 || b.count() != own.Len() {
			t.Fatalf("%d messages count as %d, in %d ranges", own.Len(), b.count(), b.ids.RunCount())
		}
	}
	own.Subtract(&b.ids)
	if own.Len() > 0 {
		t.Errorf("it has lost %v", own.Runs())
	}
}

func TestABacklogMergesNothingThatAGroupHasDealt(t *testing.T) {
	b := backlog{fixed: originalID(100)}
	for offset := int64(0); offset < 1000; offset += 2 {
		b.add(only(originalID(offset)), 8)
	}
	for offset := int64(1); offset < 100; offset += 2 {
		if b.ids.Has(originalID(offset)) {
			t.Fatalf("message %d is back", offset)
		}
	}
}

func TestPacketIDsPassOverThoseInUse(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	var f inFlight
	for range 300000 {
		id := f.nextID()
		if id == 0 || f.find(id) >= 0 {
			t.Fatalf("got the ID %d", id)
		}
		if id == 1 || id == 65535 || rng.IntN(5000) == 0 {
			f.list = append(f.list, delivery{id: id})
		}
	}
}

func TestFiltersAreToldApart(t *testing.T) {
	for filter, want := range map[string]string{
		"a/+": "a.+", "$share/g/a.b/#": "a/b.#", "$stream/s": "", "$stream/s@15m/a/#": "a.#", "$stream/a%2Fb@950/+": "+",
	} {
		if sub, err := parseSubscription(packet.Subscription{Filter: filter}); err != nil || string(sub.pattern) != want {
			t.Errorf("%s gives %+v, %v", filter, sub, err)
		}
	}
	sub, _ := parseSubscription(packet.Subscription{Filter: "$stream/a%2Fb@950"})
	if sub.replay.stream != "a/b" || sub.replay.start != (queue.Position{Kind: queue.AtOffset, Value: 950}) {
		t.Errorf("got %+v", sub.replay)
	}
	for _, filter := range []string{"$share/g", "$share//a", "$share/+/a", "$share/g/$stream/s", "$stream/#", "$stream/s@soon/#", "$stream/s/", "a#"} {
		if _, err := parseSubscription(packet.Subscription{Filter: filter}); err == nil {
			t.Errorf("%s passes", filter)
		}
	}
}

func FuzzJournalRecord(f *testing.F) {
	whole := changes(nil).with(opBegin, 0).withText("id").withText("user").with(opSubscribe, 1, 1, 0, 1, 0).withText("#").
		with(opSent, 1, 0, 1, originalID(1), 3).with(opDone, 1, 2).withBacklog(new(backlog), 4)
	f.Add(kindSession, []byte(whole))
	f.Add(kindGroup, []byte(changes(nil).with(opBegin, 1).with(opFinished, 5, 1)))
	f.Add(kindWill, new(will).record().Body)
	f.Fuzz(func(_ *testing.T, kind, body []byte) {
		record := seglog.Record{Exchange: kind, Key: make([]byte, serialBytes), Body: body}
		_ = newRecovery().apply(nil, &seglog.Entry{Record: record, BodyBytes: len(body)}) // it must only not panic
	})
}
