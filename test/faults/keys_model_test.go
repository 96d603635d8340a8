package faults

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
)

const keyedStream = "values"

// version is one message for a key. Its ID rises with its offset.
type version struct {
	key           string
	id, bodyBytes int
}

// ended is a key with no value.
var ended = version{}

func (v version) body() []byte {
	line := fmt.Appendf(nil, "%s=%d\n", v.key, v.id)
	if v.bodyBytes == 0 {
		return nil
	}
	return bytes.Repeat(line, v.bodyBytes/len(line)+1)[:max(v.bodyBytes, len(line))]
}

func (v version) properties() amqp.Properties {
	return (&amqp.BasicProperties{MessageID: strconv.Itoa(v.id)}).Append(nil)
}

// keysModel is what the clients of a stream with x-stream-keep-last were promised.
type keysModel struct {
	// allowed has, for each key, the last confirmed version and all that were sent since.
	allowed map[string][]version
	// seen has the offset and the time with which each version was first read.
	seen map[int]queue.StoredMessage
}

func newKeysModel() *keysModel {
	return &keysModel{allowed: map[string][]version{}, seen: map[int]queue.StoredMessage{}}
}

func (m *keysModel) clone() *keysModel {
	return &keysModel{allowed: maps.Clone(m.allowed), seen: maps.Clone(m.seen)}
}

func outcomeOf(v version) version {
	if v.bodyBytes == 0 {
		return ended
	}
	return v
}

func (m *keysModel) sending(v version) {
	if m.allowed[v.key] == nil {
		m.allowed[v.key] = []version{ended}
	}
	m.allowed[v.key] = append(slices.Clip(m.allowed[v.key]), outcomeOf(v))
}

func (m *keysModel) mayEndAll() {
	for key := range m.allowed {
		m.sending(version{key: key})
	}
}

// compare checks each way of asking for the current values, and returns them.
func (m *keysModel) compare(n *node) (map[string]version, error) {
	q, err := n.session.Queue(keyedStream)
	if err != nil {
		return nil, err
	}
	var current []queue.StoredMessage
	err = q.EachCurrent(nil, func(found *queue.StoredMessage) bool {
		current = append(current, *found)
		return true
	})
	if err != nil {
		return nil, err
	}
	values := map[string]version{}
	for i, found := range current {
		key := found.RoutingKey
		at := slices.IndexFunc(m.allowed[key], func(v version) bool {
			return v != ended && bytes.Equal(found.Body, v.body()) && bytes.Equal(found.Properties, v.properties())
		})
		if at < 0 || found.Exchange != "amq.fanout" {
			return nil, fmt.Errorf("key %s has %.20q at offset %d, want one of %v", key, found.Body, found.Offset, m.allowed[key])
		}
		if values[key] != ended || i > 0 && found.Offset <= current[i-1].Offset {
			return nil, fmt.Errorf("key %s comes twice or out of order", key)
		}
		values[key] = m.allowed[key][at]
		first, seenBefore := m.seen[values[key].id]
		if seenBefore && (first.Offset != found.Offset || !first.Time.Equal(found.Time) || first.Stamp != found.Stamp) {
			return nil, fmt.Errorf("key %s has moved from offset %d at %v to %d at %v", key, first.Offset, first.Time, found.Offset, found.Time)
		}
		m.seen[values[key].id] = queue.StoredMessage{Offset: found.Offset, Time: found.Time, Stamp: found.Stamp}
	}
	for key, allowed := range m.allowed {
		if !slices.Contains(allowed, values[key]) {
			return nil, fmt.Errorf("key %s is lost, want one of %v", key, allowed)
		}
		one, err := q.Current([]byte(key))
		if err != nil || (one == nil) != (values[key] == ended) || one != nil && !bytes.Equal(one.Body, values[key].body()) {
			return nil, fmt.Errorf("key %s is looked up as %v (%w), and listed as %v", key, one, err, values[key])
		}
	}
	return values, replayEndsAs(q, values)
}

