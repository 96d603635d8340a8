package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker/mqttstore"
	"runnel/test/support/memfs"
)

var mqttWorkloads = flag.Int("mqtt", 1, "the number of random workloads of MQTT clients that are cut everywhere, and a twelfth of those with a failing disk")

// mqttCut is what a crash leaves, and what the clients know then.
type mqttCut struct {
	when    string
	machine *machine
	model   *mqttModel
}

// mqttWorkload takes cuts while a script runs, to be examined afterwards.
type mqttWorkload struct {
	*mqttRig
	seed uint64
	rng  *rand.Rand
	// mu guards the rest. A cut is taken at one in cutEvery changes of the disk, unless that is 0.
	cutEvery  int
	cutRNG    *rand.Rand
	cuts      []mqttCut
	interfere func(memfs.Op) error
	// failed says that the disk has refused something.
	failed bool
}

func runMQTTWorkload(t *testing.T, seed uint64, script func(*mqttWorkload)) (cuts []mqttCut) {
	synctest.Test(t, func(t *testing.T) {
		m := newMQTTMachine()
		if seed%2 == 1 {
			m.claimedBytes = smallLogDiskBytes
		}
		w := &mqttWorkload{mqttRig: newMQTTRig(t, m, newMQTTModel()), seed: seed, rng: seeded(seed), cutRNG: seeded(^seed)}
		w.onBoot = func() { w.disk.SetHook(w.beforeOp) }
		w.boot()
		script(w)
		synctest.Wait()
		w.disk.SetHook(nil)
		w.change(func(*mqttModel) { w.cut("the end", powerCut) })
		cuts = w.cuts
	})
	return cuts
}

