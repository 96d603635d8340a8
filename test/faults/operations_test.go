package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/storage/vfs"
)

// workloadQueues have segments of a few sectors, so that writes tear and logs roll often.
var workloadQueues = []queueSpec{
	{name: "plain", segmentBytes: 6 << 10},
	{name: "by length", segmentBytes: 1 << 10, maxLength: 5},
	{name: "by bytes", segmentBytes: 2 << 10, maxBytes: 4 << 10},
	{name: "by age", segmentBytes: 2 << 10, maxAge: time.Minute},
	onceStream, keptStream,
}

var (
	// onceStream gets its messages from a producer that numbers them.
	onceStream = queueSpec{name: "once", segmentBytes: 2 << 10, maxLength: 5}
	// keptStream waits for a reader, and has segments that are large enough to compress.
	keptStream = queueSpec{name: "kept", segmentBytes: 24 << 10, maxLength: 3, retainFor: "regular 0", extraBodyBytes: 2 << 10}
)

const workloadCompressAfter = 30 * time.Second

// operation is something that a client, an operator or time does.
type operation struct {
	name string
	run  func(*workload) error
}

// onQueue makes an operation that does nothing unless its queue exists.
func onQueue(verb, name string, run func(*workload, *queueModel) error) operation {
	return operation{verb + " " + name, func(w *workload) error {
		if q := w.model.queues[name]; q != nil {
			return run(w, q)
		}
		return nil
	}}
}

// repertoire is what random scripts are drawn from.
var repertoire = []struct {
	weight int
	make   func(queueSpec) operation
}{
	{10, declare},
	{3, remove},
	{3, purge},
	{24, func(spec queueSpec) operation { return publish(spec) }},
	{14, func(queueSpec) operation { return publish(workloadQueues...) }},
	{6, publishUnconfirmed},
	{8, watch},
	{14, acknowledge},
	{4, passThrough},
	{6, func(queueSpec) operation { return wait(time.Second) }},
	{5, func(queueSpec) operation { return wait(40 * time.Second) }},
	{2, func(queueSpec) operation { return stopCleanly }},
	{2, func(queueSpec) operation { return crashNow(kill) }},
	{1, func(queueSpec) operation { return crashNow(powerCut) }},
	{6, func(queueSpec) operation { return crashSoon }},
}

// randomScript keeps to two queues, so that each has a long history.
func randomScript(rng *rand.Rand, length int) []operation {
	order := rng.Perm(len(workloadQueues))
	specs := [...]queueSpec{workloadQueues[order[0]], workloadQueues[order[1]]}
	var lots []func(queueSpec) operation
	for _, entry := range repertoire {
		for range entry.weight {
			lots = append(lots, entry.make)
		}
	}
	script := []operation{declare(specs[0]), declare(specs[1])}
	for len(script) < length {
		script = append(script, lots[rng.IntN(len(lots))](specs[rng.IntN(len(specs))]))
	}
	return append(script, stopCleanly)
}

// insist repeats a request that the disk made fail, as a client would.
func (w *workload) insist(request func() error) error {
	err, excused := request(), false
	if err == nil {
		return nil
	}
	synctest.Wait()
	w.note(func() {
		if excused = w.failedInStep; excused {
			w.examineBoth("after a refused request")
			w.interfere = nil
		}
	})
	if excused {
		return request()
	}
	return err
}

func declare(spec queueSpec) operation {
	return operation{"declare " + spec.name, func(w *workload) error {
		w.note(func() { w.model.expect(spec) })
		if err := w.insist(func() error { return w.node.declare(spec) }); err != nil {
			return err
		}
		w.note(func() { w.model.queues[spec.name].certain = true })
		return nil
	}}
}

func remove(spec queueSpec) operation {
	return onQueue("delete", spec.name, func(w *workload, q *queueModel) error {
		w.note(func() { q.certain = false })
		if err := w.insist(func() error { return w.node.delete(spec.name) }); err != nil {
			return err
		}
		w.note(func() { delete(w.model.queues, spec.name) })
		return nil
	})
}

func purge(spec queueSpec) operation {
	return onQueue("purge", spec.name, func(w *workload, q *queueModel) error {
		w.note(func() {
			for _, p := range q.promises {
				p.droppable, p.purged, p.wasDurable = true, true, p.everDurable()
			}
		})
		if err := w.insist(func() error { return w.node.purge(spec.name) }); err != nil {
			return err
		}
		w.note(func() {
			for _, p := range q.promises {
				p.fate = gone
			}
		})
		return nil
	})
}

// compose makes a few messages for each of the queues that exists.
func (w *workload) compose(specs ...queueSpec) (messages []message) {
	w.note(func() {
		for _, spec := range specs {
			q := w.model.queues[spec.name]
			for left := 1 + w.rng.IntN(5); q != nil && left > 0; left-- {
				w.model.lastID++
				m := message{queue: spec.name, id: w.model.lastID, bodyBytes: minBodyBytes + spec.extraBodyBytes + w.rng.IntN(700)}
				if w.rng.IntN(25) == 0 {
					m.bodyBytes += fileBodyBytes
				}
				messages = append(messages, m)
				q.promises = append(q.promises, &promise{message: m, sentAt: w.machine.clock.Wall()})
			}
		}
	})
	return messages
}

