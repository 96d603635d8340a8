package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// classicSegmentBytes makes logs roll, and the acknowledgements compact, within a short script.
const classicSegmentBytes = 1 << 10

func newClassicWorkload(syncMode string, seed uint64) *workload {
	w := newWorkload(syncMode, seed)
	w.machine.config.Storage.SegmentSize = classicSegmentBytes
	w.model.classic = &classicModel{layouts: []layout{{}}}
	return w
}

// setUp declares queues, each after those that get its dead letters.
func setUp(specs ...queueSpec) (script []operation) {
	for _, spec := range specs {
		for _, name := range slices.Backward(deadPath(spec)) {
			script = append(script, declareQueue(specNamed(name)))
		}
		script = append(script, declareQueue(spec))
	}
	return script
}

// randomClassicScript keeps to two queues, so that each has a long history.
func randomClassicScript(rng *rand.Rand, length int) []operation {
	order := rng.Perm(len(homeQueues))
	specs := [...]queueSpec{homeQueues[order[0]], homeQueues[order[1]]}
	var lots []operation
	add := func(weight int, op operation) { lots = append(lots, slices.Repeat([]operation{op}, weight)...) }
	for _, spec := range specs {
		add(5, declareQueue(spec))
		add(2, deleteQueue(spec))
		add(18, send(spec))
		add(14, work(spec))
		add(3, hold(spec))
		add(2, release(spec))
		add(2, purgeQueue(spec))
		add(1, churn(spec))
		for _, name := range deadPath(spec) {
			add(1, work(specNamed(name)))
		}
	}
	for _, spec := range exchanges {
		add(2, declareExchange(spec))
		add(1, deleteExchange(spec))
	}
	for _, l := range links {
		if l.toExchange || l.destination == specs[0].name {
			add(2, bind(l))
			add(1, unbind(l))
		}
	}
	add(14, wait(time.Second))
	add(8, wait(40*time.Second))
	add(4, stopCleanly)
	add(4, crashNow(kill))
	add(2, crashNow(powerCut))
	add(7, crashSoon)
	script := append(setUp(specs[:]...), declareExchange(hub), declareExchange(relay))
	for len(script) < length {
		script = append(script, lots[rng.IntN(len(lots))])
	}
	return append(script, stopCleanly)
}

// onClassic makes an operation that does nothing unless its queue exists.
func onClassic(verb string, spec queueSpec, run func(*workload) error) operation {
	return operation{verb + " " + spec.name, func(w *workload) error {
		if !w.model.classic.has(spec.name) {
			return nil
		}
		return run(w)
	}}
}

func send(spec queueSpec) operation {
	return onClassic("publish to", spec, func(w *workload) error { return w.send(spec, 2+w.rng.IntN(4), 400) })
}

func (w *workload) send(spec queueSpec, count, maxFillingBytes int) error {
	m, messages := w.model.classic, make([]message, count)
	for i := range messages {
		messages[i] = message{queue: spec.name, id: w.model.lastID + 1 + i, bodyBytes: minBodyBytes + w.rng.IntN(maxFillingBytes)}
		messages[i].transient, messages[i].priority = w.rng.IntN(5) == 0, uint8(w.rng.IntN(4))
		if w.rng.IntN(30) == 0 && maxFillingBytes > 1 {
			messages[i].bodyBytes += fileBodyBytes
		}
	}
	w.note(func() {
		w.model.lastID += count
		m.send(spec, messages, w.machine.clock.Wall())
	})
	confirmed, err := w.node.publish(messages)
	w.note(func() {
		for i, ok := range confirmed {
			l := m.find(messages[i].id)
			switch l.mayDie = l.mayDie && (spec.overflow == "" || !ok); {
			case ok && w.model.syncsFirst && !l.transient:
				l.fate = durable
			case w.failedInStep:
				l.fate = doubtful
			case ok:
				l.fate = written
			case spec.overflow == "":
				err = fmt.Errorf("message %d is nacked though the disk works", l.id)
			case spec.deadKey == "":
				l.fate = gone
			default:
				l.fate, l.departure = written, written
			}
		}
	})
	return err
}

