package route

import (
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/args"
)

// shardsOf returns the destination of each of many keys. A binding is a letter and its weight.
func shardsOf(table Table[string], added string) string {
	for binding := range strings.FieldsSeq(added) {
		table.Add(Binding[string]{Destination: binding[:1], Key: binding[1:]})
	}
	m := &Match[string]{HashOn: new(HashOn)}
	for i := range 10_000 {
		m.Key = fmt.Append(m.Key[:0], "sensor.", i)
		table.Match(m)
	}
	return strings.Join(m.Found, "")
}

func TestKeysAreSharedByWeightWhateverTheOrder(t *testing.T) {
	shards := shardsOf(newHash[string](), "a1 b1 c3 d5")
	for shard, want := range map[string]int{"a": 1000, "b": 1000, "c": 3000, "d": 5000} {
		if got := strings.Count(shards, shard); got < want-150 || got > want+150 {
			t.Errorf("%s has %d keys, want about %d", shard, got, want)
		}
	}
	if shardsOf(newHash[string](), "d5 b1 c3 a1") != shards {
		t.Error("the order of the bindings matters")
	}
	// A release that hashed in another way would move its users' keys.
	if sum := crc32.ChecksumIEEE([]byte(shards)); sum != 0xe1521469 {
		t.Errorf("the keys have moved: their checksum is %#x", sum)
	}
}

func TestABindingMovesOnlyItsOwnKeys(t *testing.T) {
	table := newHash[string]()
	before := shardsOf(table, "a2 b2 c7")
	for _, added := range []string{"e2", "e3"} {
		after := shardsOf(table, added)
		for i := range after {
			if after[i] != before[i] && after[i] != 'e' {
				t.Fatalf("key %d has moved from %c to %c", i, before[i], after[i])
			}
		}
		table.Remove(Binding[string]{Destination: "e", Key: added[1:]})
		if !strings.Contains(after, "e") || shardsOf(table, "") != before {
			t.Errorf("%s got no keys, or did not give them back", added)
		}
	}
}

func TestTheChosenHeaderOrPropertyIsHashed(t *testing.T) {
	properties := amqp.BasicProperties{
		ContentType: "text/plain", DeliveryMode: 2, Priority: 3, CorrelationID: "correlation", ReplyTo: "me", MessageID: "message", Timestamp: 0x3132333435363738,
		Headers: amqp.Table(nil).With("site", amqp.String("north")).With("unit", amqp.Int32(17)),
	}.Append(nil)
	for argument, want := range map[string]string{
		"x-hash-on site": "north", "hash-header unit": "17", "hash-header absent": "", "x-algorithm ring": "key",
		"hash-property message_id": "message", "hash-property correlation_id": "correlation", "hash-property timestamp": "12345678",
	} {
		name, value, _ := strings.Cut(argument, " ")
		on, key := ParseHashOn(args.NewParser(amqp.Table(nil).With(name, amqp.String(value)))), []byte("key")
		var got uint64
		if allocations := testing.AllocsPerRun(1, func() { got = on.hash(key, properties) }); got != hashBytes([]byte(want)) || allocations > 0 {
			t.Errorf("%s does not hash %q, or makes %v allocations", argument, want, allocations)
		}
	}
}
