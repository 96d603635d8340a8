// Package wills keeps the wills of an MQTT store in its journal, and publishes each when its time has come.
package wills

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
	"runnel/internal/storage/seglog"
)

// will is in the journal from before CONNACK until it is discarded, or confirmed wherever it goes.
type will struct {
	// number names it, and keeps one of QoS 2 from being stored twice, under producer.
	number            int64
	producer          uint64
	clientID, user    string
	key, header, body []byte
	// askedMillis is the delay that the client gave, and delayMillis that or the session's expiry, if sooner.
	askedMillis, delayMillis int64
	// leftAt is 0 while the client is connected.
	leftAt int64
	// confirms is set once it has been published, and refused if it may not be.
	confirms *queue.Confirms
	refused  bool
	// failures counts the tries that the disk has failed, and the next is at retryAt. lastTry says that there is none.
	failures int
	retryAt  int64
	lastTry  bool
}

// willBytes is what one takes of the memory, besides its texts.
const willBytes = 256

// maxWillFailures makes the tries last for 17 minutes. Each may repeat it to those who did get it.
const maxWillFailures = 10

func (w *will) cost() int64 {
	return willBytes + int64(len(w.clientID)+len(w.key)+len(w.header)+len(w.body))
}

// Fate says what becomes of a will when its connection ends.
type Fate int

const (
	// Discard is for an orderly DISCONNECT.
	Discard Fate = iota
	// Send sends it after its delay.
	Send
	// Keep leaves it to the broker's next start.
	Keep
)

// Set is the wills of one store.
type Set struct {
	env      *host.Env
	journal  *journal.Journal
	timers   host.Signal
	producer uint64

	// mu is held while one is published, so that it comes before all from the client's next connection.
	mu       sync.Mutex
	byClient map[string]*will
	// waiting holds those whose client has left, and sending those that are no client's any more.
	waiting map[*will]struct{}
	sending []*will
}

func (set *Set) Init(env *host.Env, j *journal.Journal, timers host.Signal) {
	set.env, set.journal, set.timers, set.producer = env, j, timers, rand.Uint64()
	set.byClient, set.waiting = make(map[string]*will), make(map[*will]struct{})
}

// Arm keeps a will, of a session that outlives its connection by lifeMillis. With inAnyCase it is no error that it cannot be written yet.
func (set *Set) Arm(clientID, user string, m *packet.Publish, lifeMillis int64, inAnyCase bool) (*seglog.Commit, error) {
	w := &will{
		producer: set.producer, clientID: clientID, user: user, askedMillis: 1000 * int64(m.Properties.Number(packet.WillDelay, 0)),
		key: topic.AppendSwapped(nil, m.Topic), header: new(convert.ToAMQP).Append(nil, m), body: slices.Clone(m.Payload),
	}
	w.delayMillis = min(w.askedMillis, lifeMillis)
	if err := set.env.Shares.TakeState(w.cost(), "keep a will"); err != nil {
		return nil, err
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	w.number, set.byClient[w.clientID] = set.journal.NextNumber(), w
	commit, err := set.journal.Write(w.record())
	if inAnyCase {
		return commit, nil
	}
	return commit, host.StorageFault("store the will", err)
}

// Left is for the end of a connection, which its session outlives by lifeMillis.
func (set *Set) Left(clientID string, fate Fate, lifeMillis int64) {
	set.mu.Lock()
	defer set.mu.Unlock()
	w := set.byClient[clientID]
	if w == nil || fate == Keep {
		return
	}
	w.delayMillis = min(w.askedMillis, lifeMillis)
	switch {
	case fate == Discard:
		set.discard(w)
	case w.delayMillis == 0:
		set.send(w)
	default:
		set.wait(w)
	}
}

// Ended is for a session that an operator has deleted.
func (set *Set) Ended(clientID string) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if w := set.byClient[clientID]; w != nil && w.leftAt != 0 {
		set.send(w)
	}
}

// Returned is for a client ID that has connected. A will that still waits is sent unless the session goes on.
func (set *Set) Returned(clientID string, resumed bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	// One that could not be stored gets its last try now, since it must not come after the client's messages.
	for _, w := range set.sending {
		if w.clientID != clientID {
			continue
		}
		w.lastTry = true
		if w.confirms == nil {
			set.publish(w)
		}
	}
	switch w := set.byClient[clientID]; {
	case w == nil:
	case resumed && w.delayMillis > 0 && (w.leftAt == 0 || set.env.Left(w.leftAt, w.delayMillis) > 0):
		set.discard(w)
	default:
		set.send(w)
	}
}

