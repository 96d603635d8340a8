package mqttstore

import (
	"testing"

	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/seglog"
)

func TestFiltersAreToldApart(t *testing.T) {
	for filter, want := range map[string]string{
		"a/+": "a.+", "$share/g/a.b/#": "a/b.#", "$stream/s": "", "$stream/s@15m/a/#": "a.#", "$stream/a%2Fb@950/+": "+",
	} {
		if sub, err := parseSubscription(packet.Subscription{Filter: filter}); err != nil || string(sub.Pattern) != want {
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
	whole := journal.Changes(nil).With(journal.OpBegin, 0).WithText("id").WithText("user").With(journal.OpSubscribe, 1, 1, 0, 1, 0).WithText("#").
		With(journal.OpSent, 1, 0, 1, backlog.OriginalID(1), 3).With(journal.OpDone, 1, 2).WithBacklog(new(backlog.Backlog), 4)
	f.Add(journal.KindSession, []byte(whole))
	f.Add(journal.KindGroup, []byte(journal.Changes(nil).With(journal.OpBegin, 1).With(journal.OpFinished, 5, 1)))
	f.Add(journal.KindWill, []byte(journal.Changes(nil).With(journal.OpBegin, 1, 0, 0).WithText("id").WithText("user").WithText("key").WithText("").WithText("gone")))
	f.Fuzz(func(_ *testing.T, kind, body []byte) {
		record := seglog.Record{Exchange: kind, Key: make([]byte, backlog.SerialBytes), Body: body}
		_ = newRecovery().apply(nil, &seglog.Entry{Record: record, BodyBytes: len(body)}) // it must only not panic
	})
}