// take has a client receive a few messages.
func (w *workload) take(spec queueSpec, limit int) (*taker, error) {
	method := byConsume
	if spec.autoDelete || spec.kind != "" && w.rng.IntN(3) == 0 {
		method = byGet
	}
	t, err := w.node.take(spec.name, method, limit)
	if err != nil {
		return nil, err
	}
	w.note(func() {
		m := w.model.classic
		if err = (verdict{m, kill, w.machine.clock.Wall(), w.model.diskFailed}).checkDelivered(spec.name, t.got); err != nil {
			return
		}
		for _, r := range t.got {
			if l := m.find(r.id); r.died == "" {
				l.deliveries++
				l.mayDie = l.mayDie || spec.deliveryLimit > 0 && l.deliveries > spec.deliveryLimit
				w.wrote(&l.delivery)
			}
		}
	})
	return t, err
}

// wrote notes that the broker has written something, unless the disk may have kept it from that.
func (w *workload) wrote(f *fate) {
	if !w.failedInStep && *f != durable {
		*f = written
	}
}

func (w *workload) settle(t *taker, how outcome, receipts ...receipt) {
	m := w.model.classic
	w.note(func() {
		for _, r := range receipts {
			l := m.find(r.id)
			l.mayDie = l.mayDie || how == rejected
			l.droppable = l.droppable || how == acked || how == rejected && specNamed(t.queue).deadKey == ""
		}
	})
	t.settle(how, receipts...)
	w.note(func() {
		for _, r := range receipts {
			if how != requeued && r.died == "" {
				w.wrote(&m.find(r.id).departure)
			}
		}
	})
}

// work is a consumer that does something with each of a few messages, or is lost before it can.
func work(spec queueSpec) operation {
	return onClassic("work on", spec, func(w *workload) error {
		t, err := w.take(spec, 1+w.rng.IntN(5))
		if err != nil {
			return err
		}
		defer t.drop()
		for _, r := range t.got {
			if choices, i := [...]outcome{acked, acked, rejected, rejected, requeued}, w.rng.IntN(6); i < len(choices) {
				w.settle(t, choices[i], r)
			}
		}
		return nil
	})
}

// finish is a consumer that settles all that it gets in the same way.
func finish(spec queueSpec, how outcome) operation {
	return onClassic("finish", spec, func(w *workload) error {
		t, err := w.take(spec, everything)
		if err == nil {
			w.settle(t, how, t.got...)
			t.drop()
		}
		return err
	})
}

// hold leaves the first message unacknowledged until a release, or the broker's end.
func hold(spec queueSpec) operation {
	return onClassic("hold one of", spec, func(w *workload) error {
		_, err := w.take(spec, 1)
		return err
	})
}

func (n *node) takersOf(queue string) []*taker {
	return slices.DeleteFunc(slices.Clone(n.takers), func(t *taker) bool { return t.queue != queue })
}

func release(spec queueSpec) operation {
	return onClassic("release", spec, func(w *workload) error {
		for _, t := range w.node.takersOf(spec.name) {
			w.settle(t, acked, t.got...)
			t.drop()
		}
		return nil
	})
}

// churn writes enough acknowledgements for the next tick to compact them. Its
// many alike file operations are not examined.
func churn(spec queueSpec) operation {
	return onClassic("churn", spec, func(w *workload) error {
		cutting := w.cutEverywhere
		w.note(func() { w.cutEverywhere = false })
		defer func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.cutEverywhere = cutting
		}()
		const leastRecordBytes = 20
		if err := w.send(spec, 2*classicSegmentBytes/leastRecordBytes, 1); err != nil {
			return err
		}
		t, err := w.take(spec, everything)
		if err != nil {
			return err
		}
		defer t.drop()
		for _, r := range t.got {
			w.settle(t, acked, r)
		}
		return nil
	})
}

func purgeQueue(spec queueSpec) operation {
	return onClassic("purge", spec, func(w *workload) error {
		var purged []*letter
		w.note(func() {
			purged = w.model.classic.sentTo(spec.name)
			for _, t := range w.node.takersOf(spec.name) {
				purged = slices.DeleteFunc(purged, func(l *letter) bool { return slices.Contains(idsIn(t.got), l.id) })
			}
			// A purge leaves what is already on its way to the dead letter queue.
			purged = slices.DeleteFunc(purged, func(l *letter) bool { return l.departure.holds(kill) })
			for _, l := range purged {
				l.droppable = true
			}
		})
		if err := w.insist(func() error { return w.node.purge(spec.name) }); err != nil {
			return err
		}
		w.note(func() {
			for _, l := range purged {
				l.departure = durable
			}
		})
		return nil
	})
}