// Start is for the wills of the connections that the broker had when it stopped. Those with no delay are sent now.
func (set *Set) Start() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, w := range set.sending {
		set.publish(w)
	}
	for w := range set.waiting {
		switch {
		case w.delayMillis == 0:
			set.send(w)
		case w.leftAt == 0:
			set.wait(w)
		}
	}
}

// wait needs mu, like those below.
func (set *Set) wait(w *will) {
	w.leftAt, set.waiting[w] = set.env.Now(), struct{}{}
	_, _ = set.journal.Write(w.record()) // without it, the delay begins again at the next start
	set.timers.Wake()
}

func (set *Set) unlist(w *will) {
	delete(set.waiting, w)
	if set.byClient[w.clientID] == w {
		delete(set.byClient, w.clientID)
	}
}

func (set *Set) discard(w *will) {
	set.unlist(w)
	set.env.Shares.State.Add(-w.cost())
	commit, _ := set.journal.Write(w.endRecord()) // it is logged, and the next checkpoint makes it good
	journal.Hurry(commit)
}

func (set *Set) send(w *will) {
	set.unlist(w)
	w.delayMillis, set.sending = 0, append(set.sending, w)
	set.publish(w)
	set.timers.Wake()
}

func (set *Set) publish(w *will) {
	m := message.Message{Record: seglog.Record{Exchange: []byte(host.Exchange), Key: w.key, Header: w.header, Body: w.body}}
	var read convert.Message
	read.Read(w.header)
	if read.QoS == 2 {
		m.Number = &message.Number{Producer: append(binary.LittleEndian.AppendUint64([]byte("\x00will"), w.producer), w.clientID...), Sequence: w.number}
	}
	w.confirms = queue.NewConfirms(set.timers)
	if err := set.env.Publish(w.user, w.clientID, &m, w.confirms); err != nil {
		set.env.Logger().Warn("a will cannot be sent", "client_id", errs.Quote(w.clientID), "error", err)
		w.refused = true
	}
}

// settle forgets the wills whose outcome is known, but for those that are to be tried again.
func (set *Set) settle() {
	set.sending = slices.DeleteFunc(set.sending, func(w *will) bool {
		if w.confirms == nil {
			return false
		}
		answered, stored := w.refused, true
		w.confirms.Answer(func(_ uint64, _, good bool) { answered, stored = true, good })
		switch {
		case !answered, w.confirms.LeadLost(): // it is then the next leader's to send
			return false
		case stored:
		case !w.lastTry && set.env.Disk.Full():
			w.confirms = nil
			return false
		case !w.lastTry && w.confirms.StorageFailed() && w.failures < maxWillFailures:
			w.confirms, w.retryAt = nil, set.env.Now()+time.Second.Milliseconds()<<w.failures
			w.failures++
			return false
		default:
			set.env.Logger().Warn("a will was refused by a queue that is full, or could not store it", "client_id", errs.Quote(w.clientID))
		}
		set.discard(w)
		return true
	})
}

// stopWait is how long a stop waits for the wills that were just sent, so that the next start does not send them again.
const stopWait = time.Second

func (set *Set) Stop() {
	for giveUp := time.After(stopWait); ; {
		set.mu.Lock()
		set.settle()
		busy := slices.ContainsFunc(set.sending, func(w *will) bool { return w.confirms != nil && !w.confirms.LeadLost() })
		set.mu.Unlock()
		if !busy {
			return
		}
		select {
		case <-set.timers:
		case <-giveUp:
			return
		}
	}
}

// SendDue returns how long it is until there may be more to do.
func (set *Set) SendDue() time.Duration {
	next := time.Duration(math.MaxInt64)
	set.mu.Lock()
	defer set.mu.Unlock()
	for w := range set.waiting {
		if left := set.env.Left(w.leftAt, w.delayMillis); left > 0 {
			next = min(next, time.Duration(left)*time.Millisecond)
		} else {
			set.send(w)
		}
	}
	set.settle()
	for _, w := range set.sending {
		switch {
		case w.confirms != nil:
		case set.env.Disk.Full(), set.env.Now() < w.retryAt:
			next = min(next, host.MaxTimerWait)
		default:
			set.publish(w)
		}
	}
	return next
}

// SaveAll is part of a checkpoint.
func (set *Set) SaveAll() (*seglog.Commit, error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	var records []seglog.Record
	for _, w := range set.sending {
		records = append(records, w.record())
	}
	for _, w := range set.byClient {
		records = append(records, w.record())
	}
	return set.journal.Write(records...)
}

func (set *Set) Release() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, w := range set.byClient {
		set.sending = append(set.sending, w)
	}
	for _, w := range set.sending {
		set.discard(w)
	}
	set.sending = nil
}