func (w *mqttWorkload) beforeOp(op memfs.Op) (err error) {
	if !op.Kind.Changes() {
		return nil
	}
	// An answer that does not wait for this sync gets its chance to go first.
	for i := 0; i < 10 && op.Kind == memfs.OpSync; i++ {
		runtime.Gosched()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cutEvery > 0 && w.cutRNG.IntN(w.cutEvery) == 0 {
		w.cut(fmt.Sprint(op.Kind, " of ", op.Path), []crash{powerCut, powerCut, powerCut, kill}[w.cutRNG.IntN(4)])
	}
	if w.interfere != nil {
		err = w.interfere(op)
	}
	return err
}

// cut needs mu.
func (w *mqttWorkload) cut(when string, cause crash) {
	when = fmt.Sprintf("seed %d, cut %d: a %s at %s", w.seed, len(w.cuts), cause, when)
	w.cuts = append(w.cuts, mqttCut{when, w.after(cause, w.cutRNG), w.model.clone()})
}

func (w *mqttWorkload) cutOneIn(n int) { w.change(func(*mqttModel) { w.cutEvery = n }) }

func (w *mqttWorkload) setInterference(f func(memfs.Op) error) {
	w.change(func(*mqttModel) { w.interfere, w.failed = f, true })
}

func examineMQTT(t *testing.T, cuts []mqttCut) (violation error) {
	for i := 0; i < len(cuts) && violation == nil; i++ {
		synctest.Test(t, func(t *testing.T) {
			r := newMQTTRig(t, cuts[i].machine, cuts[i].model)
			r.disk.SetCapacity(1 << 40)
			if i%3 > 0 {
				r.readUnread()
			}
			r.boot()
			if err := r.verify(); err != nil {
				violation = fmt.Errorf("%s: %w", cuts[i].when, err)
			}
		})
	}
	return violation
}

var mqttSessions = []string{"sensor", "meter", "screen", "first", "second", "replayer"}

// setUp leaves the client "rare" absent.
func (r *mqttRig) setUp() {
	r.bind(queueSpec{name: boundStream, segmentBytes: 1 << 20})
	r.bind(queueSpec{name: boundQueue, kind: "classic"})
	r.subscriber("screen", "s/#", "s/")
	r.subscriber("first", "$share/g/s/#", "s/")
	r.subscriber("second", "$share/g/s/#", "s/")
	r.subscriber("replayer", "$stream/"+boundStream, "s/")
	r.subscriber("rare", "s/rare", "s/rare")
	r.connect("sensor")
	r.connect("meter")
	r.settle()
	r.drop("rare")
}

// readings are of both QoS. The first is for the client "rare".
func readings(count, bytes int) []mqttMessage {
	messages := []mqttMessage{{topic: "s/rare", qos: 2}}
	for i := 1; i < count; i++ {
		messages = append(messages, mqttMessage{topic: "s/often", qos: byte(1 + i%2), bytes: bytes})
	}
	return messages
}

// A topic's retained messages have one QoS, or a resend could rightly put an older one last.
func retainedReading(topic, bytes int, ends bool) mqttMessage {
	return mqttMessage{topic: fmt.Sprint("r/", topic), qos: byte(1 + topic%2), bytes: bytes, retain: true, ends: ends}
}

func (w *mqttWorkload) withdraw(id string) {
	will := w.disconnect(id)
	w.wait(time.Second)
	w.change(func(m *mqttModel) { m.messages[will].forbidden = !w.failed })
}

func (w *mqttWorkload) comeBack() {
	if w.rng.IntN(2) == 0 {
		w.readUnread()
	}
	w.boot()
	w.reconnect("rare")
}

func (w *mqttWorkload) randomStep() {
	rng := w.rng
	session, device := mqttSessions[rng.IntN(len(mqttSessions))], fmt.Sprint("device ", rng.IntN(2))
	// A will gets its last try when its client is back.
	if w.failed {
		device = fmt.Sprint("device ", rng.Int())
	}
	switch choice := rng.IntN(24); {
	case choice < 8:
		w.send(mqttSessions[rng.IntN(2)], readings(1+rng.IntN(5), 900)[rng.IntN(2):]...)
	case choice < 10:
		w.send("meter", retainedReading(rng.IntN(3), 100, rng.IntN(4) == 0))
	case choice < 14:
		w.connect(session)
	case choice < 15:
		w.drop([]string{session, device}[rng.IntN(2)])
	case choice < 16:
		w.doze(session)
	case choice < 18:
		w.device(device, byte(1+rng.IntN(2)), 5*rng.IntN(2))
	case choice < 19:
		w.settle()
		w.withdraw(device)
	case choice < 22:
		w.wait(3 * time.Second)
	case choice < 23:
		w.reconnect("rare")
	default:
		w.crash([]crash{kill, powerCut}[rng.IntN(2)], rng.Uint64())
		w.setAside(w.comeBack)
	}
	for range rng.IntN(5) {
		w.step()
	}
}

// setAside keeps the disk from failing meanwhile.
func (w *mqttWorkload) setAside(do func()) {
	var interfere func(memfs.Op) error
	w.change(func(*mqttModel) { interfere, w.interfere = w.interfere, nil })
	w.disk.SetCapacity(1 << 40)
	do()
	w.change(func(*mqttModel) { w.interfere = interfere })
}

func wantPromisesKept(t *testing.T, cuts []mqttCut) {
	t.Helper()
	if violation := examineMQTT(t, cuts); violation != nil {
		t.Fatal(violation)
	}
	t.Logf("examined %d crashes", len(cuts))
}

func TestPowerCutsKeepEveryPromiseToMQTTClients(t *testing.T) {
	t.Parallel()
	for i := range uint64(*mqttWorkloads) {
		wantPromisesKept(t, runMQTTWorkload(t, *firstSeed+i, func(w *mqttWorkload) {
			w.setUp()
			w.cutOneIn(1)
			for range 12 {
				w.randomStep()
			}
		}))
	}
}

// mqttTours have what a short random script may miss.
var mqttTours = map[string]func(*mqttWorkload){
	"the first clients": func(w *mqttWorkload) {
		w.cutOneIn(1)
		w.setUp()
		w.send("sensor", readings(3, 10)...)
		w.send("meter", retainedReading(0, 10, false), retainedReading(1, 10, false))
		w.settle()
	},
	"wills": func(w *mqttWorkload) {
		w.subscriber("screen", "s/#", "s/")
		w.settle()
		w.cutOneIn(1)
		for _, id := range []string{"lost", "taken over", "polite"} {
			w.device(id, 2, 0)
		}
		w.device("slow", 2, 5)
		w.settle()
		w.drop("lost")
		w.drop("slow")
		w.device("taken over", 1, 0)
		w.withdraw("polite")
		w.stop()
		w.comeBack()
		w.wait(10 * time.Second)
	},
	"carrying": func(w *mqttWorkload) {
		w.holdLittle()
		before, _ := w.totals()
		w.cutOneIn(1)
		w.wait(time.Second)
		if after, _ := w.totals(); after.MessageBytes > before.MessageBytes/2 {
			w.t.Errorf("nothing was carried: the messages took %d bytes, and take %d", before.MessageBytes, after.MessageBytes)
		}
		w.reconnect()
	},
}

// holdLittle leaves absent sessions with one message in each segment, one of them in flight.
func (r *mqttRig) holdLittle() {
	r.subscriber("screen", "s/#", "s/")
	r.subscriber("rare", "s/rare", "s/rare")
	r.subscriber("member", "$share/g/s/rare", "s/rare")
	r.connect("sensor")
	r.settle()
	r.drop("member")
	r.doze("rare")
	r.settle()
	for range 5 {
		r.send("sensor", readings(4, 1000)...)
		r.settle()
		r.drop("rare")
	}
}

func TestPowerCutsDuringEveryKindOfMQTTOperation(t *testing.T) {
	t.Parallel()
	for name, tour := range mqttTours {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantPromisesKept(t, runMQTTWorkload(t, *firstSeed+1, tour))
		})
	}
}