// replayEndsAs checks that reading from the first message leads to the same values.
func replayEndsAs(q *broker.Queue, values map[string]version) error {
	last, count := map[string][]byte{}, int64(0)
	for page := new(queue.Page); !page.End; {
		var err error
		if page, err = q.Browse(queue.Selection{Start: queue.Position{Kind: queue.AtOffset, Value: page.Next}}, queue.PageLimits{Messages: 100}); err != nil {
			return err
		}
		for _, found := range page.Messages {
			last[found.RoutingKey] = found.Body
			count++
		}
	}
	maps.DeleteFunc(last, func(_ string, body []byte) bool { return len(body) == 0 })
	if !maps.EqualFunc(last, values, func(body []byte, v version) bool { return bytes.Equal(body, v.body()) }) {
		return fmt.Errorf("a replay ends with other values than the current ones: %.20q and %v", last, values)
	}
	if counted, _ := q.Counts(); counted != count {
		return fmt.Errorf("the stream counts %d messages and has %d", counted, count)
	}
	return nil
}

// keysRig is a rig with one stream, which gets all that is published to amq.fanout.
type keysRig struct {
	*rig
	model *keysModel
	// changeModel is nil unless other goroutines read the model.
	changeModel func(change func())
}

// keyed declares the stream with the given arguments, which are names and values in turn.
func (r *rig) keyed(arguments ...any) *keysRig {
	r.t.Helper()
	_, err := r.node.session.DeclareQueue(&schema.QueueSpec{Name: keyedStream, Durable: true, Arguments: keysTable(append(arguments, "x-queue-type", "stream")...)})
	r.must(err)
	r.must(r.node.session.Bind(&schema.Binding{Source: "amq.fanout", Destination: keyedStream}))
	return &keysRig{rig: r, model: newKeysModel(), changeModel: func(change func()) { change() }}
}

func keysTable(pairs ...any) (table amqp.Table) {
	for pair := range slices.Chunk(pairs, 2) {
		value := amqp.String(fmt.Sprint(pair[1]))
		if n, isNumber := pair[1].(int); isNumber {
			value = amqp.Int64(int64(n))
		}
		table = table.With(pair[0].(string), value)
	}
	return table
}

func (r *keysRig) stream() *broker.Queue {
	r.t.Helper()
	q, err := r.node.session.Queue(keyedStream)
	r.must(err)
	return q
}

func (r *keysRig) next(key string, bodyBytes int) version {
	r.lastID++
	return version{key, r.lastID, bodyBytes}
}

// offer publishes in one write, and returns how many were confirmed.
func (r *keysRig) offer(versions ...version) (confirmed int) {
	r.t.Helper()
	publisher, confirms := r.node.session.NewPublisher(false), queue.NewConfirms(nil)
	for _, v := range versions {
		r.changeModel(func() { r.model.sending(v) })
		pub := broker.NewPublication("amq.fanout", v.key, v.properties(), v.body())
		r.must(publisher.Prepare(pub))
		publisher.Add(pub, confirms)
	}
	r.must(publisher.Flush())
	confirms.Wait()
	var answered uint64
	var stored []version
	confirms.Answer(func(tag uint64, _, ok bool) {
		if ok {
			stored = append(stored, versions[answered:tag]...)
		}
		answered = tag
	})
	// With storage.sync at interval, a confirm promises nothing until the next sync.
	if r.config.Storage.Sync != syncModes[0] {
		return len(stored)
	}
	r.changeModel(func() {
		for _, v := range stored {
			r.model.allowed[v.key] = []version{outcomeOf(v)}
		}
		for _, v := range versions {
			if !slices.ContainsFunc(stored, func(other version) bool { return other.key == v.key && other.id >= v.id }) {
				r.model.sending(v)
			}
		}
	})
	return len(stored)
}

func (r *keysRig) set(bodyBytes int, keys ...string) {
	r.t.Helper()
	var versions []version
	for _, key := range keys {
		versions = append(versions, r.next(key, bodyBytes))
	}
	if confirmed := r.offer(versions...); confirmed != len(keys) {
		r.t.Fatalf("%d of %d messages were confirmed", confirmed, len(keys))
	}
}

func keyNames(count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprint("k", i))
	}
	return keys
}

func (r *keysRig) wantValues() map[string]version {
	r.t.Helper()
	var model *keysModel
	r.changeModel(func() { model = r.model.clone() })
	values, err := model.compare(r.node)
	r.must(err)
	if r.config.Storage.Sync == syncModes[0] {
		r.changeModel(func() { r.model.seen = model.seen })
	}
	return values
}

// settle waits until all is synced, after which no key may go back.
func (r *keysRig) settle() {
	r.t.Helper()
	values := r.wantValues()
	time.Sleep(2 * r.config.Storage.SyncInterval)
	r.changeModel(func() {
		for key := range r.model.allowed {
			r.model.allowed[key] = []version{values[key]}
		}
	})
}
