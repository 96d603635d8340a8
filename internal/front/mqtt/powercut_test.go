package mqtt

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/test/support/memfs"
)

var seeds = flag.Int("seeds", 6, "how many runs of fifteen power cuts to make")

// cut is one life of the broker. What a client reads once it is over was never sent.
type cut struct {
	over atomic.Bool
	left atomic.Pointer[memfs.FS]
}

func (x *cut) next(c *client) (packet.Packet, bool) {
	p, err := c.next()
	return p, err == nil && !x.over.Load()
}

func qosOf(number int) byte { return byte(1 + number%3%2 + number%3/2) }

// sensor publishes numbers as the standard says, with several under way.
type sensor struct {
	next, end int
	pending   []pendingPublish
}

type pendingPublish struct {
	number   int
	released bool
}

// The IDs are few, so that each is used again soon.
func (p pendingPublish) id() uint16 { return uint16(1 + p.number%8) }

func (p pendingPublish) append(dst []byte, again bool) []byte {
	if p.released {
		return (&packet.Ack{Type: packet.TypePubrel, ID: p.id()}).Append(dst, packet.V5)
	}
	return (&packet.Publish{Topic: []byte("t"), Payload: fmt.Append(nil, p.number), QoS: qosOf(p.number), ID: p.id(), Dup: again}).Append(dst, packet.V5)
}

func (s *sensor) run(c *client, x *cut) {
	var out []byte
	for _, p := range s.pending {
		out = p.append(out, true)
	}
	for {
		for s.next < s.end && (len(s.pending) == 0 || s.next-s.pending[0].number < 8) {
			s.pending = append(s.pending, pendingPublish{number: s.next})
			out, s.next = s.pending[len(s.pending)-1].append(out, false), s.next+1
		}
		if len(s.pending) == 0 {
			return
		}
		c.send(out)
		p, alive := x.next(c)
		var ack packet.Ack
		if !alive || ack.Decode(p, packet.V5) != nil {
			return
		}
		at := slices.IndexFunc(s.pending, func(p pendingPublish) bool { return p.id() == ack.ID })
		out = nil
		if ack.Type == packet.TypePubrec {
			s.pending[at].released = true
			out = s.pending[at].append(nil, false)
		} else {
			s.pending = slices.Delete(s.pending, at, at+1)
		}
	}
}

// screen counts the numbers that it is given, until it has had all below a limit.
type screen struct {
	counts map[int]int
	held   map[uint16]bool
}

func (s *screen) run(c *client, x *cut, end int) {
	for len(s.counts) < end {
		p, alive := x.next(c)
		var m packet.Publish
		var ack packet.Ack
		switch {
		case !alive:
			return
		case p.Type == packet.TypePubrel && ack.Decode(p, packet.V5) == nil:
			delete(s.held, ack.ID)
			c.ack(packet.TypePubcomp, ack.ID)
		case p.Type != packet.TypePublish || m.Decode(p, packet.V5) != nil:
			c.t.Errorf("got %v %q", p.Type, p.Body)
			return
		case m.QoS == 1:
			s.note(m.Payload)
			c.ack(packet.TypePuback, m.ID)
		default:
			if !s.held[m.ID] {
				s.note(m.Payload)
			}
			s.held[m.ID] = true
			c.ack(packet.TypePubrec, m.ID)
		}
	}
}

func (s *screen) note(payload []byte) {
	number, _ := strconv.Atoi(string(payload))
	s.counts[number]++
}

func (s *screen) check(t *testing.T, name string, end int) {
	for number := range end {
		if count := s.counts[number]; count == 0 || count > 1 && qosOf(number) == 2 {
			t.Errorf("%s has message %d, of QoS %d, %d times", name, number, qosOf(number), count)
		}
	}
}

func newScreen() *screen { return &screen{make(map[int]int), make(map[uint16]bool)} }

func TestPowerCutsLoseNothingAndDoubleNoQoS2(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			testPowerCuts(t, rand.New(rand.NewPCG(seed, 7)))
		})
	}
}

func testPowerCuts(t *testing.T, rng *rand.Rand) {
	r := newRig(t, smallSegments)
	r.bind("stream", "stream")
	r.bind("classic", "classic")
	screens := map[string]*screen{"#": newScreen(), "$share/g/t": newScreen(), "$stream/stream": newScreen()}
	for filter := range screens {
		c := r.connect(persistent(filter))
		c.subscribe(filter, 2)
		r.leave(c)
	}
	source := new(sensor)
	const lives = 16
	for life := range lives {
		x, fs, server := new(cut), r.fs, r.server
		var countdown atomic.Int64
		countdown.Store(1 + rng.Int64N(250))
		ending := rng.IntN(4)
		cutNow := sync.OnceFunc(func() {
			x.over.Store(true)
			switch ending {
			case 0: // only the connections are cut
			case 1:
				x.left.Store(fs.Clone())
			default:
				x.left.Store(fs.PowerCut(rng))
			}
			for _, c := range server.all() {
				c.Evict(errLeft)
			}
		})
		fs.SetHook(nil)
		if life < lives-1 {
			fs.SetHook(func(op memfs.Op) error {
				if op.Kind.Changes() && countdown.Add(-1) <= 0 {
					cutNow()
				}
				return nil
			})
		}
		source.end = source.next + 30
		end := source.end
		var running sync.WaitGroup
		run := func(id string, work func(*client)) {
			running.Go(func() {
				c, answer, err := r.dial(persistent(id))
				if err == nil && !answer.Reason.Failed() && !x.over.Load() {
					work(c)
				}
			})
		}
		run("sensor", func(c *client) { source.run(c, x) })
		for filter, s := range screens {
			run(filter, func(c *client) { s.run(c, x, end) })
		}
		running.Wait()
		if life < lives-1 {
			cutNow()
		}
		if left := x.left.Load(); left != nil {
			r.restartOn(left)
		}
	}
	for filter, s := range screens {
		s.check(t, filter, source.end)
	}
	for _, name := range []string{"stream", "classic"} {
		q, err := r.vhost().Inspect(name)
		must(t, err)
		page, err := q.Browse(queue.Selection{}, queue.PageLimits{Messages: queue.MaxPageMessages})
		must(t, err)
		stored := newScreen()
		for _, m := range page.Messages {
			stored.note(m.Body)
		}
		stored.check(t, name, source.end)
	}
}

func TestAPowerCutWhileMessagesAreCarriedLosesAndDoublesNone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	filters := []string{"rare", "$share/g/rare"}
	for _, filter := range filters {
		r.absent(filter, filter)
	}
	busy, source := r.connect(packet.Connect{}), r.connect(packet.Connect{})
	busy.subscribe("often", 1)
	const count = 20
	for i := range count {
		source.publish(atLeastOnce("often", strings.Repeat("x", 15000)), atLeastOnce("rare", fmt.Sprint(i, ".")))
	}
	var mu sync.Mutex
	var cuts []*memfs.FS
	fs, rng := r.fs, rand.New(rand.NewPCG(9, 9))
	fs.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() {
			mu.Lock()
			defer mu.Unlock()
			cuts = append(cuts, fs.PowerCut(rng))
		}
		return nil
	})
	r.leave(busy) // until now it has held every segment
	r.eventually("the log to shrink", func() bool { return r.totals().MessageBytes < 100<<10 })
	r.cutPower()
	for _, left := range append(cuts, r.fs.Clone()) {
		r.restartOn(left)
		for _, filter := range filters {
			c := r.connect(persistent(filter))
			for i := range count {
				c.receive(fmt.Sprint(i, "."))
			}
			c.ping()
		}
	}
}
