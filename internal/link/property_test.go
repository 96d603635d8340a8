package link

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
	"runnel/internal/ranges"
)

// model is a classic queue with an uplink and a rival consumer, and a far side that de-duplicates.
type model struct {
	t      *testing.T
	edge   *box
	source *uplink.Source
	rival  queue.Consumer

	// travelling has not reached the far side, and arrived awaits its confirm.
	travelling, arrived []uplink.Outgoing
	highest             map[string]int64
	rivalHolds          []heldMessage
	// stored and consumed count by message-id what the far side and the rival got.
	stored, consumed map[string]int
	lastInSequence   bool
}

type heldMessage struct {
	id     int64
	number string
}

func numberOf(properties amqp.Properties) string {
	decoded, _ := properties.Decode()
	return decoded.MessageID
}

func (m *model) open() {
	var err error
	m.source, err = m.edge.broker.OpenSource(uplinkTo("unused"), newSignal())
	must(m.t, err)
	m.rival, err = m.edge.queue("q").Get(&queue.ConsumeOptions{FileBodyBytes: 1 << 20, Waker: newSignal()})
	must(m.t, err)
}

func (m *model) close() {
	m.source.Close()
	m.rival.Close(true)
	m.travelling, m.arrived, m.rivalHolds = nil, nil, nil
}

func (m *model) read(count int) {
	messages, err := m.source.Read(count, 1<<20)
	must(m.t, err)
	m.travelling = append(m.travelling, messages...)
}

func (m *model) arrive() {
	if len(m.travelling) == 0 {
		return
	}
	message := m.travelling[0]
	m.travelling, m.arrived = m.travelling[1:], append(m.arrived, message)
	if m.lastInSequence = message.InSequence; message.InSequence {
		if message.Offset <= m.highest[message.Producer] {
			return
		}
		m.highest[message.Producer] = message.Offset
	}
	m.stored[numberOf(message.Properties)]++
}

func (m *model) confirm() {
	if len(m.arrived) > 0 {
		m.source.Confirm(m.arrived[0].ID)
		m.source.Save()
		m.arrived = m.arrived[1:]
	}
}

func (m *model) rivalActs(random *rand.Rand) {
	if random.IntN(2) == 0 || len(m.rivalHolds) == 0 {
		if d := m.rival.Next(); d != nil {
			m.rivalHolds = append(m.rivalHolds, heldMessage{d.ID, numberOf(d.Header)})
		}
		m.rival.Pause()
		return
	}
	held, outcome := m.rivalHolds[0], queue.Requeued
	if m.rivalHolds = m.rivalHolds[1:]; random.IntN(3) == 0 {
		outcome = queue.Acked
		m.consumed[held.number]++
	}
	m.rival.Settle(ranges.Range{From: held.id, To: held.id + 1}, outcome)
	m.rival.Allow(0)
}

func (m *model) step(random *rand.Rand, hasRival bool) {
	switch n := random.IntN(100); {
	case n < 20:
		m.edge.send("", "q", amqp091.Publishing{Priority: uint8(random.IntN(2))})
	case n < 35:
		m.read(1 + random.IntN(4))
	case n < 60:
		m.arrive()
	case n < 80:
		m.confirm()
	case n < 84:
		m.source.Rewind()
		m.travelling, m.arrived = nil, nil
	case n < 85:
		m.close()
		m.edge.stop()
		m.edge.start()
		m.open()
	case hasRival:
		m.rivalActs(random)
	}
}

func TestNoMessageOfAClassicQueueIsTakenForARepeat(t *testing.T) {
	t.Parallel()
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, hasRival := rand.New(rand.NewPCG(seed, 0)), seed%4 > 0
			m := &model{
				t: t, edge: newBoxWith(t, amqp091.Table{"x-max-priority": 1}),
				highest: map[string]int64{}, stored: map[string]int{}, consumed: map[string]int{},
			}
			m.open()
			defer m.close()
			for range 500 {
				m.step(random, hasRival)
			}
			m.rival.Abandon()
			// With the rival gone, numbering must come back although the window is never empty by chance.
			m.edge.publish(200)
			for m.source.Lag().Messages > 0 {
				m.read(2)
				m.arrive()
				m.confirm()
			}
			if !m.lastInSequence {
				t.Error("the last message went without a number")
			}
			for n := 1; n <= m.edge.published; n++ {
				if stored, consumed := m.stored[strconv.Itoa(n)], m.consumed[strconv.Itoa(n)]; stored+consumed == 0 || !hasRival && stored != 1 {
					t.Errorf("message %d was stored %d times, and consumed %d times by the rival", n, stored, consumed)
				}
			}
		})
	}
}