// failSoon has the disk fail a few times, or another program fill it.
func (w *mqttWorkload) failSoon() {
	kind, skipped, failing := w.rng.IntN(4), w.rng.IntN(12), 1+w.rng.IntN(3)
	if kind == 0 {
		w.setInterference(nil)
		w.disk.SetCapacity(w.disk.UsedBytes())
		return
	}
	queueFolder := w.folderOf(boundQueue)
	w.setInterference(func(op memfs.Op) error {
		if kind == 1 && op.Kind != memfs.OpSync {
			return nil
		}
		skipped--
		if skipped >= 0 || skipped < -failing {
			return nil
		}
		if op.Kind == memfs.OpSync && (path.Dir(op.Path) == queueFolder || isCommitLog(op.Path)) {
			w.model.queueSyncFailed = true
		}
		if kind == 2 {
			return syscall.ENOSPC
		}
		return syscall.EIO
	})
}

func TestFailuresOfTheDiskBreakNoPromiseToMQTTClients(t *testing.T) {
	t.Parallel()
	for i := range uint64(12 * *mqttWorkloads) {
		cuts := runMQTTWorkload(t, *firstSeed+i, func(w *mqttWorkload) {
			w.setUp()
			w.cutOneIn(40)
			for range 3 {
				w.failSoon()
				for range 5 {
					w.randomStep()
				}
				w.disk.SetCapacity(1 << 40)
				w.reconnect("rare")
			}
			w.setInterference(nil)
			w.cutOneIn(0)
			w.change(func(*mqttModel) { w.cut("the last step", powerCut) })
			w.wait(time.Second)
			if err := w.verify(); err != nil {
				w.t.Errorf("seed %d, with no further crash: %v", w.seed, err)
			}
		})
		if violation := examineMQTT(t, cuts); violation != nil {
			t.Fatal(violation)
		}
	}
}

func TestPowerCutsExposeASkippedSyncOfMQTTState(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		mqttstore.MessagesName: "message .* is lost",
		mqttstore.SessionsName: "session is lost|twice",
		mqttstore.RetainedName: "retained message .* is lost",
		boundQueue:             "work: message .* is lost",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var violations []string
			for seed := uint64(0); seed < 20 && !slices.ContainsFunc(violations, regexp.MustCompile(want).MatchString); seed++ {
				violation := examineMQTT(t, runMQTTWorkload(t, seed, func(w *mqttWorkload) {
					w.setUp()
					folder := w.folderOf(name)
					w.setInterference(func(op memfs.Op) error {
						if op.Kind == memfs.OpSync && path.Dir(op.Path) == folder && strings.HasSuffix(op.Path, ".seg") {
							return memfs.ErrSkip
						}
						return nil
					})
					for topic := range 6 {
						w.subscriber(fmt.Sprint("late ", topic), "x", "x")
						w.settle()
						w.send("meter", retainedReading(topic, 600, false))
						w.settle()
						w.send("sensor", readings(5, 900)...)
						w.settle()
					}
					w.stop() // which empties the commit log
				}))
				violations = append(violations, fmt.Sprint(violation))
			}
			if last := violations[len(violations)-1]; !regexp.MustCompile(want).MatchString(last) {
				t.Errorf("no workload found %q, only %q", want, violations)
			}
		})
	}
}