func publish(specs ...queueSpec) operation {
	name := "publish to all"
	if len(specs) == 1 {
		name = "publish to " + specs[0].name
	}
	return operation{name, func(w *workload) error {
		messages := w.compose(specs...)
		confirmed, err := w.node.publish(messages)
		w.note(func() {
			for i, ok := range confirmed {
				if w.model.answer(messages[i], ok); !ok && !w.failedInStep {
					err = fmt.Errorf("message %d is nacked though the disk works", messages[i].id)
				}
			}
		})
		return err
	}}
}

func publishUnconfirmed(spec queueSpec) operation {
	return operation{"publish without confirms to " + spec.name, func(w *workload) error {
		return w.unlessDiskFailed(w.node.publishUnconfirmed(w.compose(spec)))
	}}
}

func (w *workload) unlessDiskFailed(err error) error {
	w.note(func() {
		if w.failedInStep {
			err = nil
		}
	})
	return err
}

func watch(spec queueSpec) operation {
	return onQueue("read", spec.name, func(w *workload, _ *queueModel) error {
		got, err := w.node.readAll(subscription{queue: spec.name})
		if err == nil {
			w.note(func() { err = w.model.saw(spec.name, got) })
		}
		return err
	})
}

// acknowledge is a visit by one of two consumers that always come back.
func acknowledge(spec queueSpec) operation {
	return onQueue("acknowledge", spec.name, func(w *workload, q *queueModel) error {
		s := subscription{queue: spec.name, tag: fmt.Sprint("regular ", w.rng.IntN(2)), start: "first"}
		owedFrom := 0
		if q.stream.bookmarks[s.tag] == nil && w.rng.IntN(2) == 0 {
			s.start, owedFrom = "next", w.model.lastID+1
		}
		return w.visit(q, s, owedFrom)
	})
}

// passThrough is a few consumers that never come back. Their long tags soon fill
// the bookmark file.
func passThrough(spec queueSpec) operation {
	return onQueue("pass through", spec.name, func(w *workload, q *queueModel) error {
		for range 3 {
			tag := fmt.Sprint(w.rng.Uint32(), strings.Repeat(".", 240))
			if err := w.visit(q, subscription{queue: spec.name, tag: tag}, 0); err != nil {
				return err
			}
		}
		return nil
	})
}

// visit reads under a tag, and acknowledges the first few and perhaps the last.
func (w *workload) visit(q *queueModel, s subscription, owedFrom int) error {
	var mark *bookmarkModel
	var resumes bool
	w.note(func() {
		resumes = q.stream.bookmarks[s.tag] != nil && q.stream.bookmarks[s.tag].certain
		q.stream.expectBookmark(s.tag, s.start != "", owedFrom)
		mark = q.stream.bookmarks[s.tag]
	})
	c, err := w.node.subscribe(s)
	// Only a new bookmark that could not be stored is a reason to refuse.
	if errs.Is(err, errs.Internal) && !resumes {
		return w.unlessDiskFailed(err)
	}
	if err != nil {
		return err
	}
	defer c.drop()
	w.note(func() { mark.certain = mark.certain || !w.failedInStep })
	got, err := c.read(1 + w.rng.IntN(8))
	if err != nil || len(got) == 0 {
		return err
	}
	count := 1 + w.rng.IntN(len(got))
	settledBelow := got[count-1].id + 1
	w.note(func() {
		err = w.model.saw(s.queue, got)
		mark.owedFrom = max(mark.owedFrom, settledBelow)
	})
	acks := slices.Clone(got[:count])
	if count < len(got)-1 {
		acks = append(acks, got[len(got)-1])
	}
	c.ack(acks)
	w.note(func() {
		if !w.failedInStep {
			mark.saved, mark.used = max(mark.saved, settledBelow), true
		}
	})
	return err
}

// wait lets time pass, and with it a tick and a timed sync.
func wait(d time.Duration) operation {
	return operation{fmt.Sprint("wait ", d), func(w *workload) error {
		w.machine.clock.Advance(d)
		w.node.tick()
		if w.model.classic != nil {
			time.Sleep(d) // for the reapers' timers
		}
		time.Sleep(w.machine.config.Storage.SyncInterval)
		synctest.Wait()
		w.note(w.allSynced)
		return nil
	}}
}

func (w *workload) allSynced() {
	w.model.settleUnsynced(durable)
	w.failedSinceSync = w.failedInStep
	for _, q := range w.model.queues {
		if !w.failedInStep {
			q.stream.bookmarksSynced()
		}
	}
}

// stopCleanly is followed by a start, in the same boot or the next.
var stopCleanly = operation{"stop", func(w *workload) error {
	err := w.unlessDiskFailed(w.node.stop())
	w.node = nil
	w.note(func() {
		// A checkpoint's failure is reported to the writes that it may have cost when they are due.
		if w.failedSinceSync && (vfs.IsFull(err) || vfs.IsDamage(err)) {
			err = nil
		}
		if w.allSynced(); w.model.classic != nil {
			w.model.classic.stoppedCleanly = true
		}
		if w.violation = err; err == nil {
			w.crash([...]crash{kill, powerCut}[w.rng.IntN(2)])
		}
	})
	return nil
}}

func crashNow(cause crash) operation {
	return operation{string(cause), func(w *workload) error {
		w.note(func() { w.crash(cause) })
		return nil
	}}
}

const maxOpsToCrash = 12

// crashSoon has the workload go on from the middle of a later operation.
var crashSoon = operation{"crash soon", func(w *workload) error {
	w.note(func() { w.crashIn = 1 + w.rng.IntN(maxOpsToCrash) })
	return nil
}}
